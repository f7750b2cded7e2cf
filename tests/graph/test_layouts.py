"""Every coding and order of axes: the graph's decoding against the reference's."""

import numpy as np
import pytest

from onnxnms.spec.layouts import Head, ImageInput, Layout, TensorSpec
from onnxnms.spec.options import Options
from tests.graph.harness import assert_matches_reference, tail_session

HEIGHT, WIDTH = 48, 72  # 72 is no multiple of 16, so that rounding matters
PRIORS = [[[10, 13], [16, 30]], [[30, 61], [80, 45]]]


def field(start, stop, **more):
    return {"channels": [start, stop], **more}


def grid(**more):
    return {"grid": {"strides": [8, 16], **more}}


LAYOUTS = {
    "centre and size, channels first, masks": {
        "axes": "BCN",
        "box": field(0, 4, coding="centre_size", units="fractions"),
        "scores": field(4, 7),
        "mask_coefficients": field(7, 11),
    },
    "yx corners, softmax with the background last": {
        "box": field(0, 4, coding="corners", units="fractions", order="yx"),
        "scores": field(4, 8, activation="softmax", background="last"),
        "keypoints": field(8, 12, coding="fractions", values_per_point=2),
    },
    "a box for each class, softmax, channels first": {
        "axes": "BCN",
        "box": field(4, 16, coding="corners", per_class=True),
        "scores": field(0, 4, activation="softmax", background="first"),
    },
    "cell offsets, objectness, square root": {
        "box": field(0, 4, coding="cell_offsets"),
        "objectness": field(4, 5),
        "scores": field(5, 8, exponent=0.5),
        "keypoints": field(8, 12, coding="cell_offsets", values_per_point=2),
        **grid(rounding="down"),
    },
    "distances, two anchors a cell, no batch axis": {
        "axes": "NC",
        "box": field(0, 4, coding="distances"),
        "scores": field(4, 5),
        **grid(anchors_per_cell=2),
    },
    "distance bins in maps, logits": {
        "axes": "BCHW",
        "box": field(0, 20, coding="distances", dfl_bins=5),
        "scores": field(20, 22, activation="sigmoid"),
        "keypoints": field(22, 28, coding="cell_offsets", scale=2, activation="sigmoid"),
        **grid(offset=0.5),
    },
    "prior offsets, channels last": {
        "axes": "BHWC",
        "box": field(0, 4, coding="prior_offsets", variances=[0.1, 0.2]),
        "scores": field(4, 7, background="first"),
        "keypoints": field(7, 9, coding="prior_offsets", values_per_point=2, scale=0.1),
        **grid(offset=0.5, priors=[PRIORS[0], [*PRIORS[1], [9, 9]]], fit_to_input=True),
    },
    **{
        f"anchors in {axes}": {
            "axes": axes,
            "box": field(0, 4, coding="yolo_anchors", activation="sigmoid"),
            "objectness": field(4, 5, activation="sigmoid"),
            "scores": field(5, 8, activation="sigmoid", exponent=0.75),
            **grid(priors=PRIORS, order="plane"),
        }
        for axes in ("BCHW", "BAHWC")
    },
    "rotated": {
        "axes": "BCN",
        "box": field(0, 4, coding="centre_size"),
        "scores": field(4, 6),
        "angles": field(6, 7),
    },
}


def random_head(name, *, batch, fixed, dtype="float32"):
    """A head with that layout, and random feeds for it."""
    described = LAYOUTS[name]
    fields = {key: value for key, value in described.items() if "channels" in value}
    levels = ["fine", "coarse"] if "grid" in described else ["all"]
    layout = Layout(**described | {key: f | {"tensors": levels} for key, f in fields.items()})
    width = max(f["channels"][1] for f in fields.values())
    maps = layout.grid.map_sizes(HEIGHT, WIDTH) if layout.grid else [(9, 10)]
    per_cell = layout.grid.anchor_counts if layout.grid else [1]

    rng, specs, feeds = np.random.default_rng(len(name)), [], {}
    for level, (rows, columns), anchors in zip(levels, maps, per_cell, strict=True):
        packed = anchors if layout.axes in ("BCHW", "BHWC") else 1
        sizes = {"B": batch, "A": anchors, "H": rows, "W": columns, "C": width * packed}
        sizes["N"] = anchors * rows * columns
        feeds[level] = rng.uniform(-0.5, 1.2, [sizes[axis] for axis in layout.axes]).astype(dtype)
        shape = [sizes[axis] if fixed or axis in "AC" else axis + level for axis in layout.axes]
        specs.append(TensorSpec(name=level, dtype=dtype, shape=shape))
    image = ImageInput(name="image", shape=(1, 3, HEIGHT, WIDTH) if fixed else (1, 3, "h", "w"))
    if layout.needs_input_size and not fixed:
        feeds["image"] = np.zeros((1, 3, HEIGHT, WIDTH), np.float32)
    return Head(layout=layout, tensors=specs, image=image), feeds


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize(
    ("batch", "fixed", "opset", "dtype", "options"),
    [
        (1, True, 11, "float32", Options(score_threshold=0.3)),
        (2, False, 18, "float32", Options(method="linear", score_threshold=0.3)),
        (1, False, 13, "float16", Options(method="hard", score_threshold=0.3)),
        (
            2,
            True,
            11,
            "float32",
            Options(method="hard", static=True, max_candidates=420, rounds=20),
        ),
    ],
    ids=["fixed", "open sizes", "float16", "static"],
)
def test_the_graph_decodes_as_the_reference_does(name, batch, fixed, opset, dtype, options):
    head, feeds = random_head(name, batch=batch, fixed=fixed, dtype=dtype)
    outputs = tail_session(head, options, opset)(feeds)
    results = assert_matches_reference(outputs, head, options, feeds, (HEIGHT, WIDTH))
    assert all(len(expected.scores) > 0 for expected in results)
    assert not options.static or outputs["exact"].all()


@pytest.mark.parametrize("name", LAYOUTS)
@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_raw_values_that_are_not_finite_disturb_no_other_anchor(name, poison):
    head, feeds = random_head(name, batch=1, fixed=True)
    for values in feeds.values():
        values[np.random.default_rng(0).random(values.shape) < 0.02] = poison
    options = Options(score_threshold=0.3)
    assert_matches_reference(tail_session(head, options, 11)(feeds), head, options, feeds)


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_blank_image_gives_only_padding(name):
    head, feeds = random_head(name, batch=1, fixed=True)
    options = Options(score_threshold=2, output_format="ultralytics")
    outputs = tail_session(head, options, 11)(feeds)
    assert_matches_reference(outputs, head, options, feeds)
    assert not outputs["detections"].any()
