"""COCO's matching of detections with labels, kept for each detection.

faster-coco-eval gives the figures that are reported, but keeps its matches to itself. With them at
hand, another score threshold or another sample of the photos costs only a sum.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxnms.evaluation.labels import Labels
from onnxnms.evaluation.photos import Guesses
from onnxnms.spec.records import Array

IOUS = np.linspace(0.5, 0.95, 10)
MOST_PER_CATEGORY = 100  # COCO reads no more in one photo


class Matches(NamedTuple):
    """The n detections in I photos, by category and then by falling score."""

    categories: Array  # [n]
    photos: Array  # [n]
    scores: Array  # [n]
    ranks: Array  # [n], within the photo and the category
    hits: Array  # [n, IOUS]: took a label
    counted: Array  # [n, IOUS]: false on a crowd or a difficult object
    objects: Array  # [I, categories]: how many there are to find

    def where(self, kept: Array) -> "Matches":
        return Matches._make([*(column[kept] for column in self[:-1]), self.objects])


def match(labels: Sequence[Labels], guesses: Sequence[Guesses], category_count: int) -> Matches:
    verdicts = [_match_photo(*pair) for pair in zip(labels, guesses, strict=True)]
    hits, counted = (np.concatenate(part) for part in zip(*verdicts, strict=True))
    categories = np.concatenate([each.categories for each in guesses])
    scores = np.concatenate([each.scores for each in guesses])
    photos = np.repeat(np.arange(len(guesses)), [len(each.scores) for each in guesses])
    objects = [np.bincount(x.categories[~x.ignored], minlength=category_count) for x in labels]
    ranks = _ranks(photos * category_count + categories)
    matches = Matches(categories, photos, scores, ranks, hits, counted, np.array(objects))
    return matches.where(np.lexsort((-scores, categories)))


def _match_photo(labels: Labels, guesses: Guesses) -> tuple[Array, Array]:
    """Each detection in turn takes the free label that it overlaps most, an ignored one last."""
    hits = np.zeros((len(guesses.scores), len(IOUS)), bool)
    counted = np.ones_like(hits)
    overlaps = _overlaps(guesses.boxes, labels)
    overlaps[guesses.categories[:, None] != labels.categories] = 0
    free = np.ones((len(IOUS), len(labels.categories)), bool)
    for row in np.flatnonzero((overlaps >= IOUS[0]).any(axis=1)):
        merits = (overlaps[row] + ~labels.ignored) * (free & (overlaps[row] >= IOUS[:, None]))
        levels = np.flatnonzero(merits.any(axis=1))
        taken = -1 - merits[levels, ::-1].argmax(axis=1)  # of equals, the last
        free[levels, taken] = labels.crowds[taken]
        hits[row, levels] = counted[row, levels] = ~labels.ignored[taken]
    return hits, counted


def _overlaps(boxes: Array, labels: Labels) -> Array:
    """IoU or, with a crowd, the share of the detection that lies inside it."""
    first, second = boxes.astype(np.float64)[:, None], labels.boxes[None]
    low = np.maximum(first[..., :2], second[..., :2])
    shared = np.maximum(np.minimum(first[..., 2:], second[..., 2:]) - low, 0).prod(axis=-1)
    own, other = ((box[..., 2:] - box[..., :2]).prod(axis=-1) for box in (first, second))
    whole = np.where(labels.crowds, own, own + other - shared)
    return np.asarray(np.divide(shared, whole, out=np.zeros_like(shared), where=shared > 0))


def _ranks(groups: Array) -> Array:
    order = np.argsort(groups, kind="stable")
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - np.searchsorted(groups[order], groups[order])
    return ranks
