"""Plain operations, spelt in the one way that is right on every runtime that was tried."""

import numpy as np
from numpy.typing import DTypeLike

from onnxnms.graph.trace.dsl import END, Tensor, constant, op
from onnxnms.spec.options import HUGE


def is_small(squares: Tensor) -> Tensor:
    """Whether squares, or sums of them, come from finite values.

    In MNN, Abs makes 0 of a NaN and Less may find one small, but Min drops it.
    """
    return op.Min(squares, HUGE**2) < HUGE**2


def finite_or(values: Tensor, substitute: float) -> Tensor:
    return op.Where(is_small(values * values), values, substitute)


def one_or_nan(values: Tensor) -> Tensor:
    """To multiply by after Exp, Sigmoid or Relu, which in MNN and OpenCV make a number of a NaN."""
    return 1e-10 / (values * values + 1) + 1


def empty(*shape: int, dtype: DTypeLike = np.float32) -> Tensor:
    """A tensor with one size of 0. OpenVINO would make a scalar of such a constant."""
    axis = shape.index(0)
    return constant(np.zeros([size or 1 for size in shape], dtype)).part(0, 0, axis)


def first_and_positions_of(condition: Tensor) -> Tensor:
    """`positions_of`, with position 0 in any case: OpenCV cannot reduce an empty tensor."""
    return op.NonZero(op.Concat([True], condition.flat().part(1, END, axis=0), axis=0))
