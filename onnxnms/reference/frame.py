"""Finished masks, from their coefficients and the prototypes."""

import numpy as np

from onnxnms.spec.outputs import MASK_SIDE
from onnxnms.spec.records import Array


def mask_logits(
    coefficients: Array, prototypes: Array, box: Array, input_size: tuple[int, int]
) -> Array:
    """One detection's [M] and the maps [M, h, w] -> [S, S], sampled evenly across its box.

    The maps cover the whole input, in whose pixels the box is. Beyond it their edges go on.
    """
    logits = np.tensordot(coefficients.astype(np.float64), prototypes, axes=1)  # [h, w]
    shares = (np.arange(MASK_SIDE) + 0.5) / MASK_SIDE
    for axis, (start, stop) in enumerate((box[[1, 3]], box[[0, 2]])):
        cells = logits.shape[axis]
        centres = (np.arange(cells) + 0.5) * input_size[axis] / cells
        places = np.float64(start) + shares * (np.float64(stop) - start)
        logits = np.apply_along_axis(
            lambda line, x=places, xp=centres: np.interp(x, xp, line), axis, logits
        )
    return logits
