"""How far rounding may move an overlap and a decay from those of the float64 reference."""

from typing import NamedTuple, Self

import numpy as np

from onnxnms.reference import Candidates, decay, overlap
from onnxnms.spec.options import TINY, Suppression
from onnxnms.spec.records import Array
from onnxnms.verification.precision import FLOAT32, Precision

# Below this, the products of a box's sides underflow float32.
_SMALLEST_AREA = 1e-30


class Margins(NamedTuple):
    """What decoding may make of each of n candidates."""

    low: Array  # [n], the least that its score may be
    high: Array  # [n]
    box: Array  # [n, 4 or 5], the error of each coordinate
    optional: Array  # [n], true if a graph may rightly not see it as a candidate
    ties_hold: bool = True  # scores that are equal here are equal in the graph too
    precision: Precision = FLOAT32
    area_error: float = 0  # what may vanish of any area

    @classmethod
    def none(cls, candidates: Candidates) -> Self:
        """For candidates that the graph holds bit for bit."""
        scores, never = candidates.scores, np.zeros(len(candidates.scores), bool)
        return cls(scores, scores, np.zeros_like(candidates.boxes), never)


def overlap_bounds(
    boxes: Array, margins: Margins, rows: Array, columns: Array
) -> tuple[Array, Array]:
    """The least and the most [rows, columns] that a graph may find two boxes to overlap."""
    first, second = boxes[rows, None], boxes[None, columns]
    bounds = _prob_iou_bounds if boxes.shape[1] == 5 else _iou_bounds
    with np.errstate(all="ignore"):  # a box with no area divides by zero, and is masked below
        errors = margins.box[rows, None], margins.box[None, columns]
        low, high = bounds(first, second, *errors, margins)
    smaller = np.minimum(_area(first), _area(second))
    low = np.where((smaller > _SMALLEST_AREA) & (low > 0), low, 0)
    return low, np.where(smaller > 0, np.fmin(high, 1).clip(0), 0)


def decay_bounds(
    overlaps: tuple[Array, Array], options: Suppression, depth: float, precision: Precision
) -> tuple[Array, Array]:
    """The least and the most that a pick may multiply a score by.

    `depth` is the most that a score's logarithm can fall and still matter.
    """
    least, most = decay(overlaps[1], options), decay(overlaps[0], options)
    # Factors may be multiplied as a sum of logarithms, which is rounded at its own size.
    error = precision.function_error + 2 * precision.rounding * depth
    # A factor closer to 1 than this leaves a score as it is, even a thousand times over.
    least = np.where(least < 1 - precision.rounding / 2048, least * (1 - error), 1)
    return least, np.minimum(most * (1 + error), 1)


def _iou_bounds(
    first: Array, second: Array, first_error: Array, second_error: Array, margins: Margins
) -> tuple[Array, Array]:
    """Shrink and grow both boxes by their errors: a small box far out has few digits of size."""
    inward = np.array([1, 1, -1, -1])
    shrunk = first + inward * first_error, second + inward * second_error
    grown = first - inward * first_error, second - inward * second_error
    least, most, lost = _shared(*shrunk), _shared(*grown), margins.area_error
    least, most = np.maximum(least - lost, 0), most + lost * (most > 0)
    low = least / (_area(grown[0]) + _area(grown[1]) + 2 * lost - least)
    high = most / np.maximum(_area(shrunk[0]) + _area(shrunk[1]) - 2 * lost - most, most)
    # Three roundings in each area, which the union's subtraction at most triples; then its own
    # two, the division, and t or sigma.
    error = 20 * margins.precision.rounding
    return low * (1 - error), np.where(most > 0, high * (1 + error), 0)


def _prob_iou_bounds(
    first: Array, second: Array, first_error: Array, second_error: Array, margins: Margins
) -> tuple[Array, Array]:
    """ProbIoU is 1 - H, and H is a metric: it moves by no more than the two boxes do."""
    distance, precision = 1 - overlap(first, second), margins.precision
    moved = _hellinger_shift(first, first_error, precision)
    moved = moved + _hellinger_shift(second, second_error, precision)
    # H squared comes from a Log and an Exp near 1, so its error is absolute. The square root
    # magnifies that to about 1e-3 in float32, for boxes that are nearly the same.
    error = 2 * precision.function_error
    # Far apart, 1 - H is exp(-B) / 2, and a shift changes B by about 2 sqrt(B) times as much.
    # So H hardly moves there, and boxes at opposite ends of a picture are not taken to touch.
    moved = moved * np.minimum(1, 64 * (1 - distance) + 64 * moved)
    farthest = np.sqrt((distance + moved) ** 2 + error)
    nearest = np.sqrt(np.maximum(np.maximum(distance - moved, 0) ** 2 - error, 0))
    return 1 - farthest, 1 - nearest


def _hellinger_shift(box: Array, error: Array, precision: Precision) -> Array:
    """How far, in H, a rotated box may be from the one that a graph holds."""
    sides = box[..., 2:4] - box[..., :2]
    short, long = sides.min(axis=-1), sides.max(axis=-1)
    # The centre is rounded once more. To first order, moving the centre and the sides by d costs
    # sqrt(5) d / short, and turning by a costs a * long / short / sqrt(8).
    shift = (error[..., :4] + precision.rounding * np.abs(box[..., :4])).max(axis=-1)
    turn = error[..., 4] + precision.function_error + precision.rounding * np.abs(box[..., 4])
    return np.asarray((3 * shift + turn * long / 2) / np.maximum(short, TINY))


def _area(box: Array) -> Array:
    width, height = box[..., 2] - box[..., 0], box[..., 3] - box[..., 1]
    return np.asarray(np.maximum(width, 0) * np.maximum(height, 0))


def _shared(first: Array, second: Array) -> Array:
    width = np.minimum(first[..., 2], second[..., 2]) - np.maximum(first[..., 0], second[..., 0])
    height = np.minimum(first[..., 3], second[..., 3]) - np.maximum(first[..., 1], second[..., 1])
    return np.asarray(np.maximum(width, 0) * np.maximum(height, 0))
