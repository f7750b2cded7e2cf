"""YOLO text files: a line for each object, with its class and fractions of the picture's size."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from onnxnms.errors import OnnxNmsError
from onnxnms.evaluation.labels.dataset import Dataset, Label, Labels, Sample
from onnxnms.files import read_lines

MOST_FRACTION = 1.5  # a box may stick out of its picture, but not by this much
MOST_CLASS = 1_000_000


def read_yolo(
    files: Mapping[Path, Path | None], names: tuple[str, ...] | None, keypoint_count: int
) -> Dataset:
    """`files` gives each picture's labels. One without a file shows no object."""
    samples = []
    for picture, path in files.items():
        labels = []
        for number, line in enumerate(read_lines(path) if path else (), 1):
            try:
                if line.strip():
                    labels.append(_label(line, names, keypoint_count))
            except ValueError as error:
                raise OnnxNmsError(f"{path}, line {number}: {error}") from None
        samples.append(Sample(picture, Labels.of(labels)))
    return Dataset(samples, names, in_fractions=True)


def _label(line: str, names: tuple[str, ...] | None, keypoint_count: int) -> Label:
    try:
        category, *values = map(float, line.split())
    except ValueError:
        raise ValueError(
            f"{line[:60]!r} is not numbers with spaces between; write them as 0 0.5 0.5 0.2 0.1"
        ) from None
    last = len(names) - 1 if names else MOST_CLASS
    if not (category.is_integer() and 0 <= category <= last):
        raise ValueError(f"the class is {category:g}; give a whole number from 0 to {last}")
    more = len(values) - 4
    if more in (0, 2 * keypoint_count, 3 * keypoint_count) or (more % 2 and more % 3 == 0 < more):
        fractions = np.array(values[:4])  # keypoints may follow
        box = [*(fractions[:2] - fractions[2:] / 2), *(fractions[:2] + fractions[2:] / 2)]
    elif more > 0 and more % 2 == 0:
        fractions = np.reshape(values, (-1, 2))  # an outline, or a rotated box's corners
        box = [*fractions.min(axis=0), *fractions.max(axis=0)]
    else:
        raise ValueError(
            f"{len(values)} numbers follow the class; give centre x, centre y, width and height"
        )
    if not (np.abs(fractions) <= MOST_FRACTION).all() or box[2] < box[0] or box[3] < box[1]:
        raise ValueError("the box is not in fractions of the picture; divide it by the size")
    return Label(int(category), box)
