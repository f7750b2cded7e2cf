"""How many of the float32 detections a target gives back."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from onnxnms.reference import overlap
from onnxnms.runtime.contract import Tensors

LEAST_IOU, SCORE_TOLERANCE, MOST_CHANGED = 0.8, 0.02, 0.02


class Agreement(NamedTuple):
    wanted: int
    back: int
    added: int

    @property
    def is_close(self) -> bool:
        return max(self.wanted - self.back, self.added) <= MOST_CHANGED * self.wanted

    def __str__(self) -> str:
        return f"{self.back} +{self.added}"


def agreement(wanted: Iterable[Tensors], found: Iterable[Tensors]) -> Agreement:
    """Compare the outputs of runs on one picture each."""
    counts = [_match(*pair) for pair in zip(wanted, found, strict=True)]
    return Agreement(*map(sum, zip(*counts, strict=True)))


def _match(wanted: Tensors, found: Tensors) -> Agreement:
    """Each wanted row takes the free row of its class and score that overlaps it most."""
    boxes, scores, classes = _rows(found)
    is_free = np.ones(len(boxes), bool)
    for box, score, label in zip(*_rows(wanted), strict=True):
        fits = is_free & (classes == label) & (np.abs(scores - score) <= SCORE_TOLERANCE)
        ious = overlap(box, boxes) * fits
        if ious.max(initial=0) >= LEAST_IOU:
            is_free[ious.argmax()] = False
    return Agreement(wanted["num_detections"].item(), int((~is_free).sum()), int(is_free.sum()))


def _rows(outputs: Tensors) -> list[np.ndarray]:
    count = outputs["num_detections"].item()
    return [outputs[f"detection_{name}"][0, :count] for name in ("boxes", "scores", "classes")]
