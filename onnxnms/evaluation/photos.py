"""Going through labelled photos, one in memory at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxnms.errors import OnnxNmsError, warn
from onnxnms.evaluation.labels import Dataset, Labels, Sample
from onnxnms.evaluation.labels.classes import NO_CATEGORY
from onnxnms.inference.detections import Detections
from onnxnms.runtime.pictures import Picture, read_picture
from onnxnms.spec.records import Array

# Passes on a sequence's items while it shows how far the work with this label has come.
Progress = Callable[[Sequence[Any], str], Iterable[Any]]


def silently(items: Sequence[Any], _label: str) -> Iterable[Any]:
    return items


class Guesses(NamedTuple):
    """What scoring needs of one photo's detections, by falling score."""

    categories: Array  # [n]
    boxes: Array  # [n, 4], upright
    scores: Array  # [n]


class LabelledPhotos:
    """A dataset, narrowed to the categories that the model's classes stand for."""

    def __init__(self, dataset: Dataset, categories: Array, names: tuple[str, ...]) -> None:
        self._dataset = dataset
        self.categories = categories  # of each of the model's classes
        self.names, self.split, self.origin = names, dataset.split, dataset.origin
        self.samples: list[Sample] = []  # those that have been read, with labels in pixels
        self.skipped: list[str] = []  # why each of the others was not
        check_some_object(self._narrowed(sample.labels) for sample in dataset.samples)

    @property
    def labels(self) -> list[Labels]:
        return [sample.labels for sample in self.samples]

    def read(self, progress: Progress) -> Iterator[Picture]:
        for sample in progress(self._dataset.samples, "detecting"):
            try:
                picture = read_picture(sample.path)
                labels = self._dataset.labels_of(sample, (picture.shape[0], picture.shape[1]))
            except OnnxNmsError as error:
                self.skipped.append(str(error))
                continue
            self.samples.append(sample._replace(labels=self._narrowed(labels)))
            yield picture
        if not self.samples:
            raise OnnxNmsError(
                f"no labelled picture could be used: {self.skipped[0]}. "
                "Is their folder given as images (--images)?"
            )
        if self.skipped:
            warn(
                f"{len(self.skipped)} of {len(self._dataset.samples)} pictures are left out, "
                f"with their labels; the first: {self.skipped[0]}"
            )
        check_some_object(self.labels)

    def guesses(self, found: Detections) -> Guesses:
        categories = self.categories[found.classes]
        kept = categories != NO_CATEGORY
        return Guesses(categories[kept], found.upright_boxes[kept], found.scores[kept])

    def _narrowed(self, labels: Labels) -> Labels:
        kept = np.isin(labels.categories, self.categories)
        return Labels(*(column[kept] for column in labels))


def check_some_object(labels: Iterable[Labels], where: str = "the pictures") -> None:
    if all(each.ignored.all() for each in labels):
        raise OnnxNmsError(
            f"no object of the model's classes is labelled in {where}; give more labelled pictures"
        )
