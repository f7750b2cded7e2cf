"""`onnxnms.soft_nms`: its arguments and results."""

import math

import numpy as np
import pytest

from onnxnms import OnnxNmsError, OnnxNmsWarning, soft_nms
from tests.graph.harness import crowd

BOXES = [[0, 0, 10, 5], [0, 0, 10, 10], [20, 20, 30, 30]]  # the first two overlap by a half


@pytest.mark.parametrize(
    ("options", "indices", "scores"),
    [
        ({}, [1, 2, 0], [0.9, 0.6, 0.8 * math.exp(-0.5)]),
        ({"method": "linear", "iou_threshold": 0.3}, [1, 2, 0], [0.9, 0.6, 0.4]),
        ({"method": "hard", "iou_threshold": 0.3}, [1, 2], [0.9, 0.6]),
        ({"max_detections": 1, "sigma": None}, [1], [0.9]),
    ],
)
def test_one_class(options, indices, scores):
    found = soft_nms(BOXES, [0.8, 0.9, 0.6], **options)
    assert [part.dtype for part in found] == [np.int64, np.int64, np.float32]
    assert (found[0].tolist(), found[1].tolist()) == (indices, [0] * len(indices))
    np.testing.assert_allclose(found[2], scores, rtol=1e-6)


def test_classes_decay_apart_and_the_arrays_stay():
    scores = np.float32([[0, 0.8], [0.9, 0], [0.3, 0.4]])
    indices, classes, decayed = soft_nms(np.array(BOXES), scores)
    assert (indices.tolist(), classes.tolist()) == ([1, 0, 2, 2], [0, 1, 1, 0])
    np.testing.assert_array_equal(decayed, scores[indices, classes])

    assert soft_nms(BOXES, scores, class_agnostic=True, multi_label=False)[2][1] < 0.5
    assert scores[0, 1] == np.float32(0.8)


@pytest.mark.parametrize(("angles", "kept"), [([0, 0], [0]), ([0, math.pi / 2], [0, 1])])
def test_angles_turn_the_boxes(angles, kept):
    bars = [[0, 0, 100, 4]] * 2
    assert soft_nms(bars, [0.9, 0.8], angles=angles, method="hard")[0].tolist() == kept


@pytest.mark.parametrize(
    ("boxes", "scores"),
    [([], []), (np.zeros((0, 4)), np.zeros((0, 80))), (BOXES, [0.1, math.nan, 1e300])],
)
def test_nothing_in_gives_nothing_out(boxes, scores):
    assert [part.shape for part in soft_nms(boxes, scores, multi_label=False)] == [(0,)] * 3


@pytest.mark.parametrize(
    ("boxes", "scores", "keywords", "message"),
    [
        (np.zeros((3, 5)), np.zeros(3), {}, r"boxes must be \[N, 4\].*not \[3, 5\]"),
        (BOXES, np.zeros((80, 3)), {}, r"need scores \[3\] or \[3, C\], not \[80, 3\]"),
        ([BOXES], np.zeros((1, 3)), {}, "one image at a time"),
        (BOXES, np.zeros(3), {"angles": [0]}, r"angles must be \[3\]"),
        ([[0, 0, 1, 1], [0, 0]], [1, 1], {}, "boxes must be an array of real numbers"),
        (BOXES, None, {}, "scores must be an array of real numbers"),
        (BOXES, np.zeros(3), {"static": True}, "static is not known"),
        (BOXES, np.zeros(3), {"classes": ["person"]}, "give an index"),
    ],
)
def test_bad_arguments_are_refused(boxes, scores, keywords, message):
    with pytest.raises(OnnxNmsError, match=message):
        soft_nms(boxes, scores, **keywords)


@pytest.mark.parametrize("option", ["box_voting", "iou_threshold"])
def test_an_option_that_changes_nothing_draws_a_warning(option):
    with pytest.warns(OnnxNmsWarning, match=f"{option} has no effect"):
        soft_nms(BOXES, [0.8, 0.9, 0.6], **{option: 0.5})


@pytest.mark.parametrize("options", [{}, {"class_agnostic": True}, {"classes": [2]}])
def test_labels_equal_a_table_with_one_score_in_each_row(options):
    boxes, table = crowd(1, anchors=100)
    labels, scores = table.argmax(axis=1), table.max(axis=1)
    wanted = soft_nms(boxes, np.eye(3)[labels] * scores[:, None], **options)
    assert len(wanted[0]) > 5
    np.testing.assert_equal(soft_nms(boxes, scores, labels=labels, **options), wanted)


def test_a_large_label_costs_nothing():
    assert soft_nms([[0, 0, 1, 1]], [0.9], labels=[2**40 + 1])[1].tolist() == [2**40 + 1]


@pytest.mark.parametrize("labels", [[0.5], [-1], [0, 1], ["cat"], [np.nan]])
def test_bad_labels_are_refused(labels):
    with pytest.raises(OnnxNmsError, match="labels"):
        soft_nms([[0, 0, 1, 1]], [0.9], labels=labels)
