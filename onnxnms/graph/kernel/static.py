"""The static form: a fixed number of rounds on a fixed number of candidates.

It has no Loop, If, NonZero, empty tensor or open shape, and it knows when it ran out of either.
"""

from dataclasses import dataclass, replace

import numpy as np

from onnxnms.graph.head.tables import AnchorValues
from onnxnms.graph.kernel.candidates import gather_candidates, pair_scores
from onnxnms.graph.kernel.interface import Image, Picks, Selection
from onnxnms.graph.kernel.rounds import Block
from onnxnms.graph.kernel.voting import vote
from onnxnms.graph.settings import Settings
from onnxnms.graph.trace.dsl import FLOAT, Tensor, constant, indicator, op, top
from onnxnms.graph.trace.portable import finite_or
from onnxnms.spec.options import HUGE


@dataclass(frozen=True)
class StaticKernel:
    settings: Settings

    def select(self, image: Image) -> Selection:
        # The best M pairs lie in the best M anchors, and perhaps in those where a NaN hides them.
        anchors, best_left_out = self._best_above_threshold(finite_or(image.bounds, HUGE))
        values = AnchorValues(image.raw, anchors)
        return Selection(values, pair_scores(values, self.settings), best_left_out)

    def suppress(self, selection: Selection) -> Picks:
        """The unused rows of the picks have the score 0."""
        settings, options = self.settings, self.settings.options
        threshold, limit = settings.score_threshold, options.max_detections
        scores = finite_or(selection.scores.row(), 0.0)  # [1, M * C]
        pairs, best_pair_left = self._best_above_threshold(scores)
        candidates = gather_candidates(selection.values, scores, pairs, settings)
        candidates = replace(
            candidates, scores=candidates.scores * indicator(candidates.scores > threshold)
        )

        count = _fixed_length(pairs)
        block = Block.of(candidates.boxes, count, settings)
        floors = settings.floors(candidates.boxes.label)
        final, live = block.play_round(candidates.scores, floors)
        for _ in range(options.rounds - 1):
            won, live = block.play_round(live, floors)
            final = final + won
        positions = block.best_first(final, min(limit, count))
        finals = final.take(positions)
        picks = candidates.picked(positions, finals)

        # Exact if no score is unsettled or outside, or if K rows beat every one that is.
        outside = op.Max(selection.best_left_out, best_pair_left)
        doubt = op.Max(outside, live.max(1))
        exact = 1 - indicator(doubt > threshold)
        if limit <= count:
            exact = op.Max(exact, indicator(finals.part(limit - 1, limit) > doubt))
        if options.box_voting:
            picks = vote(picks, candidates.scores.take(positions), candidates, settings)
            exact = exact * (1 - indicator(outside > threshold))  # any candidate may have a vote
        return Picks(picks, exact)

    def _best_above_threshold(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        # TopK is several times faster where most values are equal.
        floored = op.Max(scores, self.settings.score_threshold)
        return _best(floored, self.settings.options.max_candidates)


def _best(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The rising positions of the best `count` of a row, and the best score left out [1, 1]."""
    length = _fixed_length(scores)
    if length <= count:
        return constant([range(length)], np.int64), constant([[0.0]])
    best, positions = top(scores, count + 1)
    positions = positions.part(0, count)
    _, order = top(positions.to(FLOAT) * -1, count)
    return positions.take(order), best.part(count, count + 1)


def _fixed_length(row: Tensor) -> int:
    length = row.size()
    assert isinstance(length, int)
    return length
