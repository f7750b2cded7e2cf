"""Noticing that the labels' classes are in another order than the model's."""

from collections.abc import Sequence

import numpy as np

from onnxnms.errors import listed, warn
from onnxnms.evaluation.labels import Labels
from onnxnms.evaluation.matching import IOUS, overlaps
from onnxnms.evaluation.photos import Guesses

SURE_SCORE = 0.25
PLAIN_SHARE = 0.75  # of a category's objects, which the model takes for one other class
ENOUGH_OBJECTS = 5  # of one category; in a small dataset, a tenth of all will do


def warn_of_another_order(
    labels: Sequence[Labels], guesses: Sequence[Guesses], names: Sequence[str]
) -> None:
    pairs = np.concatenate(list(map(_taken_for, labels, guesses)))
    present, inverse = np.unique(pairs, return_inverse=True)
    if len(pairs) < 3:
        return
    votes = np.zeros((len(present), len(present)), int)  # [labelled as, found as]
    np.add.at(votes, tuple(inverse.reshape(-1, 2).T), 1)
    places, best, counts = np.arange(len(present)), votes.argmax(axis=1), votes.max(axis=1)
    is_moved = (best != places) & (counts >= PLAIN_SHARE * votes.sum(axis=1))
    is_moved &= counts >= min(ENOUGH_OBJECTS, len(pairs) / 10)
    # A weak model calls trucks cars, but then its cars are mostly labelled as cars.
    is_moved &= votes.argmax(axis=0)[best] == places
    if counts[is_moved].sum() < 3:
        return
    moves = dict(zip(present[is_moved].tolist(), present[best[is_moved]].tolist(), strict=True))
    swaps = [f"{old} ({names[old]!r}) is found as {names[new]!r}" for old, new in moves.items()]
    order = [names[moves.get(index, index)] for index in range(len(names))]
    whole = f", so their order seems to be {listed(order, 12)}" if {*order} == {*names} else ""
    warn(
        f"the labels fit another order of the model's classes: their class {listed(swaps, 4)}"
        f"{whole}; correct the labels' names (classes.txt, data.yaml) or class_names"
    )


def _taken_for(labels: Labels, guesses: Guesses) -> np.ndarray:
    """[n, 2]: the category of each object that was found, and of the best detection on it."""
    sure = guesses.scores > SURE_SCORE
    is_on = (overlaps(guesses.boxes[sure], labels.boxes) >= IOUS[0]) & ~labels.crowds
    if not len(found := np.flatnonzero(is_on.any(axis=0))):
        return np.zeros((0, 2), np.int64)
    best = is_on[:, found].argmax(axis=0)
    return np.column_stack([labels.categories[found], guesses.categories[sure][best]])
