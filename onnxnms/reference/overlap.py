"""How much two boxes overlap, from 0 to 1."""

import numpy as np

from onnxnms.spec.records import Array

PROB_IOU_EPSILON = 1e-7


def overlap(box: Array, others: Array) -> Array:
    """IoU of boxes [..., 4] with ordered corners, or ProbIoU if an angle follows. Broadcasts."""
    with np.errstate(all="ignore"):  # a box with no area divides by zero, and is masked below
        values = _prob_iou(box, others) if box.shape[-1] == 5 else _iou(box, others)
        return np.where((_area(box) > 0) & (_area(others) > 0) & (values > 0), values, 0)


def _area(box: Array) -> Array:
    return np.asarray((box[..., 2] - box[..., 0]) * (box[..., 3] - box[..., 1]))


def _iou(first: Array, second: Array) -> Array:
    low = np.maximum(first[..., :2], second[..., :2])
    high = np.minimum(first[..., 2:], second[..., 2:])
    shared = np.maximum(high - low, 0).prod(axis=-1)
    return np.asarray(shared / (_area(first) + _area(second) - shared))


def _prob_iou(first: Array, second: Array) -> Array:
    """One minus the Hellinger distance between the two boxes, each seen as a Gaussian."""
    # In float32, the determinants of thin boxes would lose all their digits.
    dtype, first, second = first.dtype, first.astype(np.float64), second.astype(np.float64)
    (centre1, covariance1), (centre2, covariance2) = _gaussian(first), _gaussian(second)
    xx, yy, xy = np.moveaxis((covariance1 + covariance2) / 2, -1, 0)
    dx, dy = np.moveaxis(centre1 - centre2, -1, 0)
    determinant = xx * yy - xy**2
    apart = (yy * dx**2 + xx * dy**2 - 2 * xy * dx * dy) / (8 * determinant)
    unlike = np.log(determinant / (_area(first) * _area(second) / 144)) / 2
    bhattacharyya = np.clip(apart + unlike, PROB_IOU_EPSILON, 100)
    return np.asarray(1 - np.sqrt(1 - np.exp(-bhattacharyya) + PROB_IOU_EPSILON), dtype)


def _gaussian(box: Array) -> tuple[Array, Array]:
    """The centre [..., 2] and the covariance's xx, yy and xy [..., 3]."""
    x1, y1, x2, y2, angle = np.moveaxis(box, -1, 0)
    along, across = (x2 - x1) ** 2 / 12, (y2 - y1) ** 2 / 12
    cos, sin = np.cos(angle), np.sin(angle)
    covariance = (
        along * cos**2 + across * sin**2,
        along * sin**2 + across * cos**2,
        (along - across) * cos * sin,
    )
    return np.stack([(x1 + x2) / 2, (y1 + y2) / 2], axis=-1), np.stack(covariance, axis=-1)
