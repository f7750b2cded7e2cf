"""Rounds: many picks at once.

A live box that outranks all its live neighbours is already final. None of them can be picked before
it, because scores only fall, and no other box can change its score. So a round picks every such box
and decays the rest by all of them together.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from onnxnms.graph.kernel.decay import factors, penalties
from onnxnms.graph.kernel.overlap import Boxes, overlaps
from onnxnms.graph.settings import Settings
from onnxnms.graph.trace.dsl import Length, Number, Tensor, constant, indicator, op, top
from onnxnms.graph.trace.tracing import stage

# Times this, a float32 becomes the next one down: a > b * JUST_BELOW means a >= b.
JUST_BELOW = 1 - 2.0**-24
# Lifts every penalty that can change a score to 1 or more.
AMPLIFY = 1e30


@dataclass(frozen=True)
class Block:
    """How n candidates act on each other. Each part is [n, n]."""

    penalties: Tensor
    # Box i outranks j if its score exceeds precedence[i, j] times the score of j. That is 1 for an
    # earlier j and JUST_BELOW otherwise, so of equal scores the earlier goes first.
    precedence: Tensor
    rivalry: Tensor  # the precedence between neighbours, and 0 between strangers
    settings: Settings

    @classmethod
    @stage("rounds")
    def of(cls, boxes: Boxes, most: int, settings: Settings) -> Self:
        """For at most `most` boxes."""
        charges = penalties(overlaps(boxes, boxes, per_class=settings.per_class), settings)
        places = constant([range(most)], np.float32)
        precedence = op.Max(indicator(places < places.column()), JUST_BELOW)
        if not isinstance(charges.size(), int):
            precedence = op.Slice(precedence, [0, 0], op.Shape(charges))
        return cls(charges, precedence, op.Min(charges * AMPLIFY, precedence), settings)

    @stage("rounds")
    def play_round(self, live: Tensor, floor: Number) -> tuple[Tensor, Tensor]:
        """live scores [1, n] -> the winners' scores, and the others' after decay; 0 elsewhere.

        Only a score above `floor` wins. One that has sunk below it may stay live, since it
        outranks no winner, unless classes have floors of their own.
        """
        to_beat = op.Max((self.rivalry * live).max(1, keep=False), floor)  # [n] or [1, n]
        wins = indicator(live > to_beat)
        won = live * wins
        live = (live - won) * factors(wins @ self.penalties, self.settings)
        return won, live * indicator(live > floor) if self.settings.class_thresholds else live

    @stage("rank")
    def best_first(self, scores: Tensor, count: Length) -> Tensor:
        """The positions [1, count] of the best scores [1, n].

        Runtimes differ in how TopK orders ties. But no two scores above 0 outrank equally many.
        """
        outranked = indicator(scores.column() > self.precedence * scores).sum(1, keep=False)
        return top(outranked.row(), count)[1]
