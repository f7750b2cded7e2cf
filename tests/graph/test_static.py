"""The static form: what it is made of, and that `exact` can be trusted."""

import numpy as np
import pytest

from onnxnms import OnnxNmsError, reference
from onnxnms.spec.options import Options
from tests.graph.harness import METHODS, check_plain, crowd, plain_head, real_rows, tail_model


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    "options",
    [
        {"max_detections": 300},
        {"max_detections": 4},
        {"max_detections": 4, "box_voting": 0.5},
        {"max_detections": 6, "multi_label": False, "classes": [0, 2]},
    ],
    ids=str,
)
def test_exact_is_never_wrongly_one(method, options):
    """`check_plain` compares every image that claims to be exact."""
    rng, claims = np.random.default_rng(0), []
    for seed in range(150):
        fill, objects = rng.uniform(0.02, 0.3), rng.integers(1, 30)
        boxes, scores = crowd(seed, 60, objects=objects, fill=fill)
        if seed % 2:
            scores = np.ceil(scores * 4) / 4
        if seed % 5 == 0:
            scores[rng.random(scores.shape) < 0.03] = np.nan
            boxes[rng.random(boxes.shape) < 0.03] = np.inf
        caps = {"static": True, "max_candidates": 10, "rounds": 2}
        outputs, _ = check_plain([(boxes, scores)], method=method, **caps, **options)
        claims.append(outputs["exact"][0, 0])
    assert 5 < sum(claims) < 145


def test_with_too_few_places_the_rows_are_those_of_the_best_candidates():
    boxes, scores = crowd(0, 200)
    outputs, _ = check_plain([(boxes, scores)], static=True, max_candidates=32, rounds=32)
    best = np.where(scores >= np.sort(scores, axis=None)[-32], scores, 0)
    expected = reference.detect(reference.Predictions(boxes, best), Options())
    assert outputs["exact"].tolist() == [[0]]
    assert real_rows(outputs, "detection_indices").tolist() == expected.anchors.tolist()


def test_with_too_few_rounds_the_rows_are_some_of_the_right_ones():
    images = [crowd(0, 100, objects=3)]
    outputs, (expected,) = check_plain(images, static=True, rounds=1)
    rows = [real_rows(outputs, f"detection_{name}") for name in ("indices", "classes")]
    assert outputs["exact"].tolist() == [[0]]
    assert set() < set(zip(*rows, strict=True)) < set(zip(*expected[:2], strict=True))


@pytest.mark.parametrize(("anchors", "classes"), [(1, 1), (5, 2), (100, 3), (300, 80)])
def test_few_candidates_are_exact_whatever_lies_below_the_threshold(anchors, classes):
    boxes, scores = crowd(1, anchors, classes, fill=min(1, 20 / (anchors * classes)))
    outputs, _ = check_plain([(boxes, np.maximum(scores, 0.25))], static=True)
    assert outputs["exact"].tolist() == [[1]]


def test_open_sizes_are_refused():
    with pytest.raises(OnnxNmsError, match=r"needs fixed sizes, but boxes is \['batch'"):
        tail_model(plain_head(), Options(static=True))
