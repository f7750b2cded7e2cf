"""What `tune` can optimise.

Each function takes weights [R, I], which say how often each of I photos occurs in each of R
samples, and returns a figure for each sample.
"""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from onnxnms.evaluation.matching import IOUS, MOST_PER_CATEGORY, Matches
from onnxnms.spec.records import Array

RECALLS = np.linspace(0, 1, 101)
RESAMPLES = 1000
_RESAMPLES_AT_ONCE = 100
CONFIDENCE = 0.95

ObjectiveName = Literal["ap", "recall", "f1", "count"]


def average_precision(matches: Matches, weights: Array) -> Array:
    objects = weights @ matches.objects.astype(weights.dtype)
    sums = np.zeros(objects.shape)
    for category, own in _by_category(matches.where(matches.ranks < MOST_PER_CATEGORY)):
        occurrences = weights[:, own.photos]
        for hits, counted in zip(own.hits.T, own.counted.T, strict=True):
            if hits.any():
                found, precision = _curve(occurrences, hits, counted)
                recall = found.astype(np.float64) / np.maximum(objects[:, [category]], 1)
                steps = np.diff(np.searchsorted(RECALLS, recall, "right"), prepend=0)
                sums[:, category] += (precision * steps).sum(axis=1)
    return _mean_of_present(sums / (len(IOUS) * len(RECALLS)), objects)


def average_recall(matches: Matches, weights: Array) -> Array:
    found = _tally(matches, matches.hits.mean(axis=1) * (matches.ranks < MOST_PER_CATEGORY))
    objects = weights @ matches.objects
    return _mean_of_present(weights @ found / np.maximum(objects, 1), objects)


def f1_score(matches: Matches, weights: Array) -> Array:
    """At IoU 0.5, over all categories together."""
    found = _tally(matches, matches.hits[:, 0]).sum(axis=1)
    both = (_tally(matches, matches.counted[:, 0]) + matches.objects).sum(axis=1)
    return np.asarray(2 * (weights @ found) / np.maximum(weights @ both, 1))


def count_error(matches: Matches, weights: Array) -> Array:
    """By how many objects a photo's counts are off, summed over the categories."""
    errors = np.abs(_tally(matches, matches.counted[:, 0]) - matches.objects).sum(axis=1)
    return np.asarray(weights @ errors / weights.sum(axis=1))


def voc_average_precision(matches: Matches) -> float:
    """The whole area under the precision-recall curve at IoU 0.5, as in VOC from 2010 on."""
    objects = matches.objects.sum(axis=0, keepdims=True)
    areas = np.zeros(objects.shape)
    for category, own in _by_category(matches):
        if own.hits[:, 0].any():
            _, precision = _curve(np.ones((1, len(own.hits))), own.hits[:, 0], own.counted[:, 0])
            areas[0, category] = precision.sum() / objects[0, category]
    return float(_mean_of_present(areas, objects)[0])


class Objective(NamedTuple):
    title: str
    measure: Callable[[Matches, Array], Array]
    searches_threshold: bool = False
    is_error: bool = False  # lower is better, it is no percentage, and coordinates do not matter

    def of(self, matches: Matches) -> float:
        return float(self.measure(matches, np.ones((1, len(matches.objects))))[0])

    def merit(self, value: float) -> float:
        return -value if self.is_error else value

    def shown(self, value: float, sign: str = "") -> str:
        return f"{value:{sign}.3f}" if self.is_error else f"{100 * value:{sign}.2f}"

    def resampled(self, matches: Matches, seed: int) -> Array:
        """The figure on bootstrap samples of the photos. One seed always draws the same ones."""
        rng, count = np.random.default_rng(seed), len(matches.objects)
        draws = (
            rng.multinomial(count, np.full(count, 1 / count), _RESAMPLES_AT_ONCE)
            for _ in range(RESAMPLES // _RESAMPLES_AT_ONCE)
        )
        return np.concatenate([self.measure(matches, each.astype(np.float32)) for each in draws])


OBJECTIVES: dict[ObjectiveName, Objective] = {
    "ap": Objective("AP", average_precision),
    "recall": Objective("AR@100", average_recall),
    "f1": Objective("F1", f1_score, searches_threshold=True),
    "count": Objective("count error", count_error, searches_threshold=True, is_error=True),
}


def interval(differences: Array) -> tuple[float, float]:
    low, high = np.quantile(differences, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)


def _by_category(matches: Matches) -> Iterator[tuple[int, Matches]]:
    bounds = np.searchsorted(matches.categories, np.arange(matches.objects.shape[1] + 1))
    for category in np.flatnonzero(matches.objects.any(axis=0)).tolist():
        yield category, matches.where(np.arange(bounds[category], bounds[category + 1]))


def _curve(occurrences: Array, hits: Array, counted: Array) -> tuple[Array, Array]:
    """At each hit [R, hits]: the objects found so far, and the best precision from there on."""
    places = np.flatnonzero(hits)
    seen = np.cumsum(occurrences[:, : places[-1] + 1] * counted[: places[-1] + 1], axis=1)
    found = np.cumsum(occurrences[:, places], axis=1)
    precision = found / np.maximum(seen[:, places], 1)
    return found, np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]


def _tally(matches: Matches, values: Array) -> Array:
    """Sum a value of each detection for each photo and category."""
    cells = np.ravel_multi_index((matches.photos, matches.categories), matches.objects.shape)
    return np.bincount(cells, values, matches.objects.size).reshape(matches.objects.shape)


def _mean_of_present(values: Array, objects: Array) -> Array:
    return np.asarray(values.sum(axis=1) / np.maximum((objects > 0).sum(axis=1), 1))
