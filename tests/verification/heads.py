"""Heads and options drawn at random from everything that is legal."""

import random
from typing import get_args

from onnxnms.spec.layouts import Grid, Head
from onnxnms.spec.layouts.fields import BoxCoding
from onnxnms.spec.options import Options

CODINGS = get_args(BoxCoding)
AXES = ("BNC", "BCN", "NC", "BCHW", "BHWC", "BAHWC")
SIZE = (96, 160)


def random_case(seed, coding=None, static=None):
    rng = random.Random(seed)
    static = rng.random() < 0.3 if static is None else static
    head = _head(rng, coding or rng.choice(CODINGS), static)
    return head, _options(rng, head, static)


def _head(rng, coding, is_fixed):
    axes, classes = rng.choice(AXES), rng.choice([1, 1, 2, 3, 20])
    grid = _grid(rng, coding, axes)
    box, scores = _box(rng, coding), _scores(rng)
    fields = {
        "box": (box, 4 * box.get("dfl_bins", 1) * (classes if box["per_class"] else 1)),
        "scores": (scores, classes + (scores["background"] != "none")),
    }
    for key, width in {"objectness": 1, "mask_coefficients": 3, "angles": 1}.items():
        if rng.random() < 0.3:
            fields[key] = ({"activation": rng.choice(["none", "sigmoid"])}, width)
    if coding == "rotated_distances":
        coded = {"activation": "sigmoid", "offset": -0.25, "scale": 3.14}
        fields["angles"] = (rng.choice([{}, coded]), 1)
    if rng.random() < 0.3:
        points = _keypoints(rng, grid)
        fields["keypoints"] = (points, 2 * points["values_per_point"])

    batch = 1 if axes == "NC" else rng.choice([1, 1, 2] + ["batch"] * (not is_fixed))
    is_open = not is_fixed and rng.random() < 0.3
    dtype = rng.choice(["float32", "float32", "float16"])
    has_levels, is_packed = "H" in axes or rng.random() < 0.5, rng.random() < 0.5
    layout, tensors, start = {"axes": axes, "grid": grid}, {}, 0
    for key, (field, width) in fields.items():
        total = sum(each for _, each in fields.values()) if is_packed else width
        shapes = _shapes(axes, grid, batch, total, has_levels, is_open)
        names = [f"{'output' if is_packed else key}{level}" for level in range(len(shapes))]
        tensors |= dict(zip(names, shapes, strict=True))
        channels = (start, start + width) if is_packed else None
        layout[key], start = field | {"tensors": names, "channels": channels}, start + width
    return Head(
        layout=layout,
        tensors=[{"name": name, "dtype": dtype, "shape": shape} for name, shape in tensors.items()],
        image={"name": "images", "shape": (batch, 3, *(("h", "w") if is_open else SIZE))},
    )


def _grid(rng, coding, axes):
    strides = rng.choice([(8,), (8, 16, 32), (16, 64)])
    grid = {"strides": strides, "offset": rng.choice([0, 0.5])}
    grid["rounding"] = rng.choice(["up", "down"])
    grid["order"] = {"BCHW": "plane", "BAHWC": "plane", "BHWC": "cell"}.get(
        axes, rng.choice(["cell", "plane"])
    )
    if coding in ("prior_offsets", "yolo_anchors", "darknet"):
        priors = [[(1.3 * stride, 2 * stride), (3 * stride, stride)] for stride in strides]
        return Grid(**grid, priors=priors, fit_to_input=rng.random() < 0.3)
    return Grid(**grid, anchors_per_cell=rng.choice([1, 1, 2]))


def _box(rng, coding):
    box = {"coding": coding, "order": rng.choice(["xy", "yx"]), "per_class": rng.random() < 0.15}
    if coding in ("corners", "centre_size") and rng.random() < 0.5:
        box |= {"units": "fractions", "activation": rng.choice(["none", "sigmoid"])}
    if coding == "distances":
        box |= rng.choice([{}, {"units": "pixels"}, {"dfl_bins": 8}, {"dfl_bins": 17}])
    if coding == "prior_offsets":
        box["variances"] = (0.1, 0.2)
    if coding in ("yolo_anchors", "darknet"):
        box["activation"] = rng.choice(["none", "sigmoid"])
    if coding == "darknet":
        box["scale_x_y"] = 1.2
    if coding == "rotated_distances":
        box |= {"per_class": False, "dfl_bins": rng.choice([8, 16])}
    return box


def _scores(rng):
    activation = rng.choice(["none", "none", "sigmoid", "softmax"])
    return {
        "activation": activation,
        "background": rng.choice(
            ["first", "last"] + ["none"] * (1 if activation == "softmax" else 6)
        ),
        "exponent": rng.choice([1, 1, 1, 0.5, 0.3, 2]),
    }


def _keypoints(rng, grid):
    codings = ["pixels", "fractions", "cell_offsets"] + ["prior_offsets"] * bool(grid.priors)
    return {
        "coding": rng.choice(codings),
        "values_per_point": rng.choice([2, 3]),
        "activation": rng.choice(["none", "sigmoid"]),
        "scale": rng.choice([1, 2, 0.1]),
    }


def _shapes(axes, grid, batch, width, has_levels, is_open):
    maps, anchors = grid.map_sizes(*SIZE), grid.level_sizes(*SIZE)
    shapes = []
    for level, count in enumerate(anchors if has_levels else [sum(anchors)]):
        per_cell = grid.anchor_counts[level]
        sizes = {"B": batch, "A": per_cell, "C": width * (per_cell if len(axes) == 4 else 1)}
        for axis, size in zip("NHW", (count, *maps[level]), strict=True):
            sizes[axis] = None if is_open else size
        shapes.append([sizes[axis] for axis in axes])
    return shapes


def _options(rng, head, static):
    options = {
        "method": rng.choice(["hard", "linear", "gaussian"]),
        "sigma": rng.choice([0.5, 0.5, 0.1, 1e-6, 3, 1e6]),
        "iou_threshold": rng.choice([0.5, 0.5, 0.3, 0.9, 0, 1]),
        "score_threshold": rng.choice([0.25, 0.25, 0.001, 0, 0.99]),
        "max_detections": rng.choice([300, 100, 20, 1, 10_000]),
        "multi_label": rng.random() < 0.7,
        "class_agnostic": rng.random() < 0.3,
        "tunable": rng.random() < 0.2,
        "output_format": rng.choice(["standard", "standard", "ultralytics"]),
    }
    if rng.random() < 0.25:
        options["classes"] = rng.choices(range(head.class_count), k=rng.choice([1, 3]))
    if rng.random() < 0.3 and not head.layout.angles:
        options["box_voting"] = rng.choice([0.8, 0.5, 0.01, 1])
    if static:
        options["max_candidates"] = rng.choice([256, 256, 64, 700, 1])
        options["rounds"] = rng.choice([8, 8, 1, 3, 30])
    return Options(**options, static=static)
