"""How much each of some boxes overlaps each of some others."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from onnxnms.graph.trace.dsl import Tensor, indicator, op
from onnxnms.graph.trace.tracing import stage
from onnxnms.spec.options import TINY

PROB_IOU_EPSILON = 1e-7


class Parts(NamedTuple):
    x1: Tensor
    y1: Tensor
    x2: Tensor
    y2: Tensor
    area: Tensor
    label: Tensor
    angle: Tensor | None = None


@dataclass(frozen=True)
class Boxes:
    """n boxes with their classes, in one tensor so that choosing some takes one gather."""

    table: Tensor  # [6, n], or [7, n] if rotated: a row for each of `Parts`
    height: int

    @classmethod
    def of(cls, corners: Tensor, label: Tensor, angle: Tensor | None = None) -> Self:
        """Any two opposite corners [4, n], with label and angle [1, n]."""
        first, second = corners.split(2)
        low, high = op.Min(first, second), op.Max(first, second)  # [2, n]
        width, height = (high - low).split(2)
        # With TINY, two boxes that have no area overlap by 0 and not by 0 / 0.
        rows = [low, high, op.Max(width * height, TINY), label, *([] if angle is None else [angle])]
        return cls(op.Concat(*rows, axis=0), len(rows) + 2)

    @property
    def corners(self) -> Tensor:
        """[4, n]."""
        return self.table.part(0, 4, axis=0)

    @property
    def label(self) -> Tensor:
        return self.table.part(5, 6, axis=0)

    def rows(self) -> Parts:
        """Each [1, n]."""
        return Parts(*self.table.split(self.height))

    def columns(self) -> Parts:
        """Each [n, 1]."""
        return Parts(*self.table.transposed().split(self.height, axis=1))

    def with_table(self, table: Tensor) -> Self:
        return type(self)(table, self.height)

    def take(self, positions: Tensor) -> Self:
        return self.with_table(self.table.take_columns(positions, self.height))


@stage("overlap")
def overlaps(some: Boxes, others: Boxes, *, per_class: bool) -> Tensor:
    """a and b boxes -> [a, b]: IoU, or ProbIoU if rotated. With `per_class`, 0 across classes."""
    first, second = some.columns(), others.rows()
    values = _iou(first, second) if first.angle is None else _prob_iou(first, second)
    if not per_class:
        return values
    # Classes are compared, not turned into offsets of the coordinates, which would lose digits.
    return values * indicator(op.Equal(first.label, second.label))


def _iou(first: Parts, second: Parts) -> Tensor:
    width = op.Relu(op.Min(first.x2, second.x2) - op.Max(first.x1, second.x1))
    height = op.Relu(op.Min(first.y2, second.y2) - op.Max(first.y1, second.y1))
    shared = width * height
    return shared / (first.area + second.area - shared)


def _prob_iou(first: Parts, second: Parts) -> Tensor:
    """One minus the Hellinger distance between two boxes, each seen as a Gaussian.

    The usual form subtracts products of covariances, which leaves thin boxes no digits in float32.
    Written along the boxes' own axes, every term is a square.
    """
    assert first.angle is not None
    assert second.angle is not None
    (w1, h1), (w2, h2) = _sides(first), _sides(second)
    turn = first.angle - second.angle
    # The determinant of the summed covariances, over the geometric mean of their own two.
    ww, hh, wh, hw = w1 / w2, h1 / h2, w1 / h2, h1 / w2
    spread = (
        _with_inverse(ww * hh)
        + _with_inverse(ww / hh) * _square(op.Cos(turn))
        + _with_inverse(wh / hw) * _square(op.Sin(turn))
    )
    dx = ((first.x1 - second.x1) + (first.x2 - second.x2)) * 0.5
    dy = ((first.y1 - second.y1) + (first.y2 - second.y2)) * 0.5
    apart = _offset(dx, dy, first.angle, w1, h1) * (ww * hh)
    apart = apart + _offset(dx, dy, second.angle, w2, h2) / (ww * hh)
    bhattacharyya = apart * 3 / spread + op.Log(spread * 0.25) * 0.5

    # Less is false for the NaN of sides so unlike that their ratio overflows.
    bhattacharyya = op.Where(bhattacharyya < 100, op.Max(bhattacharyya, PROB_IOU_EPSILON), 100.0)
    similarity = 1 - op.Sqrt(1 - op.Exp(bhattacharyya * -1) + PROB_IOU_EPSILON)
    return op.Relu(similarity) * indicator(first.area > TINY) * indicator(second.area > TINY)


def _sides(boxes: Parts) -> tuple[Tensor, Tensor]:
    return boxes.x2 - boxes.x1, boxes.y2 - boxes.y1


def _offset(dx: Tensor, dy: Tensor, angle: Tensor, width: Tensor, height: Tensor) -> Tensor:
    """The squared length of (dx, dy), measured along a box's axes and in its sides."""
    cos, sin = op.Cos(angle), op.Sin(angle)
    return _square((dx * cos + dy * sin) / width) + _square((dy * cos - dx * sin) / height)


def _with_inverse(ratio: Tensor) -> Tensor:
    return ratio + 1 / ratio


def _square(values: Tensor) -> Tensor:
    return values * values
