"""Trying settings on kept candidates."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from onnxnms.evaluation.labels import Labels
from onnxnms.evaluation.matching import match
from onnxnms.evaluation.objectives import Objective
from onnxnms.evaluation.photos import Guesses, Progress
from onnxnms.inference.pool import Pool
from onnxnms.spec.methods import METHODS
from onnxnms.spec.options import Options

VOTING_GRID = (0.6, 0.7, 0.8, 0.9)
SCORE_GRID = tuple(np.linspace(0.05, 0.95, 19).round(2).tolist())


class Trial(NamedTuple):
    options: Options
    value: float  # of the objective

    def to_dict(self) -> dict[str, Any]:
        return self.options.as_keywords() | {"value": self.value}


class LabelledPools(NamedTuple):
    """Some photos' candidates and labels, and the graph that makes detections of the former."""

    pools: Sequence[Pool]
    labels: Sequence[Labels]
    names: tuple[str, ...]
    suppress: Callable[[Pool, Options], Guesses]

    def guesses(self, options: Options) -> list[Guesses]:
        return [self.suppress(pool, options) for pool in self.pools]

    def part(self, photos: Iterable[int]) -> "LabelledPools":
        photos = sorted(photos)
        return self._replace(
            pools=[self.pools[i] for i in photos], labels=[self.labels[i] for i in photos]
        )

    def attempt(
        self, options: Options, objective: Objective, thresholds: Sequence[float] = ()
    ) -> Trial:
        """Score a setting, at the best of `thresholds` if there are any.

        Without box voting, the detections at a higher threshold are the first of those at a lower.
        """
        matches = match(self.labels, self.guesses(options), len(self.names))
        trials = [
            Trial(
                options.replace(score_threshold=threshold),
                objective.of(matches.where(matches.scores > np.float32(threshold))),
            )
            for threshold in thresholds or [options.score_threshold]
        ]
        return best_of(trials, objective)


def sweep(
    bench: LabelledPools,
    base: Options,
    objective: Objective,
    progress: Progress,
    pinned: Mapping[str, Any] = {},
) -> list[Trial]:
    """Try each method over its grid, without voting. Hard NMS, the yardstick, is never pinned."""
    settings = []
    for method, (name, is_soft, grid) in METHODS.items():
        options = base.replace(method=method, box_voting=None, static=False)
        if not is_soft or pinned.get("method", method) == method:
            values = [pinned[name]] if name in pinned and is_soft else grid
            settings += [options.replace(**{name: value}) for value in values]
    searches_threshold = objective.searches_threshold and "score_threshold" not in pinned
    thresholds = SCORE_GRID if searches_threshold else ()
    return [bench.attempt(each, objective, thresholds) for each in progress(settings, "searching")]


def try_voting(
    bench: LabelledPools,
    trials: Sequence[Trial],
    objective: Objective,
    progress: Progress,
    grid: Sequence[float],
) -> list[Trial]:
    """Add box voting to each method's best setting."""
    by_method = ([t for t in trials if t.options.method == method] for method in METHODS)
    winners = [best_of(own, objective).options for own in by_method if own]
    settings = [options.replace(box_voting=overlap) for options in winners for overlap in grid]
    return [bench.attempt(each, objective) for each in progress(settings, "box voting")]


def best_of(trials: Iterable[Trial], objective: Objective) -> Trial:
    """Of equals the first, which is the simplest."""
    return max(trials, key=lambda trial: objective.merit(trial.value))
