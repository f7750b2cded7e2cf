"""The manual's lists of operators are those of the graphs."""

import functools

import pytest

from onnxnms.patching.tail import build_tail
from onnxnms.spec.layouts import Head
from onnxnms.spec.options import Options
from tests.edge import docs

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


def operators(head, **options):
    return {node.op_type for node in build_tail(head, Options(**options), 17).all_nodes()}


@functools.cache
def plain_operators(static):
    return operators(head(axes="BCN"), static=static)


def further_operators(static):
    dfl = {"coding": "distances", "channels": [0, 16], "dfl_bins": 4}
    heads = [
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
    found = [operators(each, static=static) for each in heads]
    found += [operators(head(), static=static, **each) for each in options]
    return set().union(*found) - plain_operators(static)


@pytest.mark.parametrize("form", ["Default", "Static"])
def test_the_manual_lists_the_operators(form):
    listed = docs.table("edge.md", "Operators")[form].values()
    used = plain_operators(form == "Static"), further_operators(form == "Static")
    assert list(listed) == [", ".join(sorted(names)) for names in used]
