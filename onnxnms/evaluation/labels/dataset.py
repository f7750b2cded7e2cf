"""Labels as plain data, whatever their format was."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from onnxnms.errors import OnnxNmsError
from onnxnms.spec.records import Array


class Label(NamedTuple):
    category: int  # a position among the dataset's categories
    box: Sequence[float]  # x1, y1, x2, y2
    is_crowd: bool = False
    is_difficult: bool = False


class Labels(NamedTuple):
    """The n objects in one photo. Missing or finding a crowd or a difficult one costs nothing."""

    categories: Array  # [n]
    boxes: Array  # [n, 4]
    crowds: Array  # [n]
    ignored: Array  # [n]: the crowds and the difficult ones

    @classmethod
    def of(cls, labels: Sequence[Label]) -> Self:
        return cls(
            np.array([label.category for label in labels], np.int64),
            np.array([label.box for label in labels], np.float64).reshape(-1, 4),
            np.array([label.is_crowd for label in labels], bool),
            np.array([label.is_crowd or label.is_difficult for label in labels], bool),
        )


class Sample(NamedTuple):
    path: Path
    labels: Labels
    size: tuple[int, int] | None = None  # the height and width that the labels state
    image_id: int | str | None = None  # COCO's


class Dataset(NamedTuple):
    samples: list[Sample]
    names: tuple[str, ...] | None  # of the categories; None where they are only numbered
    is_ordered: bool = True  # false where the categories' order means nothing
    in_fractions: bool = False  # of each photo's size, and not in pixels
    category_ids: tuple[int, ...] = ()  # COCO's
    starts_with_parent: bool = False  # the first category only groups the others
    split: str | None = None  # the one that was taken
    origin: str = ""  # where the labels and their names are from, in words

    def labels_of(self, sample: Sample, photo_size: tuple[int, int]) -> Labels:
        """A sample's labels in the pixels of its photo."""
        if sample.size not in (None, photo_size):
            stated, real = (f"{w}x{h}" for h, w in (sample.size or photo_size, photo_size))
            raise OnnxNmsError(
                f"{sample.path} is {real} when upright, but was labelled as {stated}; "
                "give the pictures that were labelled"
            )
        scale = photo_size[::-1] * 2 if self.in_fractions else 1
        return sample.labels._replace(boxes=sample.labels.boxes * scale)
