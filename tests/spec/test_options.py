"""Options are checked once, and a refusal names the option."""

import math

import numpy as np
import pytest

from onnxnms import OnnxNmsError, OnnxNmsWarning
from onnxnms.spec.options import Options


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("sigma", 0),
        ("sigma", math.nan),
        ("iou_threshold", 1.01),
        ("score_threshold", -0.1),
        ("score_threshold", math.inf),
        ("max_detections", 0),
        ("max_detections", 2.5),
        ("max_detections", 10**7),
        ("method", "soft"),
        ("classes", []),
        ("box_voting", True),
        ("box_voting", 0.0),
        ("rounds", 0),
    ],
)
def test_a_bad_value_is_refused_by_name(name, value):
    with pytest.raises(OnnxNmsError, match=f"^{name}"):
        Options.from_keywords({name: value})


def test_a_misspelt_option_gets_a_suggestion():
    with pytest.raises(OnnxNmsError, match="did you mean max_detections"):
        Options.from_keywords({"max_detection": 5})


def test_numpy_values_are_taken():
    given = {"sigma": np.float32(0.25), "max_detections": np.int64(7), "classes": np.array([2, 0])}
    options = Options.from_keywords(given)
    assert (options.sigma, options.max_detections, options.class_indices(3)) == (0.25, 7, (0, 2))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"iou_threshold": 0.5}, "iou_threshold has no effect"),
        ({"method": "hard", "sigma": 0.5}, "sigma has no effect"),
        ({"rounds": 4}, "rounds has no effect"),
        ({"static": True, "max_candidates": 3839}, "TensorRT"),
    ],
)
def test_warnings(given, message):
    with pytest.warns(OnnxNmsWarning, match=message):
        Options.from_keywords(given)


def test_classes_by_name_or_index():
    options = Options(classes=["Cat ", 0, "1"])
    assert options.class_indices(4, ["ant", "bee", "cow", "cat"]) == (0, 1, 3)


@pytest.mark.parametrize(
    ("wanted", "remedy"), [("dog", "'ant', 'bee'"), (2, "0 to 1"), (-1, "0 to")]
)
def test_an_unknown_class_is_refused(wanted, remedy):
    with pytest.raises(OnnxNmsError, match=remedy):
        Options(classes=[wanted]).class_indices(2, ["ant", "bee"])
