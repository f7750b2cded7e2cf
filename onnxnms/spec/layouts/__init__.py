"""How a detector lays out its raw outputs, as plain data."""

from onnxnms.spec.layouts.anchors import Grid, PriorTable
from onnxnms.spec.layouts.fields import (
    AngleField,
    Axes,
    BoxField,
    Field,
    KeypointField,
    LabelField,
    ScoreField,
)
from onnxnms.spec.layouts.head import Head, ImageInput, TensorSpec
from onnxnms.spec.layouts.layout import Layout, OwnResize
from onnxnms.spec.layouts.preprocessing import Preprocessing

__all__ = [
    "AngleField",
    "Axes",
    "BoxField",
    "Field",
    "Grid",
    "Head",
    "ImageInput",
    "KeypointField",
    "LabelField",
    "Layout",
    "OwnResize",
    "Preprocessing",
    "PriorTable",
    "ScoreField",
    "TensorSpec",
]
