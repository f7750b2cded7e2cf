"""What `tune` can optimise.

Each function takes weights [R, I], which say how often each of I photos occurs in each of R
samples, and returns a figure for each sample.
"""

from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple, TypeVar

import numpy as np

from onnxnms.evaluation.matching import IOUS, MOST_PER_CATEGORY, Matches
from onnxnms.spec.records import Array

RECALLS = np.linspace(0, 1, 101)
RESAMPLES = 1000
_RESAMPLES_AT_ONCE = 100
CONFIDENCE = 0.95

ObjectiveName = Literal["ap", "recall", "f1", "count"]
Figures = TypeVar("Figures", float, Array)


def average_precision(matches: Matches, weights: Array) -> Array:
    objects = weights @ matches.objects.astype(weights.dtype)
    sums, by_photo = np.zeros(objects.shape), np.ascontiguousarray(weights.T)
    for category, own in _by_category(matches.where(matches.ranks < MOST_PER_CATEGORY)):
        total = np.maximum(objects[:, category], 1).astype(np.float64)
        for found, precision in _curves(own, by_photo):
            # Each hit's precision stands for the points of RECALLS that it is the first to reach.
            recall = found / total
            nearest = (recall * 100 + 0.5).astype(np.intp)
            reached = nearest + (RECALLS[nearest] <= recall)
            reached[1:] -= reached[:-1]
            sums[:, category] += (precision * reached).sum(axis=0)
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
    errors = -count_shares(matches).sum(axis=1)
    return np.asarray(weights @ errors / weights.sum(axis=1))


def f1_shares(matches: Matches, f1: float) -> Array:
    """What each photo and category adds to F1: the sum passes 0 exactly where F1 passes `f1`."""
    both = _tally(matches, matches.counted[:, 0]) + matches.objects
    return np.asarray(2 * _tally(matches, matches.hits[:, 0]) - f1 * both)


def count_shares(matches: Matches, _error: float = 0) -> Array:
    return np.asarray(-np.abs(_tally(matches, matches.counted[:, 0]) - matches.objects))


def voc_average_precision(matches: Matches) -> float:
    """The whole area under the precision-recall curve of `by_voc_rule`, as from 2010 on."""
    objects = matches.objects.sum(axis=0, keepdims=True)
    areas = np.zeros(objects.shape)
    for category, own in _by_category(matches):
        for _, precision in _curves(own, np.ones((len(matches.objects), 1))):
            areas[0, category] = precision.sum() / objects[0, category]
    return float(_mean_of_present(areas, objects)[0])


class Objective(NamedTuple):
    title: str
    measure: Callable[[Matches, Array], Array]
    # With these merits [I, categories], given the figure so far, score thresholds are searched.
    shares: Callable[[Matches, float], Array] | None = None
    is_error: bool = False  # lower is better, it is no percentage, and coordinates do not matter

    @property
    def searches_threshold(self) -> bool:
        return self.shares is not None

    def of(self, matches: Matches) -> float:
        return float(self.measure(matches, np.ones((1, len(matches.objects))))[0])

    def merit(self, value: Figures) -> Figures:
        """Higher is better. It is its own inverse."""
        return -value if self.is_error else value

    def least_gain(self, value: float) -> float:
        """Less than this over `value` counts as no gain: 0.2 points, or 1% of an error."""
        return 0.01 * value if self.is_error else 0.002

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
    "f1": Objective("F1", f1_score, f1_shares),
    "count": Objective("count error", count_error, count_shares, is_error=True),
}


def reported_with(name: ObjectiveName) -> list[ObjectiveName]:
    """AP and recall are measured at one threshold, so each is shown beside the other."""
    return [name] if OBJECTIVES[name].searches_threshold else ["ap", "recall"]


def interval(differences: Array) -> tuple[float, float]:
    low, high = np.quantile(differences, [(1 - CONFIDENCE) / 2, (1 + CONFIDENCE) / 2])
    return float(low), float(high)


def _by_category(matches: Matches) -> Iterator[tuple[int, Matches]]:
    bounds = np.searchsorted(matches.categories, np.arange(matches.objects.shape[1] + 1))
    for category in np.flatnonzero(matches.objects.any(axis=0)).tolist():
        yield category, matches.where(slice(bounds[category], bounds[category + 1]))


def _curves(own: Matches, by_photo: Array) -> Iterator[tuple[Array, Array]]:
    """For each IoU, at each hit [hits, R]: the objects found, and the best precision from there."""
    end = np.flatnonzero(own.hits.any(axis=1)).max(initial=-1) + 1
    occurrences = by_photo[own.photos[:end]]  # [detections, R]
    every = np.cumsum(occurrences, axis=0)
    for hits, counted in zip(own.hits[:end].T, own.counted[:end].T, strict=True):
        if not len(places := np.flatnonzero(hits)):
            continue
        found, seen = np.cumsum(occurrences[places], axis=0), every[places]
        if len(skipped := np.flatnonzero(~counted)):
            before = np.searchsorted(skipped, places)
            seen -= np.cumsum(occurrences[skipped], axis=0)[before - 1] * (before > 0)[:, None]
        precision = found / np.maximum(seen, 1)
        yield found, np.maximum.accumulate(precision[::-1], axis=0)[::-1]


def _tally(matches: Matches, values: Array) -> Array:
    """Sum a value of each detection for each photo and category."""
    cells = np.ravel_multi_index((matches.photos, matches.categories), matches.objects.shape)
    return np.bincount(cells, values, matches.objects.size).reshape(matches.objects.shape)


def _mean_of_present(values: Array, objects: Array) -> Array:
    return np.asarray(values.sum(axis=1) / np.maximum((objects > 0).sum(axis=1), 1))
