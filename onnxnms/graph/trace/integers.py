"""Dividing, counting and sorting whole numbers, in ways that stay exact on a float16 device."""

import functools
import operator

import numpy as np

from onnxnms.graph.trace.dsl import INT32, INT64, Length, Tensor, constant
from onnxnms.spec.float16 import LARGEST_COUNT, SMALLEST

MOST_KEYS = 30 * 1024  # how many numbers float16 has from SMALLEST up


def divide(dividend: Tensor, divisor: Length, bound: Length | None) -> tuple[Tensor, Tensor]:
    """Quotient and remainder of integers [1, n]. Every quotient is below `bound`, if given."""
    if isinstance(bound, int) and isinstance(dividend.length(), int):
        # The static form's runtimes: LiteRT divides no int64, and OpenCV 4 divides integers as if
        # they were floats, which a look-up truncates.
        quotient = dividend.to(INT32) / (divisor if isinstance(divisor, int) else divisor.to(INT32))
        quotient = constant([range(bound)], np.int64).take(quotient)
    else:
        quotient = dividend / divisor
    return quotient, dividend - quotient * divisor


def count_ones(indicators: Tensor, axis: int) -> Tensor:
    """The sums of a matrix of fixed shape along an axis, as an int64 row."""
    size = indicators.fixed_size(axis)
    parts = [indicators]
    if size > LARGEST_COUNT:
        starts = range(0, size, LARGEST_COUNT)
        parts = [indicators.part(at, min(at + LARGEST_COUNT, size), axis) for at in starts]
    # onnxruntime is several times slower to sum the first axis than to multiply by ones.
    sums = (
        part.sum(1) if axis else constant([[1.0] * part.fixed_size(0)]) @ part for part in parts
    )
    return functools.reduce(operator.add, (each.row().to(INT64) for each in sums))


def falling_keys(numbers: Tensor, bound: int) -> Tensor:
    """Integers [1, n] below `bound` -> floats by which TopK puts the lowest first.

    Not every runtime sorts integers, and a cast to float16 would make neighbours equal.
    """
    assert bound <= MOST_KEYS
    first = np.float16(SMALLEST).view(np.uint16)
    consecutive = (first + np.arange(bound, dtype=np.uint16)).view(np.float16)
    return constant(consecutive[None, ::-1], np.float32).take(numbers)
