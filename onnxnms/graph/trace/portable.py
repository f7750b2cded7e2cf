"""Plain operations, spelt in the one way that is right on every runtime that was tried."""

import numpy as np
from numpy.typing import DTypeLike

from onnxnms.graph.trace.dsl import END, Tensor, constant, indicator, op


def is_below(values: Tensor, limit: float) -> Tensor:
    """False for NaN. In MNN, Less may find a NaN small, but Min drops it.

    A converter may round a large limit to inf or to float16's largest number. Both will do.
    """
    return op.Min(values, limit) < limit


def below_or(values: Tensor, limit: float, substitute: float) -> Tensor:
    return op.Where(is_below(values, limit), values, substitute)


def are_finite(table: Tensor, limit: float) -> Tensor:
    """[rows, n] -> [1, n]: whether all of a column is smaller in size than the limit."""
    sizes = op.Max(table, table * -1)  # in MNN, Abs makes 0 of a NaN
    return indicator(is_below(sizes, limit)).min(0) > 0


def positive_or_one(values: Tensor) -> Tensor:
    """A divisor for what is 0 wherever `values` is. A tiny floor would round to 0 in float16."""
    return op.Where(values > 0, values, 1.0)


def one_or_nan(values: Tensor) -> Tensor:
    """To multiply by after Exp, Sigmoid or Relu, which in MNN and OpenCV make a number of a NaN."""
    fraction = 1 / (values * values + 1)  # 0 for inf
    return (fraction - fraction) + 1


def empty(*shape: int, dtype: DTypeLike = np.float32) -> Tensor:
    """A tensor with one size of 0. OpenVINO would make a scalar of such a constant."""
    axis = shape.index(0)
    return constant(np.zeros([size or 1 for size in shape], dtype)).part(0, 0, axis)


def first_and_positions_of(condition: Tensor) -> Tensor:
    """`positions_of`, with position 0 in any case: OpenCV cannot reduce an empty tensor."""
    return op.NonZero(op.Concat([True], condition.flat().part(1, END, axis=0), axis=0))
