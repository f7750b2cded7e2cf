"""Rounds: many picks at once.

A live box that outranks all its live neighbours is already final. None of them can be picked before
it, because scores only fall, and no other box can change its score. So a round picks every such box
and decays the rest by all of them together.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from onnxnms.graph.kernel.decay import factors, penalties
from onnxnms.graph.kernel.overlap import Boxes, overlaps
from onnxnms.graph.settings import Settings
from onnxnms.graph.trace.dsl import Length, Number, Tensor, constant, indicator, op, top
from onnxnms.graph.trace.integers import count_ones, falling_keys
from onnxnms.graph.trace.tracing import stage


@dataclass(frozen=True)
class Block(ABC):
    """How n candidates act on each other. The two kinds differ in how they settle a tie."""

    settings: Settings
    penalties: Tensor  # [n, n]

    @stage("rounds")
    def play_round(self, live: Tensor, floors: Number) -> tuple[Tensor, Tensor]:
        """live scores [1, n] -> the winners' scores, and the others' after decay; 0 elsewhere.

        A score that has sunk to its floor may still win, and the caller drops it. That is harmless,
        since it outranks no score above the floor, unless classes have floors of their own.
        """
        wins = self.winners(live)
        won = live * wins
        live = (live - won) * factors(wins @ self.penalties, self.settings)
        return won, live * indicator(live > floors) if self.settings.class_thresholds else live

    @abstractmethod
    def winners(self, live: Tensor) -> Tensor:
        """[1, n]: 1 for the scores above 0 that outrank all their neighbours, else 0."""


@dataclass(frozen=True)
class Float32Block(Block):
    """Settles ties by the last digit of a float32, which takes the fewest operators."""

    # [n, n]. Box i outranks j if its score exceeds precedence[i, j] times the score of j. That is
    # 1 for an earlier j and `just_below` otherwise, so of equal scores the earlier goes first.
    precedence: Tensor
    rivalry: Tensor  # [n, n]: the precedence between neighbours, and 0 between strangers

    @classmethod
    @stage("rounds")
    def of(cls, boxes: Boxes, most: int, just_below: Tensor, settings: Settings) -> Self:
        """For at most `most` boxes."""
        charges = _penalties_among(boxes, settings)
        precedence = op.Max(op.Slice(_is_earlier(most), [0, 0], op.Shape(charges)), just_below)
        return cls(settings, charges, precedence, indicator(charges > 0) * precedence)

    def winners(self, live: Tensor) -> Tensor:
        return indicator(live > (self.rivalry * live).max(1, keep=False))

    @stage("rank")
    def best_first(self, scores: Tensor, count: Length) -> Tensor:
        """The positions [1, count] of the best scores [1, n].

        Runtimes differ in how TopK orders ties. But no two scores above 0 outrank equally many.
        """
        outranked = indicator(scores.column() > self.precedence * scores).sum(1, keep=False)
        return top(outranked.row(), count)[1]


@dataclass(frozen=True)
class StaticBlock(Block):
    """Settles ties by comparisons alone, which is right at any precision."""

    sides: Tensor  # [n, n]: -1 where j is an earlier neighbour of i, 1 for any other neighbour

    @classmethod
    @stage("rounds")
    def of(cls, boxes: Boxes, settings: Settings) -> Self:
        charges = _penalties_among(boxes, settings)
        signs = 1 - _is_earlier(charges.fixed_size(0)) * 2
        return cls(settings, charges, indicator(charges > 0) * signs)

    def winners(self, live: Tensor) -> Tensor:
        """A winner exceeds its earlier neighbours, and is not exceeded by a later one."""
        rivals = self.sides * live
        earlier, later = rivals.min(1, keep=False) * -1, rivals.max(1, keep=False)  # each [n]
        return op.Relu(indicator(live > earlier) - indicator(live < later))

    @stage("rank")
    def best_first(self, scores: Tensor, count: int) -> Tensor:
        """The positions [1, count] of the best scores [1, n].

        Each moves forward past the earlier ones that it exceeds, and back behind the later ones
        that exceed it.
        """
        size = scores.fixed_size(1)
        passes = indicator(scores.column() > scores) * _is_earlier(size)  # [n, n]
        ranks = constant([range(size)], np.int64) - count_ones(passes, 1) + count_ones(passes, 0)
        return top(falling_keys(ranks, size), count)[1]


def just_below_one(is_needed: Tensor) -> Tensor:
    """Times this, a float32 becomes the next one down: a > b * just_below means a >= b.

    A converter would round such a constant to 1. So it is worked out from a condition, which is
    known only when the model runs.
    """
    root = op.Where(is_needed, 2.0**-12, 0.0)
    return 1 - root * root


def _penalties_among(boxes: Boxes, settings: Settings) -> Tensor:
    return penalties(overlaps(boxes, boxes, per_class=settings.per_class), settings)


def _is_earlier(count: int) -> Tensor:
    """[count, count]: 1 where j < i."""
    places = constant([range(count)], np.int32)
    return indicator(places < places.column())
