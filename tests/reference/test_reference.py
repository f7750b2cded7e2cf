"""The reference against values worked out by hand."""

import math

import numpy as np
import pytest

from onnxnms import reference
from onnxnms.spec.options import Suppression

HALVES = np.float32([[0, 0, 10, 10], [0, 0, 10, 5]])  # IoU 0.5


def detect(boxes, scores, **options):
    predictions = reference.Predictions(np.float32(boxes), np.float32(scores))
    return reference.detect(predictions, Suppression(**options))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"method": "gaussian", "sigma": 0.5}, [0.9, 0.8 * math.exp(-0.5)]),
        ({"method": "linear", "iou_threshold": 0.4}, [0.9, 0.4]),
        ({"method": "linear", "iou_threshold": 0.5}, [0.9, 0.8]),
        ({"method": "hard", "iou_threshold": 0.4, "score_threshold": 0}, [0.9]),
        ({"method": "gaussian", "score_threshold": 0.5}, [0.9]),
        ({"method": "gaussian", "score_threshold": 0.9}, []),
    ],
)
def test_decay(options, expected):
    assert detect(HALVES, [[0.9], [0.8]], **options).scores.tolist() == pytest.approx(expected)


def test_the_limit_keeps_the_best_of_all_classes():
    boxes = [[20 * n, 0, 20 * n + 10, 10] for n in range(5)]
    scores = np.arange(15).reshape(5, 3) / 20 + 0.3
    found = detect(boxes, scores, max_detections=4)
    assert (found.anchors.tolist(), found.classes.tolist()) == ([4, 4, 4, 3], [2, 1, 0, 2])


def test_an_anchor_whose_best_class_is_not_wanted_has_no_candidate():
    assert not len(detect(HALVES[:1], [[0.9, 0.8]], multi_label=False, classes=[1]).scores)


def test_voting_moves_only_undecayed_boxes():
    found = detect(HALVES, [[0.9], [0.6]], box_voting=0.5)
    np.testing.assert_allclose(found.boxes, [[0, 0, 10, (0.9 * 10 + 0.6 * 5) / 1.5], HALVES[1]])


def test_another_class_does_not_vote():
    found = detect(HALVES, [[0.9, 0], [0, 0.6]], box_voting=0.5, class_agnostic=True)
    np.testing.assert_array_equal(found.boxes, HALVES)


@pytest.mark.parametrize(
    ("other", "distance"),
    [
        ([0, 0, 12, 6, 0], 1e-7),
        ([3, -3, 9, 9, math.pi / 2], 1e-7),  # the same rectangle, described turned
        ([6, 0, 18, 6, 0], 6**2 / (8 * 12)),  # moved by 6 along a variance of 12
        ([0, 0, 12, 6, math.pi / 2], math.log(7.5**2 / (12 * 3)) / 2),
    ],
)
def test_prob_iou(other, distance):
    found = reference.overlap(np.array([0, 0, 12, 6, 0.0]), np.array(other, float))
    assert found == pytest.approx(1 - math.sqrt(1 - math.exp(-distance) + 1e-7))
