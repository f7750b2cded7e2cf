"""Count the float32 detections that the static form gives back on three float16 targets.

python scripts/measure_targets.py PHOTOS MODEL [MODEL ...]

It prints the table of docs/edge.md, and needs the extras openvino, mnn and qnn.
"""

import argparse
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx_ir as ir
from targets.agreement import agreement
from targets.converters import through_mnn, through_openvino

import onnxnms
from onnxnms.onnx_utils.cut import cut
from onnxnms.runtime import Session, open_session, placement_of
from onnxnms.runtime.contract import Tensors
from onnxnms.runtime.feeds import image_input
from onnxnms.runtime.inputs import read_inputs
from onnxnms.spec.manifest import Manifest

METHODS = ("hard", "linear", "gaussian")
SIDE = 640  # for a detector that leaves its size open
Opener = Callable[[ir.Model], Session]


def in_float32(model: ir.Model) -> Session:
    return open_session(model, threads=1)


def on_qnn(model: ir.Model) -> Session:
    session = open_session(model, threads=1, provider="qnn")
    placement = placement_of(session)
    if placement.on_cpu or placement.partitions != 1:
        raise SystemExit(placement.describe())
    return session


def converted_by(converter: Callable[[ir.Model, Path], Session], scratch: Path) -> Opener:
    return lambda model: converter(model, Path(tempfile.mkdtemp(dir=scratch)))


class Case:
    """One detector in the static form, with its photos."""

    def __init__(self, path: Path, method: str, photos: list[Path]) -> None:
        size = {} if image_input(ir.load(path)).size else {"input_size": SIDE}
        patched = onnxnms.patch(path, method=method, static=True, batch_size=1, **size)
        self.whole = ir.from_proto(patched)
        manifest = Manifest.from_metadata(self.whole.metadata_props)
        outputs = [value.name for value in self.whole.graph.outputs]
        self.detector = cut(self.whole, (), manifest.head.layout.tensor_names)
        self.tail = cut(self.whole, manifest.head.tensors, outputs)
        inputs = read_inputs(self.whole, photos, manifest.image, manifest.preprocessing)
        self.feeds = [given.feeds for given in inputs]


def run_all(opener: Opener, model: ir.Model, feeds: list[Tensors]) -> list[Tensors]:
    return list(map(opener(model), feeds))


def raw_on_qnn(case: Case, files: list[Path]) -> list[Tensors]:
    """The emulator takes many seconds a photo, so the methods share one run of the detector.

    The raw tensors lose nothing on their way from it to the tail: they are float16 values.
    """
    session = functools.cache(lambda: on_qnn(case.detector))
    for feeds, file in zip(case.feeds, files, strict=True):
        if not file.exists():
            np.savez(file, **session()(feeds))
    return [dict(np.load(file)) for file in files]


def measure(path: Path, photos: list[Path], openers: dict[str, Opener], cache: Path) -> list[str]:
    """A row for each method."""
    rows, raw = [], None
    for method in METHODS:
        case = Case(path, method, photos)
        raw = raw or run_all(in_float32, case.detector, case.feeds)
        wanted = run_all(in_float32, case.tail, raw)
        cells = [path.stem, method, str(agreement(wanted, wanted).wanted)]
        for opener in openers.values():
            if opener is on_qnn:
                files = [cache / f"{path.stem}-{photo.stem}.npz" for photo in photos]
                found = run_all(on_qnn, case.tail, raw_on_qnn(case, files))
                if method == METHODS[-1]:
                    check_that_the_whole_file_agrees(case, found)
            else:
                found = run_all(opener, case.whole, case.feeds)
            cells.append(str(whole := agreement(wanted, found)))
            if not whole.is_close:
                cells[-1] += f"; tail alone {agreement(wanted, run_all(opener, case.tail, raw))}"
        rows.append(f"| {' | '.join(cells)} |")
        print(rows[-1], flush=True)
    return rows


def check_that_the_whole_file_agrees(case: Case, in_parts: list[Tensors]) -> None:
    """On the photo with the most detections."""
    index = int(np.argmax([outputs["num_detections"].item() for outputs in in_parts]))
    result = agreement([in_parts[index]], [on_qnn(case.whole)(case.feeds[index])])
    if result.back != result.wanted or result.added:
        raise SystemExit(f"on QNN the whole file gives {result} of its parts' {result.wanted}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEG files")
    parser.add_argument("models", type=Path, nargs="+", help="unpatched, in float32")
    parser.add_argument("--count", type=int, default=20, help="of photos, evenly spaced")
    parser.add_argument("--target", action="append", choices=["OpenVINO", "MNN", "QNN"])
    parser.add_argument("--cache", type=Path, help="a folder that keeps the emulator's raw tensors")
    arguments = parser.parse_args()
    photos = sorted(path for path in arguments.photos.iterdir() if path.suffix.lower() == ".jpg")
    photos = photos[:: max(1, len(photos) // arguments.count)][: arguments.count]

    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        every = {
            "OpenVINO": converted_by(through_openvino, scratch),
            "MNN": converted_by(through_mnn, scratch),
            "QNN": on_qnn,
        }
        openers = {name: every[name] for name in arguments.target or every}
        cache = arguments.cache or scratch
        cache.mkdir(exist_ok=True)
        rows = [row for path in arguments.models for row in measure(path, photos, openers, cache)]
    # Once more in one piece, since MNN's converter prints between the rows.
    print("\n| Detector | Method | In float32", *openers, sep=" | ", end=" |\n")
    print("|---" * (3 + len(openers)) + "|", *rows, sep="\n")


if __name__ == "__main__":
    main()
