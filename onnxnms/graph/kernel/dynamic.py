"""The default form: loops that do as much work as an image needs."""

from dataclasses import dataclass

from onnxnms.graph.head.tables import AnchorValues
from onnxnms.graph.kernel.blocks import suppress
from onnxnms.graph.kernel.candidates import gather_candidates, pair_scores
from onnxnms.graph.kernel.interface import Image, Picks, Selection
from onnxnms.graph.kernel.voting import vote_in_chunks
from onnxnms.graph.settings import Settings
from onnxnms.graph.trace.portable import first_and_positions_of


@dataclass(frozen=True)
class BlockKernel:
    settings: Settings

    def select(self, image: Image) -> Selection:
        may_score = ~(image.bounds < self.settings.score_threshold)  # true where a bound is NaN
        values = AnchorValues(image.raw, first_and_positions_of(may_score), image.number)
        return Selection(values, pair_scores(values, self.settings))

    def suppress(self, selection: Selection) -> Picks:
        settings, threshold = self.settings, self.settings.score_threshold
        pairs = first_and_positions_of(selection.scores > threshold)  # [1, n], by anchor and class
        candidates = gather_candidates(selection.values, selection.scores.row(), pairs, settings)
        positions, finals = suppress(candidates.boxes, candidates.scores, threshold, settings)
        picks = candidates.picked(positions, finals)
        if settings.options.box_voting:
            picks = vote_in_chunks(picks, candidates.scores.take(positions), candidates, settings)
        return Picks(picks)
