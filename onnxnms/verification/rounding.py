"""How far float32 arithmetic may stray from the float64 reference, one operation at a time."""

from typing import NamedTuple, Self

import numpy as np

from onnxnms.reference import Candidates, decay, overlap
from onnxnms.spec.options import TINY, Suppression
from onnxnms.spec.records import Array

# The relative error of one float32 operation.
ROUNDING = 2.0**-24
# The relative error of Exp, Log, Pow, Sin and Cos, which runtimes compute by short polynomials.
# The worst that was measured is 10 roundings, for MNN's Exp. onnxruntime stays below 3.
FUNCTION_ERROR = 16 * ROUNDING
# Sigmoid is a fitted ratio of polynomials, so its error is absolute: a tiny score has no digits.
# onnxruntime is off by up to 3 roundings. tract stops 8 short of 0 and of 1.
SIGMOID_ERROR = 10 * ROUNDING
# A decay this close to 1 leaves a float32 score as it is, even a thousand times over.
_NO_DECAY = 1 - ROUNDING / 2048
# Below this, the products of a box's sides underflow.
_SMALLEST_AREA = 1e-30


class Margins(NamedTuple):
    """What decoding in float32 may make of each of n candidates."""

    low: Array  # [n], the least that its score may be
    high: Array  # [n]
    box: Array  # [n, 4 or 5], the error of each coordinate
    optional: Array  # [n], true if a graph may rightly not see it as a candidate
    ties_hold: bool = True  # scores that are equal here are equal in the graph too

    @classmethod
    def none(cls, candidates: Candidates) -> Self:
        """For candidates that the graph holds bit for bit."""
        scores, never = candidates.scores, np.zeros(len(candidates.scores), bool)
        return cls(scores, scores, np.zeros_like(candidates.boxes), never)


def overlap_bounds(boxes: Array, errors: Array, rows: Array, columns: Array) -> tuple[Array, Array]:
    """The least and the most [rows, columns] that a graph may find two boxes to overlap."""
    first, second = boxes[rows, None], boxes[None, columns]
    bounds = _prob_iou_bounds if boxes.shape[1] == 5 else _iou_bounds
    with np.errstate(all="ignore"):  # a box with no area divides by zero, and is masked below
        low, high = bounds(first, second, errors[rows, None], errors[None, columns])
    smaller = np.minimum(_area(first), _area(second))
    low = np.where((smaller > _SMALLEST_AREA) & (low > 0), low, 0)
    return low, np.where(smaller > 0, np.fmin(high, 1).clip(0), 0)


def decay_bounds(
    overlaps: tuple[Array, Array], options: Suppression, depth: float
) -> tuple[Array, Array]:
    """The least and the most that a pick may multiply a score by.

    `depth` is the most that a score's logarithm can fall and still matter.
    """
    least, most = decay(overlaps[1], options), decay(overlaps[0], options)
    # Factors may be multiplied as a sum of logarithms, which is rounded at its own size.
    error = FUNCTION_ERROR + 2 * ROUNDING * depth
    least = np.where(least < _NO_DECAY, least * (1 - error), 1)
    return least, np.minimum(most * (1 + error), 1)


def _iou_bounds(
    first: Array, second: Array, first_error: Array, second_error: Array
) -> tuple[Array, Array]:
    """Shrink and grow both boxes by their errors: a small box far out has few digits of size."""
    inward = np.array([1, 1, -1, -1])
    shrunk = first + inward * first_error, second + inward * second_error
    grown = first - inward * first_error, second - inward * second_error
    least, most = _shared(*shrunk), _shared(*grown)
    low = least / (_area(grown[0]) + _area(grown[1]) - least)
    high = most / np.maximum(_area(shrunk[0]) + _area(shrunk[1]) - most, most)
    # Three roundings in each area, which the union's subtraction at most triples; then its own
    # two, the division, and t or sigma as float32.
    error = 20 * ROUNDING
    return low * (1 - error), np.where(most > 0, high * (1 + error), 0)


def _prob_iou_bounds(
    first: Array, second: Array, first_error: Array, second_error: Array
) -> tuple[Array, Array]:
    """ProbIoU is 1 - H, and H is a metric: it moves by no more than the two boxes do."""
    distance = 1 - overlap(first, second)
    moved = _hellinger_shift(first, first_error) + _hellinger_shift(second, second_error)
    # H squared comes from a Log and an Exp near 1, so its error is absolute. The square root
    # magnifies that to about 1e-3 for boxes that are nearly the same.
    error = 2 * FUNCTION_ERROR
    # Far apart, 1 - H is exp(-B) / 2, and a shift changes B by about 2 sqrt(B) times as much.
    # So H hardly moves there, and boxes at opposite ends of a picture are not taken to touch.
    moved = moved * np.minimum(1, 64 * (1 - distance) + 64 * moved)
    farthest = np.sqrt((distance + moved) ** 2 + error)
    nearest = np.sqrt(np.maximum(np.maximum(distance - moved, 0) ** 2 - error, 0))
    return 1 - farthest, 1 - nearest


def _hellinger_shift(box: Array, error: Array) -> Array:
    """How far, in H, a rotated box may be from the one that a graph holds."""
    sides = box[..., 2:4] - box[..., :2]
    short, long = sides.min(axis=-1), sides.max(axis=-1)
    # The centre is rounded once more. To first order, moving the centre and the sides by d costs
    # sqrt(5) d / short, and turning by a costs a * long / short / sqrt(8).
    shift = (error[..., :4] + ROUNDING * np.abs(box[..., :4])).max(axis=-1)
    turn = error[..., 4] + FUNCTION_ERROR + ROUNDING * np.abs(box[..., 4])
    return np.asarray((3 * shift + turn * long / 2) / np.maximum(short, TINY))


def _area(box: Array) -> Array:
    width, height = box[..., 2] - box[..., 0], box[..., 3] - box[..., 1]
    return np.asarray(np.maximum(width, 0) * np.maximum(height, 0))


def _shared(first: Array, second: Array) -> Array:
    width = np.minimum(first[..., 2], second[..., 2]) - np.maximum(first[..., 0], second[..., 0])
    height = np.minimum(first[..., 3], second[..., 3]) - np.maximum(first[..., 1], second[..., 1])
    return np.asarray(np.maximum(width, 0) * np.maximum(height, 0))
