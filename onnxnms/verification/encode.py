"""From the boxes and scores that a scene wants to the raw values that give them.

Nothing rests on this being exact: what is expected of a graph is decoded from the raw values.
"""

import numpy as np

from onnxnms.reference.decode import Anchors
from onnxnms.spec.layouts import AngleField, BoxField, Field, Layout
from onnxnms.spec.records import Array

_LOGIT_OF_ZERO = -120  # its exponential is 0 in float32


def highest_score(layout: Layout) -> float:
    return np.inf if (layout.objectness or layout.scores).activation == "none" else 1


def encode_scores(layout: Layout, scores: Array, objectness: Array) -> dict[Field, Array]:
    """Encode scores [n, C]. `objectness` [n, 1] says where between score and 1 that should lie."""
    field = layout.scores
    encoded: dict[Field, Array] = {}
    if layout.labels:  # only the best score is left
        encoded[layout.labels] = scores.argmax(axis=1, keepdims=True).astype(float)
        scores = scores.max(axis=1, keepdims=True)
    products = scores ** (1 / field.exponent)
    if layout.objectness:
        best = products.max(axis=1, keepdims=True)
        objectness = best + np.maximum(1 - best, 0) * objectness
        products = products / np.where(objectness > 0, objectness, 1)
        encoded[layout.objectness] = before_activation(layout.objectness, objectness)
    rest = np.maximum(1 - products.sum(axis=1, keepdims=True), 0)
    if field.background != "none":
        products = np.hstack([rest, products] if field.background == "first" else [products, rest])
    elif field.activation == "softmax":
        products = products + rest / products.shape[1]
    return encoded | {field: before_activation(field, products)}


def encode_boxes(
    field: BoxField, centre: Array, size: Array, anchors: Anchors, offset: float, extent: Array
) -> Array:
    """Encode centres and sizes [n, boxes, 2] as [n, channels], as nearly as the coding allows."""
    cell, stride, prior = (part[:, None] for part in anchors)
    shift, variances = centre - (cell + offset) * stride, field.variances
    with np.errstate(divide="ignore"):  # the logarithm of an empty box's size
        match field.coding:
            case "corners":
                halves = centre - size / 2, centre + size / 2
            case "centre_size":
                halves = centre, size
            case "pixel_offsets":
                halves = shift, size
            case "darknet":
                halves = shift / stride, np.log(np.abs(size) / prior)
            case "distances" | "rotated_distances":
                unit = 1 if field.units == "pixels" else stride
                halves = (size / 2 - shift) / unit, (size / 2 + shift) / unit
            case "cell_offsets":
                halves = shift / stride, np.log(np.abs(size) / stride)
            case "prior_offsets":
                halves = shift / prior / variances[0], np.log(np.abs(size) / prior) / variances[1]
            case "yolo_anchors":
                halves = (shift / stride + 0.5) / 2, np.sqrt(np.abs(size) / prior) / 2
    values = np.concatenate(halves, axis=-1)
    if field.units == "fractions":
        values = values / np.tile(extent, 2)
    if field.order == "yx":
        values = values[..., [1, 0, 3, 2]]
    if field.dfl_bins:  # a bell around the wanted distance
        distances = values.clip(0, field.dfl_bins - 1)[..., None]
        values = 1 - (np.arange(field.dfl_bins) - distances) ** 2
    if field.activation == "sigmoid":
        activated = slice(2 if field.coding == "darknet" else None)
        values[..., activated] = before_activation(field, values[..., activated].clip(0.01, 0.99))
    return values.reshape(len(values), -1)


def box_fields(layout: Layout, values: Array) -> dict[Field, Array]:
    """Share encoded boxes [n, channels] among the fields that hold them."""
    if layout.sizes:
        return {layout.box: values[:, :2], layout.sizes: values[:, 2:]}
    return {layout.box: values}


def before_activation(field: Field, values: Array) -> Array:
    if isinstance(field, AngleField):
        values = values / field.scale - field.offset
    if field.activation in ("none", "clip"):
        return values
    with np.errstate(divide="ignore"):
        values = values.clip(0, 1)
        odds = values / (1 - values) if field.activation == "sigmoid" else values
        return np.asarray(np.log(odds).clip(_LOGIT_OF_ZERO, 20))
