"""Whole detectors with a sparse head, as a multiple of the unpatched ones, in three runtimes.

Each measurement is a process of its own, `worker.py` or `worker.mjs`, which prints JSON.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from benchmarks.timing import print_table
from benchmarks.workloads import ROOT, SETTINGS, Source
from onnxnms.patching.read import read_model
from onnxnms.runtime.inputs import read_inputs
from onnxnms.spec.manifest import Manifest
from onnxnms.workflows.patch import patch_model

RUNTIMES = ("onnxruntime", "openvino", "web")
BROWSER_EXAMPLE = ROOT / "docs" / "browser"  # `npm install` there brings onnxruntime-web
COSTS = {"load_ms": "ms", "megabytes": "MB"}
MOST_WEB_PHOTOS = 12  # WebAssembly takes several times as long


class Files(NamedTuple):
    name: str
    pictures: Path  # the inputs' bytes, one after the other
    shape: list[int]  # of one input
    models: list[Path]  # unpatched, patched, and with a sparse head for each of SETTINGS


def report(source: Source, runtimes: Sequence[str], threads: Sequence[int]) -> None:
    if "web" in runtimes and not (
        shutil.which("node") and (BROWSER_EXAMPLE / "node_modules").exists()
    ):
        print(
            f"\nonnxruntime-web is left out: it needs Node.js, and npm install in {BROWSER_EXAMPLE}"
        )
        runtimes = [runtime for runtime in runtimes if runtime != "web"]
    header = ["", "unpatched", "patched", *(f"sparse at {threshold}" for threshold, _ in SETTINGS)]
    with tempfile.TemporaryDirectory() as folder:
        files = [_written(path, source.photos, Path(folder)) for path in source.float_models]
        for runtime in runtimes:
            photos = min(len(source.photos), MOST_WEB_PHOTOS if runtime == "web" else sys.maxsize)
            for count in [1] if runtime == "web" else threads:
                # Only the main table takes each photo's best of several runs, to save time.
                repeats = 3 if (runtime, count) == ("onnxruntime", 1) else 2
                rows = (_times(each, runtime, count, photos, repeats) for each in files)
                title = f"The whole model in {runtime}, threads: {count or 'default'}"
                print_table(f"{title}; mean of {photos} photos (the slowest)", header, rows)
        rows = ([each.name, *(c for r in runtimes for c in _costs(each, r))] for each in files)
        header = [
            "",
            *(f"{runtime}: {cost}" for runtime in runtimes for cost in ("load", "memory")),
        ]
        print_table("Unpatched, then with a sparse head, on one thread", header, rows)


def _written(path: Path, photos: list[Path], folder: Path) -> Files:
    host = read_model(path)
    models = [host, patch_model(host).model]
    for threshold, limit in SETTINGS:
        options = {"score_threshold": threshold, "max_detections": limit}
        models.append(patch_model(host, sparse_head=True, **options).model)
    paths = [folder / f"{path.stem}.{index}.onnx" for index in range(len(models))]
    for model, file in zip(models, paths, strict=True):
        ir.save(ir.external_data.load_to_model(model.clone()), file)
    manifest = Manifest.from_metadata(models[1].metadata_props)
    inputs = read_inputs(host, photos, manifest.image, manifest.preprocessing)
    pictures = np.stack([given.feeds[manifest.image.name] for given in inputs])
    pictures.tofile(folder / f"{path.stem}.bin")
    return Files(path.stem, folder / f"{path.stem}.bin", list(pictures.shape[1:]), paths)


def _times(files: Files, runtime: str, threads: int, photos: int, repeats: int) -> list[str]:
    measured = _measure(files, files.models, runtime, threads, photos, repeats)
    if measured["found"][1] != measured["found"][2]:  # a time counts only for the right answer
        raise SystemExit(
            f"{files.name}: the sparse head finds other numbers of objects in {runtime}"
        )
    unpatched, *others = np.array(measured["ms"])  # each [photos]
    ratios = (f"{ms.sum() / unpatched.sum():.2f} ({(ms / unpatched).max():.2f})" for ms in others)
    return [files.name, f"{unpatched.mean():.1f} ms", *ratios]


def _costs(files: Files, runtime: str) -> list[str]:
    """The time to load, and the most memory that loading and a run add to the process."""
    before, after = (_measure(files, [files.models[i]], runtime, 1, 1, 1) for i in (0, 2))
    return [f"{before[key]:.0f} → {after[key]:.0f} {unit}" for key, unit in COSTS.items()]


def _measure(
    files: Files, models: list[Path], runtime: str, threads: int, photos: int, repeats: int
) -> dict:
    job = {"runtime": runtime, "threads": threads, "photos": photos, "repeats": repeats}
    job |= {"pictures": str(files.pictures), "shape": files.shape, "models": list(map(str, models))}
    if runtime == "web":  # from its text, so that its import resolves from the working folder
        script = Path(__file__).with_name("worker.mjs").read_text()
        command, folder = ["node", "--input-type=module", "--eval", script], BROWSER_EXAMPLE
    else:
        command, folder = [sys.executable, Path(__file__).with_name("worker.py")], None
    done = subprocess.run(
        command, input=json.dumps(job), cwd=folder, stdout=subprocess.PIPE, text=True, check=True
    )
    return json.loads(done.stdout)
