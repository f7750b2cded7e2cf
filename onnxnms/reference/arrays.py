"""The arrays that a caller has, checked and turned into candidates."""

import numpy as np
from numpy.typing import ArrayLike

from onnxnms.errors import OnnxNmsError
from onnxnms.reference.decode import Predictions
from onnxnms.reference.suppress import Candidates, find_candidates, score_floors
from onnxnms.spec.options import Suppression
from onnxnms.spec.records import Array


def candidates_in(
    boxes: ArrayLike,
    scores: ArrayLike,
    labels: ArrayLike | None,
    angles: ArrayLike | None,
    options: Suppression,
) -> Candidates:
    predictions = _predictions(boxes, scores, angles)
    if labels is None:
        return find_candidates(predictions, options)
    count, classes = len(predictions.boxes), _numbers("labels", labels, np.float64)
    if classes.shape != (count,) or predictions.scores.shape[1] != 1:
        raise OnnxNmsError(f"with labels, give scores [{count}] and labels [{count}]: one a box")
    if not ((classes >= 0) & (classes < 2**53) & (classes == np.floor(classes))).all():
        raise OnnxNmsError("labels must be whole numbers from 0; give each box its class's index")
    # A table with a column for each class would grow with the largest label.
    found = find_candidates(
        predictions, options.replace(classes=None, class_thresholds=None, score_threshold=0)
    )
    found = found._replace(classes=classes[found.anchors].astype(np.int64))
    wanted = np.isin(found.classes, options.class_indices(None) or found.classes)
    wanted &= found.scores > score_floors(options, found.classes)
    return Candidates(*(part[wanted] for part in found))


def _predictions(boxes: ArrayLike, scores: ArrayLike, angles: ArrayLike | None) -> Predictions:
    corners, table = _numbers("boxes", boxes), _numbers("scores", scores)
    if corners.shape == (0,):  # an empty list
        corners = corners.reshape(0, 4)
    if corners.ndim != 2 or corners.shape[-1] != 4:
        raise OnnxNmsError(
            f"boxes must be [N, 4], not {list(corners.shape)}; give one image at a time"
        )
    count = len(corners)
    if table.ndim not in (1, 2) or len(table) != count:
        raise OnnxNmsError(
            f"boxes {list(corners.shape)} need scores [{count}] or [{count}, C], not "
            f"{list(table.shape)}; give a row for each box"
        )
    turns = None if angles is None else _numbers("angles", angles)
    if turns is not None and turns.shape != (count,):
        raise OnnxNmsError(f"angles must be [{count}], one for each box, not {list(turns.shape)}")
    return Predictions(corners, table if table.ndim == 2 else table[:, None], angles=turns)


def _numbers(name: str, values: ArrayLike, dtype: type = np.float32) -> Array:
    try:
        with np.errstate(over="ignore"):  # what float32 cannot hold is infinite, and so dropped
            return np.asarray(values).astype(dtype, casting="same_kind")
    except (TypeError, ValueError) as error:
        raise OnnxNmsError(f"{name} must be an array of real numbers: {error}") from None
