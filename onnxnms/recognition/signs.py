"""The signs that tell one family from its neighbours. A family's file lists those that it shows."""

from collections.abc import Callable

from onnxnms.onnx_utils.scopes import required_inputs
from onnxnms.recognition.findings import Finding, either
from onnxnms.recognition.reading import Reading
from onnxnms.spec.layouts import Field

# Each returns None where the host does not show it either way.
SIGNS: dict[str, Callable[[Reading], Finding | None]] = {}
_TASKS = {"mask_coefficients": "segment", "keypoints": "pose", "angles": "obb"}


def _sign(test: Callable[[Reading], Finding | None]) -> Callable[[Reading], Finding | None]:
    SIGNS[test.__name__] = test
    return test


@_sign
def task(reading: Reading) -> Finding | None:
    stated = reading.probe.metadata.task
    if stated not in ("detect", *_TASKS.values()):
        return None
    own = next((name for key, name in _TASKS.items() if key in reading.layout.fields), "detect")
    text = f"the metadata's task is {stated}"
    return either(stated == own, "task", text, text)


@_sign
def one_anchor_per_cell(reading: Reading) -> Finding | None:
    if reading.cells and set(reading.cells.levels.values()) != {1}:
        return Finding("against", "cells", f"the scores come from {reading.cells}")
    return None


@_sign
def rotation(reading: Reading) -> Finding | None:
    if {"Cos", "Sin"} <= reading.probe.operators and reading.layout.angles:
        origin = reading.origins(reading.layout.angles)[0]
        if origin != reading.origins(reading.layout.scores)[0]:
            return Finding("for", "rotation", "the boxes are turned by a sine and a cosine")
    return None


@_sign
def own_scores(reading: Reading) -> Finding | None:
    """The scores have a convolution to themselves, so its channels are all classes."""
    origin = reading.origins(reading.layout.scores)[0]
    for key, field in reading.layout.fields.items():
        if key != "scores" and origin.is_map and origin.number == reading.origins(field)[0].number:
            return Finding("against", "own_scores", f"one convolution gives both {key} and scores")
    return None


@_sign
def packed_objectness(reading: Reading) -> Finding | None:
    """One convolution gives all channels of an anchor."""
    objectness, (scores, *_) = _objectness(reading), reading.origins(reading.layout.scores)
    origin, width = reading.origins(objectness)[0], reading.head.tensor_width(objectness) or 1
    if not origin.is_map and not scores.is_map:
        return None
    packed = origin.number == scores.number and origin.source.shape[1] % width == 0
    text = "one convolution gives boxes, objectness and classes"
    return either(packed, "packed_objectness", text, "no " + text.removeprefix("one "))


@_sign
def own_objectness(reading: Reading) -> Finding | None:
    origin = reading.origins(_objectness(reading))[0]
    scores = reading.origins(reading.layout.scores)[0]
    if not origin.is_map and not scores.is_map:
        return None
    own = origin.is_map and origin.number != scores.number
    text = "the objectness has a convolution of its own"
    return either(own, "own_objectness", text, "the objectness has no convolution of its own")


@_sign
def constant_objectness(reading: Reading) -> Finding | None:
    objectness = _objectness(reading)
    values = reading.values(objectness)
    if values is None or reading.origins(objectness)[0].is_map:
        return None
    ones = bool((values == 1).all())
    return either(
        ones, "constant_objectness", "the objectness is always 1", "the objectness varies"
    )


@_sign
def untrained_class(reading: Reading) -> Finding | None:
    """YOLOv7's only class stays near where it started. YOLOv5 starts it at 1, and has names."""
    rows = reading.rows(reading.layout.scores)
    if rows.values.shape[1] != 6 or reading.probe.metadata.names or not reading.cells:
        return None
    last, objectness = rows.values[:, 5], rows.values[:, 4]
    flat = last.max() - last.min() < 0.1 and 0.3 < last.min() <= last.max() < 0.995
    # A trained objectness finds next to nothing in the probe's picture.
    if flat and objectness.mean() < 0.1 and set(reading.cells.levels.values()) != {1}:
        text = (
            f"the only class is about {last.mean():.2f} everywhere, so the objectness is the score"
        )
        return Finding("for", "untrained_class", text)
    return None


@_sign
def trained_classes(reading: Reading) -> Finding | None:
    untrained = untrained_class(reading)
    return untrained._replace(verdict="against") if untrained else None


@_sign
def scale_input(reading: Reading) -> Finding | None:
    """PaddleDetection divides the boxes by a second input, of two numbers for each image."""
    for value in required_inputs(reading.probe.model.graph):
        if value.shape is not None and len(value.shape) == 2 and value.shape[1] == 2:
            return Finding("for", "scale_input", f"the input {value.name!r} scales the boxes")
    return None


def _objectness(reading: Reading) -> Field:
    assert reading.layout.objectness is not None
    return reading.layout.objectness
