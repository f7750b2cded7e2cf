"""A 1080p frame through a file with `frame`, against the plain file with OpenCV and NumPy."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks.timing import by_contender, open_model, print_table, race
from benchmarks.workloads import ROOT, Source
from onnxnms.patching.read import read_model
from onnxnms.spec.manifest import Manifest
from onnxnms.workflows.patch import patch_model

MODELS = ("wild/float/yolov8n", "models/yolox_nano")
FRAME = (1920, 1080)
MOST_PHOTOS = 20


def report(source: Source) -> None:
    cv2.setNumThreads(1)
    if source.shared is None:
        paths, photos = [ROOT / "models" / "demo.onnx"], [ROOT / "models" / "demo.png"]
    else:
        paths = [source.shared / f"{name}.onnx" for name in MODELS]
        photos = sorted((source.shared / "coco" / "images").glob("*.jpg"))
    chosen = photos[: min(source.count, MOST_PHOTOS)]
    frames = [cv2.resize(cv2.imread(str(photo)), FRAME) for photo in chosen]
    header = ["", "plain file, OpenCV and NumPy", "with `frame`"]
    print_table("A 1080p frame, on one thread", header, (_row(path, frames) for path in paths))


def _row(path: Path, frames: list[np.ndarray]) -> list[str]:
    model = read_model(path)
    framed = open_model(patch_model(model, frame="bgr").model, threads=1)
    runs = {
        "plain": _by_hand(model),
        "frame": lambda frame: framed.run(None, {"frame": frame[None]}),
    }
    times = by_contender(
        race({name: partial(run, frame) for name, run in runs.items()}, repeats=2)
        for frame in frames
    )
    ratio = np.median(times["frame"] / times["plain"])
    return [path.stem, f"{np.median(times['plain']):.1f} ms", f"{ratio:.2f}"]


def _by_hand(model) -> Callable[[np.ndarray], np.ndarray]:
    """As a careful user would write it, with no needless copy."""
    plain = patch_model(model).model
    session, manifest = open_model(plain, threads=1), Manifest.from_metadata(plain.metadata_props)
    steps, canvas = manifest.preprocessing, np.array(manifest.image.size[::-1])
    size = np.rint(np.array(FRAME) * min(canvas / FRAME)).astype(int)
    left, top = (canvas - size) // 2 if steps.resize == "letterbox" else (0, 0)
    right, bottom = canvas - size - (left, top)

    def detect(frame: np.ndarray) -> np.ndarray:
        border = (top, bottom, left, right, cv2.BORDER_CONSTANT)
        fitted = cv2.copyMakeBorder(cv2.resize(frame, size), *border, value=[steps.pad_value] * 3)
        is_rgb = steps.channel_order == "RGB"
        blob = cv2.dnn.blobFromImage(fitted, 1 / steps.std[0], mean=steps.mean, swapRB=is_rgb)
        count, boxes, *_ = session.run(None, {manifest.image.name: blob})
        boxes = (boxes[0, : count.item()] - (left, top) * 2) * np.tile(FRAME / size, 2)
        return boxes.clip(0, FRAME * 2)

    return detect
