"""How a detector lays out its raw outputs, as plain data."""

from onnxnms.spec.layouts.head import Head, ImageInput, TensorSpec
from onnxnms.spec.layouts.layout import (
    Axes,
    BoxField,
    Field,
    Grid,
    KeypointField,
    Layout,
    ScoreField,
)
from onnxnms.spec.layouts.preprocessing import Preprocessing

__all__ = [
    "Axes",
    "BoxField",
    "Field",
    "Grid",
    "Head",
    "ImageInput",
    "KeypointField",
    "Layout",
    "Preprocessing",
    "ScoreField",
    "TensorSpec",
]
