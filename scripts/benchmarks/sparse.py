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
from onnxnms.onnx_utils.edit import keep_only
from onnxnms.onnx_utils.walk import values_by_name
from onnxnms.patching.read import read_model
from onnxnms.runtime.inputs import read_inputs
from onnxnms.sparse.tables import tables_of
from onnxnms.spec.manifest import Manifest
from onnxnms.workflows.patch import patch_model

RUNTIMES = ("onnxruntime", "openvino", "web")
BROWSER_EXAMPLE = ROOT / "docs" / "browser"  # `npm install` there brings onnxruntime-web
COLUMNS = (
    "unpatched",
    "patched",
    *(f"sparse at {threshold}" for threshold, _ in SETTINGS),
    "floor",
)
COSTS = {"load_ms": "ms", "megabytes": "MB"}
MOST_PHOTOS = {"openvino": 20, "web": 8}  # to save time; WebAssembly takes several times as long
REPEATS = 2  # a photo keeps its best time


class Files(NamedTuple):
    name: str
    pictures: Path  # the inputs' bytes, one after the other
    shape: list[int]  # of one input
    models: list[Path]  # one for each of COLUMNS


def report(source: Source, runtimes: Sequence[str], threads: Sequence[int]) -> None:
    if "web" in runtimes and not (
        shutil.which("node") and (BROWSER_EXAMPLE / "node_modules").exists()
    ):
        print(
            f"\nonnxruntime-web is left out: it needs Node.js, and npm install in {BROWSER_EXAMPLE}"
        )
        runtimes = [runtime for runtime in runtimes if runtime != "web"]
    with tempfile.TemporaryDirectory() as folder:
        files = [_written(path, source.photos, Path(folder)) for path in source.float_models]
        for runtime in runtimes:
            photos = len(source.photos[: MOST_PHOTOS.get(runtime)])
            for count in threads if runtime == "onnxruntime" else [1]:
                columns = COLUMNS if (runtime, count) == ("onnxruntime", 1) else COLUMNS[:-1]
                rows = (_times(each, len(columns), runtime, count, photos) for each in files)
                title = f"The whole model in {runtime}, threads: {count or 'default'}"
                print_table(f"{title}; mean of {photos} photos (the slowest)", ["", *columns], rows)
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
    models.append(_floor(models[2]))
    paths = [folder / f"{path.stem}.{index}.onnx" for index in range(len(models))]
    for model, file in zip(models, paths, strict=True):
        ir.save(ir.external_data.load_to_model(model.clone()), file)
    manifest = Manifest.from_metadata(models[1].metadata_props)
    inputs = read_inputs(host, photos, manifest.image, manifest.preprocessing)
    pictures = np.stack([given.feeds[manifest.image.name] for given in inputs])
    pictures.tofile(folder / f"{path.stem}.bin")
    return Files(path.stem, folder / f"{path.stem}.bin", list(pictures.shape[1:]), paths)


def _floor(sparse: ir.Model) -> ir.Model:
    """The part that stays dense, alone: what the model would cost if the rest were free."""
    floor, manifest = sparse.clone(), Manifest.from_metadata(sparse.metadata_props)
    values, tables = values_by_name(floor.graph), tables_of(manifest.head)
    keep_only(floor.graph, [values[name] for name in manifest.host.outputs if name not in tables])
    for spec in manifest.raw_tensors:
        values[spec.name].type = ir.TensorType(ir.DataType.FLOAT)
    return floor


def _times(files: Files, columns: int, runtime: str, threads: int, photos: int) -> list[str]:
    measured = _measure(files, files.models[:columns], runtime, threads, photos, REPEATS)
    # A time counts only for the right answer. Rounding may take one score across the threshold.
    if np.abs(np.subtract(*measured["found"][1:3])).sum() > 1:
        raise SystemExit(f"{files.name}: the sparse head finds other objects in {runtime}")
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
