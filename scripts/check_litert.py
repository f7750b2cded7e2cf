"""Convert a static file to LiteRT with onnx2tf, and compare its detections with onnxruntime's.

python scripts/check_litert.py MODEL PHOTO [PHOTO ...]

onnx2tf needs Python 3.12 and pins other versions of our libraries, so it gets an environment of
its own, which micromamba makes.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx_ir as ir

from onnxnms.runtime import open_session
from onnxnms.runtime.contract import Tensors
from onnxnms.runtime.inputs import read_inputs
from onnxnms.spec.manifest import Manifest

ONNX2TF = "onnx2tf==2.6.*"
TOLERANCE = 1e-4  # of a tensor's largest value: the two runtimes round float32 sums differently

# Runs in that environment, and replaces each file of inputs with the outputs.
RUN_LITERT = """
import sys
import numpy as np
from ai_edge_litert.interpreter import Interpreter

model = Interpreter(sys.argv[1], num_threads=1)
model.allocate_tensors()
for file in sys.argv[2:]:
    with np.load(file) as feeds:
        for each in model.get_input_details():
            model.set_tensor(each["index"], feeds[each["name"]])
    model.invoke()
    outputs = model.get_output_details()
    np.savez(file, **{each["name"]: model.get_tensor(each["index"]) for each in outputs})
"""


def quietly(*command: str | Path, cwd: Path | None = None) -> None:
    """Run a command, and show what it printed only if it fails."""
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{done.stdout}{done.stderr}\n{command[0]} failed")


def python_with_onnx2tf(environment: Path) -> Path:
    python = environment / "bin" / "python"
    if not python.exists():
        if not shutil.which("micromamba"):
            raise SystemExit("install micromamba, or give an --environment that has onnx2tf")
        quietly(
            "micromamba",
            "create",
            "-y",
            "-p",
            environment,
            "-c",
            "conda-forge",
            "python=3.12",
            "pip",
        )
        quietly(python, "-m", "pip", "install", "--no-compile", ONNX2TF)
    return python


def in_litert(model: ir.Model, feeds: list[Tensors], python: Path, folder: Path) -> list[Tensors]:
    ir.save(model, folder / "model.onnx")  # a copy, since onnx2tf rewrites the file that it reads
    # -kat keeps the inputs channels-first, and -coion keeps the names.
    flags = ["-i", "model.onnx", "-o", ".", "-kat", *feeds[0], "-coion", "--non_verbose"]
    os.environ["PATH"] = f"{python.parent}{os.pathsep}{os.environ['PATH']}"  # it calls onnxsim
    quietly("onnx2tf", *flags, cwd=folder)
    files = [folder / f"{index}.npz" for index in range(len(feeds))]
    for file, arrays in zip(files, feeds, strict=True):
        np.savez(file, **arrays)
    quietly(python, "-c", RUN_LITERT, "model_float32.tflite", *files, cwd=folder)
    return [dict(np.load(file)) for file in files]


def differing(wanted: Tensors, found: Tensors) -> list[str]:
    """The outputs that differ. Integers must be equal."""

    def is_same(ours: np.ndarray, theirs: np.ndarray) -> bool:
        allowed = TOLERANCE * np.abs(ours).max() if ours.dtype.kind == "f" else 0
        return ours.shape == theirs.shape and bool((np.abs(ours - theirs) <= allowed).all())

    return [name for name in wanted if not is_same(wanted[name], found[name])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a detector patched with --static")
    parser.add_argument("photos", type=Path, nargs="+", help="pictures or folders")
    parser.add_argument("--environment", type=Path, help="where to keep onnx2tf between runs")
    arguments = parser.parse_args()
    model = ir.load(arguments.model)
    manifest = Manifest.from_metadata(model.metadata_props)
    if not (manifest and manifest.options.static):
        raise SystemExit(f"{arguments.model} is not patched with --static")
    inputs = list(read_inputs(model, arguments.photos, manifest.image, manifest.preprocessing))
    feeds = [given.feeds for given in inputs]
    wanted = list(map(open_session(model, threads=1), feeds))
    with tempfile.TemporaryDirectory() as folder:
        python = python_with_onnx2tf((arguments.environment or Path(folder, "onnx2tf")).resolve())
        found = in_litert(model, feeds, python, Path(folder))

    for given, ours, theirs in zip(inputs, wanted, found, strict=True):
        if names := differing(ours, theirs):
            raise SystemExit(f"{given.name}: LiteRT differs in {', '.join(names)}")
    if not (count := sum(outputs["num_detections"].sum() for outputs in wanted)):
        raise SystemExit("the photos gave no detection, so they show nothing")
    print(f"LiteRT gives the same {count} detections as onnxruntime")


if __name__ == "__main__":
    main()
