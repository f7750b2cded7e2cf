"""Choosing settings on one part of the photos, and judging them on the other."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from pydantic import Field

from onnxnms.errors import OnnxNmsError, warn
from onnxnms.evaluation.matching import match
from onnxnms.evaluation.objectives import OBJECTIVES, Objective, ObjectiveName, interval
from onnxnms.evaluation.photos import Progress, check_some_object
from onnxnms.evaluation.scoring import Result, score
from onnxnms.evaluation.search import VOTING_GRID, LabelledPools, Trial, best_of, sweep, try_voting
from onnxnms.inference.settings import describe
from onnxnms.spec.options import Options
from onnxnms.spec.records import Record

FEW_PHOTOS = 30  # a bootstrap of fewer gives too narrow an interval


class TuningPlan(Record):
    objective: ObjectiveName = "ap"
    holdout: float = Field(0.5, gt=0, lt=1)
    seed: int = Field(0, ge=0)


class Gain(NamedTuple):
    """A figure minus that of the best hard NMS, with its 95% interval."""

    value: float
    low: float
    high: float


class Finalist(NamedTuple):
    """The best setting of one kind, as it did on the photos that were held out."""

    result: Result
    value: float  # of the objective
    gains: dict[str, Gain]  # by objective; none for the yardstick itself

    def to_dict(self) -> dict[str, Any]:
        gains = {name: gain._asdict() for name, gain in self.gains.items()}
        return self.result.to_dict() | {"value": self.value, "gains": gains}


def split(bench: LabelledPools, plan: TuningPlan) -> tuple[LabelledPools, LabelledPools]:
    """The photos to choose on, and those held out."""
    count = len(bench.pools)
    if count < 2:
        raise OnnxNmsError("one picture cannot be split in two parts; give more labelled pictures")
    held = min(max(round(count * plan.holdout), 1), count - 1)
    order = np.random.default_rng(plan.seed).permutation(count).tolist()
    parts = bench.part(order[held:]), bench.part(order[:held])
    for part in parts:
        check_some_object(part.labels, "one of the two parts")
    if held < FEW_PHOTOS:
        warn(f"only {held} pictures are held out, so the interval is not to be trusted")
    return parts


def search(
    bench: LabelledPools,
    base: Options,
    objective: Objective,
    progress: Progress,
    pinned: Mapping[str, Any],
) -> list[Trial]:
    trials = sweep(bench, base, objective, progress, pinned)
    grid: Sequence[float] = () if objective.is_error else VOTING_GRID
    if "box_voting" in pinned:
        grid = [pinned["box_voting"]] if pinned["box_voting"] else []
    return trials + try_voting(bench, trials, objective, progress, grid)


def best_of_each_kind(
    trials: Sequence[Trial], objective: Objective, voting_is_pinned: bool
) -> tuple[list[Options], Options]:
    """Soft-NMS and hard NMS with voting, the better first; and plain hard NMS."""
    hard = [trial for trial in trials if not trial.options.is_soft]
    soft = [
        trial
        for trial in trials
        if trial.options.is_soft and (trial.options.box_voting or not voting_is_pinned)
    ]
    plain = best_of((trial for trial in hard if not trial.options.box_voting), objective)
    kinds = ([trial for trial in hard if trial.options.box_voting], soft)
    rivals = [best_of(kind, objective) for kind in kinds if kind]
    ranked = sorted([plain, *rivals], key=lambda trial: -objective.merit(trial.value))
    return [trial.options for trial in ranked], plain.options


def judge(
    bench: LabelledPools,
    settings: Sequence[Options],
    yardstick: Options,
    plan: TuningPlan,
    progress: Progress,
) -> list[Finalist]:
    """Score each setting, and bootstrap its gain over the yardstick on the same samples."""
    objective = OBJECTIVES[plan.objective]
    names: list[ObjectiveName] = ["ap", "recall"]
    if objective.searches_threshold:
        names = [plan.objective]
    results, values, samples = [], [], []
    for options in progress(settings, "held out"):
        guesses = bench.guesses(options)
        matches = match(bench.labels, guesses, len(bench.names))
        label = describe(options)
        if objective.searches_threshold:
            label += f", score {options.score_threshold:g}"
        results.append(score(bench.labels, guesses, bench.names, options, label, matches))
        values.append({name: OBJECTIVES[name].of(matches) for name in names})
        samples.append({name: OBJECTIVES[name].resampled(matches, plan.seed) for name in names})
    base = settings.index(yardstick)

    def gain(row: int, name: ObjectiveName) -> Gain:
        spread = interval(samples[row][name] - samples[base][name])
        return Gain(values[row][name] - values[base][name], *spread)

    return [
        Finalist(
            result, values[row][plan.objective], {n: gain(row, n) for n in names if row != base}
        )
        for row, result in enumerate(results)
    ]
