"""The best few of a row of fixed length, in the order in which they stand in it."""

import math

import numpy as np

from onnxnms.graph.trace.dsl import Tensor, constant, op, top
from onnxnms.graph.trace.integers import MOST_KEYS, falling_keys


def best_of(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Scores [1, n], none negative -> the rising positions of the best `count`, and the best score
    that is left out [1, 1]."""
    length = scores.fixed_size(1)
    if length <= count:
        return constant([range(length)], np.int64), constant([[0.0]])
    if length <= MOST_KEYS:
        return _best_of_each_row(scores, count)

    # In pieces, and then the best of their best. Qualcomm's TopK needs that too: it gives
    # positions of only 16 bits.
    pieces = math.ceil(length / MOST_KEYS)
    width = math.ceil(length / pieces)
    if missing := pieces * width - length:
        scores = op.Concat(scores, constant([[-1.0] * missing]), axis=1)
    positions, left_out = _best_of_each_row(scores.reshape(pieces, width), count)
    positions = (positions + constant(np.arange(pieces)[:, None] * width, np.int64)).row()
    chosen, also_left_out = best_of(scores.take(positions), count)
    return positions.take(chosen), op.Max(left_out.max(0), also_left_out)


def _best_of_each_row(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """[rows, n] -> positions [rows, count] and scores [rows, 1]."""
    best, positions = top(scores, count + 1)
    positions = positions.part(0, count)
    keys = falling_keys(positions.row(), scores.fixed_size(1)).reshape(-1, count)
    return positions.take(top(keys, count)[1]), best.part(count, count + 1)
