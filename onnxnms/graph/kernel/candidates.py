"""The (anchor, class) pairs that take part, with their boxes."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from onnxnms.graph.head.decode import activate, decode_corners, decode_scores
from onnxnms.graph.head.tables import AnchorValues, RawHead
from onnxnms.graph.kernel.overlap import Boxes
from onnxnms.graph.settings import Settings
from onnxnms.graph.trace.control import only_if
from onnxnms.graph.trace.dsl import FLOAT, INT64, Tensor, as_tensor, constant, divide, indicator, op
from onnxnms.graph.trace.portable import empty, finite_or, is_small
from onnxnms.graph.trace.tracing import stage
from onnxnms.spec.options import HUGE


@dataclass(frozen=True)
class Candidates:
    """Float rows [1, n]. Picks have the same form, with decayed scores."""

    anchors: Tensor
    scores: Tensor
    boxes: Boxes

    @classmethod
    def of(
        cls,
        anchors: Tensor,
        scores: Tensor,
        corners: Tensor,
        label: Tensor,
        angle: Tensor | None = None,
    ) -> Self:
        """From corners [4, n]. A candidate that is not finite gets the score 0."""
        squares = (corners * corners).sum(0) + scores * scores  # a maximum could hide a NaN
        if angle is not None:
            squares, angle = squares + angle * angle, finite_or(angle, 0.0)
        is_finite = is_small(squares)  # [1, n]
        boxes = Boxes.of(op.Where(is_finite, corners, 0.0), label, angle)
        return cls(anchors, op.Where(is_finite, scores, 0.0), boxes)

    @property
    def parts(self) -> list[Tensor]:
        return [self.anchors, self.scores, self.boxes.table]

    def without_small(self, settings: Settings) -> Self:
        """A box below `min_size` gets the score 0."""
        if settings.min_size is None:
            return self
        low, high = self.boxes.corners.split(2)  # each [2, n]
        too_small = indicator(high - low < settings.min_size).max(0)
        return replace(self, scores=self.scores * (1 - too_small))

    def picked(self, positions: Tensor, scores: Tensor) -> Self:
        return type(self)(self.anchors.take(positions), scores, self.boxes.take(positions))


@stage("select")
def pair_scores(rows: AnchorValues, settings: Settings) -> Tensor:
    """[h, C], with 0 for the pairs that the options rule out. NaN and inf may remain."""
    scores = decode_scores(rows)
    if not settings.options.multi_label and rows.raw.class_count != 1:
        scores = _best_class_only(finite_or(scores, 0.0), rows)
    if settings.classes is not None:
        scores = scores * wanted_classes(rows, settings.classes)
    if settings.class_thresholds:
        scores = scores * indicator(scores > settings.floors(_class_numbers(rows)))
    return scores


def wanted_classes(rows: AnchorValues, classes: tuple[int, ...]) -> Tensor:
    """[1, C]: 1 for the wanted classes, and 0 for the others."""
    gaps = op.Abs(_class_numbers(rows) - constant(classes, np.float32).column())  # [wanted, C]
    return op.Relu(1 - gaps.min(0))


def _class_numbers(rows: AnchorValues) -> Tensor:
    count = rows.raw.class_count
    if isinstance(count, int):
        return constant([range(count)], np.float32)
    return op.Range(0, count.reshape(), 1).to(FLOAT).row()


def _best_class_only(scores: Tensor, rows: AnchorValues) -> Tensor:
    """Of equal scores the lower class, which ArgMax does not promise on every runtime."""
    numbers = _class_numbers(rows)  # [1, C]
    best = op.Where(scores < scores.max(1), HUGE, numbers).min(1)  # [h, 1]
    return op.Where(op.Equal(numbers, best), scores, 0.0)


@stage("select")
def gather_candidates(
    rows: AnchorValues, scores: Tensor, pairs: Tensor, settings: Settings
) -> Candidates:
    """The chosen pairs [1, n] of scores [1, h * C]."""
    raw, layout = rows.raw, rows.raw.head.layout
    row, label = split_pairs(pairs, rows)
    anchors = rows.anchors.take(row).to(FLOAT)
    values = rows[layout.box]  # [h, channels]
    if layout.box.per_class:
        values = op.Gather(values.reshape(-1, layout.box.width), pairs.flat())
    else:
        values = op.Gather(values, row.flat())
    corners = decode_corners(values, anchors, raw)  # [4, n]
    angle = None
    if layout.angles:
        angle = activate(rows[layout.angles], layout.angles).row().take(row)
    return Candidates.of(anchors, scores.take(pairs), corners, label, angle).without_small(settings)


def split_pairs(pairs: Tensor, rows: AnchorValues) -> tuple[Tensor, Tensor]:
    """Positions [1, n] in scores [h, C] -> their int64 rows and float classes."""
    classes, count = rows.raw.class_count, rows.anchors.size()
    if isinstance(classes, int) and isinstance(count, int) and classes * count < 2**22:
        # The static form: not every edge runtime divides integers.
        row, label = divide(pairs.to(FLOAT), float(classes))
        return row.to(INT64), label
    row = pairs / as_tensor(classes)
    return row, (pairs - row * classes).to(FLOAT)


def candidates_if(condition: Tensor, body: Callable[[], Candidates], raw: RawHead) -> Candidates:
    """`body()` if the condition holds, else no candidates."""
    height = 7 if raw.head.layout.angles else 6
    nothing = [empty(1, 0), empty(1, 0), empty(height, 0)]
    anchors, scores, table = only_if(condition, lambda: body().parts, nothing)
    return Candidates(anchors, scores, Boxes(table, height))
