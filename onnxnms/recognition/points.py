"""Telling points from classes where one convolution gives both, as in YOLOv5-face.

Classes are trained only on objects, so even in an empty picture an anchor's class probabilities sum
to about 1. A point is an offset near 0, whose sigmoid would add about a half for each value.
"""

import numpy as np

from onnxnms.spec.records import Array

_FEWEST_VALUES = 8  # of four points
_SAMPLE_SIZE = 2000


def leading_point_values(values: Array, *, is_logits: bool) -> int:
    """How many of these channels [anchors, channels] are points, with classes after them."""
    if values.shape[1] <= _FEWEST_VALUES:
        return 0
    sample = values[:: len(values) // _SAMPLE_SIZE + 1].astype(np.float64)
    shares = 0.5 + np.tanh(sample / 2) / 2 if is_logits else sample
    usual = np.median(shares, axis=0)
    misses = {
        count: abs(float(np.median(shares[:, count:].sum(axis=1))) - 1)
        for count in range(_FEWEST_VALUES, len(usual), 2)
        if usual[:count].min() > 0.05 and usual[:count].mean() > 0.35
    }
    best = min(misses, key=misses.__getitem__, default=0)
    return best if best and misses[best] < 0.4 else 0
