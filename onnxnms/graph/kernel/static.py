"""The static form: a fixed number of rounds on a fixed number of candidates.

It has no Loop, If, NonZero, empty tensor or open shape, and it knows when it ran out of either.
It is right in float16 too: no number in it overflows or vanishes, and indices stay integers.
"""

from dataclasses import dataclass

from onnxnms.graph.head.tables import AnchorValues
from onnxnms.graph.kernel.best import best_of
from onnxnms.graph.kernel.candidates import gather_candidates, pair_scores
from onnxnms.graph.kernel.interface import Image, Picks, Selection
from onnxnms.graph.kernel.rounds import StaticBlock
from onnxnms.graph.kernel.voting import vote
from onnxnms.graph.settings import Settings
from onnxnms.graph.trace.dsl import Tensor, indicator, op
from onnxnms.graph.trace.portable import below_or


@dataclass(frozen=True)
class StaticKernel:
    settings: Settings

    def select(self, image: Image) -> Selection:
        # The best M pairs lie in the best M anchors, and perhaps in those where a NaN hides them.
        limit = self.settings.value_limit
        anchors, best_left_out = self._best_above_threshold(below_or(image.bounds, limit, limit))
        values = AnchorValues(image.raw, anchors)
        return Selection(values, pair_scores(values, self.settings), best_left_out)

    def suppress(self, selection: Selection) -> Picks:
        """The unused rows of the picks have the score 0."""
        settings, options = self.settings, self.settings.options
        threshold, limit = settings.score_threshold, options.max_detections
        scores = below_or(selection.scores.row(), settings.value_limit, 0.0)  # [1, M * C]
        pairs, best_pair_left = self._best_above_threshold(scores)
        candidates = gather_candidates(selection.values, scores, pairs, settings)

        count = pairs.fixed_size(1)
        block = StaticBlock.of(candidates.boxes, settings)
        floors = settings.floors(candidates.boxes.label)
        final, live = block.play_round(candidates.scores, floors)
        for _ in range(options.rounds - 1):
            won, live = block.play_round(live, floors)
            final = final + won
        final = final * indicator(final > threshold)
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
        return best_of(floored, self.settings.options.max_candidates)
