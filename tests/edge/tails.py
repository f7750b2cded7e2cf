"""Tails for every kind of head and option, which together hold all the operators that we use."""

import functools

import onnx_ir as ir

from onnxnms.patching.tail import build_tail
from onnxnms.spec.layouts import Head
from onnxnms.spec.options import Options

GRID = {"strides": [8], "priors": [[[16, 16], [32, 32]]], "fit_to_input": True}


def head(*, axes="BNC", box=(), scores=(), side=128, **parts):
    """One tensor of 512 anchors, or any number of them if `side` is a symbol."""
    anchors = 512 if isinstance(side, int) else "anchors"
    sizes = {"B": 1 if isinstance(side, int) else "batch", "N": anchors, "C": 24}
    fields = {
        "box": {"channels": [0, 4], "coding": "centre_size", **dict(box)},
        "scores": {"channels": [16, 19], **dict(scores)},
        **{name: {"channels": channels} for name, channels in parts.items()},
    }
    layout = {name: {"tensors": ["raw"], **field} for name, field in fields.items()}
    return Head.checked(
        {
            "layout": {"axes": axes, "grid": GRID, **layout},
            "tensors": [{"name": "raw", "shape": [sizes[axis] for axis in axes]}],
            "image": {"name": "image", "shape": [sizes["B"], 3, side, side]},
        }
    )


@functools.cache
def tails(static):
    """The first is the plainest: Gaussian, on a YOLOv8 head."""
    dfl = {"coding": "distances", "channels": [0, 16], "dfl_bins": 4}
    heads = [
        head(axes="BCN"),
        head(box=dfl, scores={"activation": "sigmoid", "exponent": 0.5}, objectness=[19, 20]),
        head(box={"coding": "prior_offsets"}, scores={"activation": "softmax", "exponent": 2}),
        head(angles=[20, 21], keypoints=[21, 24]),
        *[head(box={"coding": "cell_offsets"}, side="side")] * (not static),
    ]
    options = [
        {"method": "hard"},
        {"method": "linear", "tunable": True, "box_voting": 0.8},
        {"multi_label": False, "classes": [1], "output_format": "ultralytics"},
    ]
    cases = [(each, {}) for each in heads] + [(head(), each) for each in options]
    graphs = (build_tail(on, Options(static=static, **chosen), 17) for on, chosen in cases)
    return [ir.to_proto(ir.Model(graph, ir_version=8)) for graph in graphs]
