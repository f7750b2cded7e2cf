"""Where a frame lies in the network's input."""

from typing import Any, NamedTuple

import numpy as np

from onnxnms.graph.trace.dsl import FLOAT, Tensor, as_tensor, op
from onnxnms.spec.layouts import Preprocessing

# Runtimes index a tensor with 32 bits, and crash beyond them.
MOST_FRAME_BYTES = 2**31 - 1

# A width and a height, as float32: an array if the frame's size is fixed, else a Tensor [2].
Pair = Any


class FramePlacement(NamedTuple):
    """A point of the input is the frame's * gain + shift."""

    frame: Pair
    size: Pair  # of the resized frame
    shift: Pair
    canvas: Pair  # the network's input

    @property
    def gain(self) -> Tensor:
        return as_tensor(_apply("Div", self.size, self.frame))

    @property
    def even_gain(self) -> Tensor:
        """One gain for both axes, which differ by the rounding of `size`. The longer has none."""
        return as_tensor(_apply("Div", self.size.max(None), self.frame.max(None)))


def fit_frame(frame: Tensor, input_size: tuple[int, int], steps: Preprocessing) -> FramePlacement:
    """frame: [B, H, W, C]."""
    canvas = np.array(input_size[::-1], np.float32)
    height, width = frame.size(1), frame.size(2)
    if isinstance(height, int) and isinstance(width, int):
        sides: Pair = np.array([width, height], np.float32)
    else:
        sides = op.Gather(_checked_shape(frame), [2, 1]).to(FLOAT)
    size = room = canvas - 2 * steps.margin
    if steps.resize != "stretch":
        # Multiplying first keeps an exact half exact, so that it is rounded as NumPy does.
        fitted = sides * room[::-1] / _apply("Gather", sides, [1, 0])
        size = _apply("Max", _apply("Round", _apply("Min", fitted, room)), np.float32(1))
    spare = size * -1 + canvas if steps.resize == "letterbox" else canvas - room
    return FramePlacement(sides, size, _apply("Floor", spare * 0.5), canvas)


def _checked_shape(frame: Tensor) -> Tensor:
    """ONNX cannot raise an error. But a Gather out of range does, and runtimes print its name."""
    count = op.Size(frame).to(FLOAT)
    is_bad = (count < 1) | ~(count < MOST_FRAME_BYTES)
    shape = op.Gather(op.Shape(frame).row(), op.Where(is_bad, 1, 0))
    node = shape.value.producer()
    assert node is not None
    node.name = f"{node.name}: the frame is empty, or has 2 GB or more"
    return shape


_IN_NUMPY: dict[str, Any] = {
    "Div": np.divide,
    "Floor": np.floor,
    "Gather": np.take,
    "Max": np.maximum,
    "Min": np.minimum,
    "Round": np.rint,
}


def _apply(op_type: str, *inputs: Any) -> Pair:
    """What is known now is worked out now, so that the static form has no open shape."""
    is_open = any(isinstance(each, Tensor) for each in inputs)
    return (getattr(op, op_type) if is_open else _IN_NUMPY[op_type])(*inputs)
