"""Remake the stand-alone graphs in models/: `python scripts/export_graphs.py`."""

from pathlib import Path
from typing import get_args

from onnxnms.spec.methods import MethodName
from onnxnms.workflows.export import export_file

MODELS = Path(__file__).resolve().parents[1] / "models"


def main() -> None:
    for method in get_args(MethodName):
        written = export_file(MODELS / f"soft_nms_{method}.onnx", method=method, tunable=True)
        print(f"{written.path.name}: verified on {written.report.compared} detections")


if __name__ == "__main__":
    main()
