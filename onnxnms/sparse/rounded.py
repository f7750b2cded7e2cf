"""Decoding as the exporter does, in a float model whose decoding constants were once rounded.

Such a model has bins like 0.945 and 2.008, and a grid that is a little off. No layout says that, so
the constants are measured from the exporter's own nodes, and the table holds decoded values.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from onnxnms.spec.layouts import Field, Head
from onnxnms.spec.records import Array

_FAR = 128.0  # as a logit it picks one bin, and as a value it is exact in every type
# From the distances left, top, right and bottom to the shift of the centre, doubled, and the size.
SHIFT_AND_SIZE = np.array([[-1, 0, 1, 0], [0, -1, 0, 1], [1, 0, 1, 0], [0, 1, 0, 1]], np.float32).T

# From a field's values in the maps [N, channels] to those in the detector's own output.
Decode = Callable[[Array], Array]


class RoundedDecoding(NamedTuple):
    """A box's centre and size, or a point's x and y, are `bias + gain * values`."""

    field: Field  # in the detector's own output
    bias: Array  # [N, 4] or [N, 2]
    gain: Array
    bins: Array | None = None  # the distance that each stands for


def measure(key: str, maps: Head, outputs: Head, decode: Decode) -> RoundedDecoding | None:
    """None unless these constants explain what the exporter makes of random values."""
    layout, anchors = maps.layout, maps.anchor_count
    field, own = layout.fields[key], outputs.layout.fields[key]
    if not anchors or anchors != outputs.anchor_count or maps.anchors_per_cell(field, 0) > 1:
        return None
    values = np.random.default_rng(0).uniform(-3, 3, (anchors, maps.field_width(field) or 0))
    expected = decode(values)
    if key == "keypoints" and layout.keypoints:
        points = (anchors, -1, layout.keypoints.values_per_point)
        near, far = (decode(np.full_like(values, v)).reshape(points)[:, 0, :2] for v in (0, _FAR))
        found = RoundedDecoding(own, near, (far - near) / _FAR)
        ours = near[:, None] + found.gain[:, None] * values.reshape(points)[..., :2]
        expected = expected.reshape(points)[..., :2]
    elif key == "box" and layout.box.dfl_bins:
        found = _measure_box(own, anchors, layout.box.dfl_bins, decode)
        weights = np.exp(values.reshape(anchors, 4, -1))
        ours = found.bias + found.gain * (weights @ found.bins / weights.sum(2) @ SHIFT_AND_SIZE)
    else:
        return None
    return found if np.allclose(ours, expected, 0, 1e-5 * np.abs(expected).max()) else None


def _measure_box(own: Field, anchors: int, count: int, decode: Decode) -> RoundedDecoding:
    def reaching(bins: Array | int) -> Array:
        """The boxes whose right and bottom sides are in these bins, and the others in the first."""
        logits = np.zeros((anchors, 4, count))
        logits[:, :2, 0] = _FAR
        logits[np.arange(anchors), 2:, bins] = _FAR
        return decode(logits.reshape(anchors, -1))

    tried = np.arange(anchors) % count
    near, far, between = reaching(0), reaching(count - 1), reaching(tried)
    with np.errstate(all="ignore"):  # another coding gives NaN, and fails the check
        shares = ((between - near) / (far - near))[:, 2]
        return RoundedDecoding(
            own, near, far - near, np.bincount(tried, shares) / np.bincount(tried)
        )
