"""Our own matching, which `tune` searches and resamples with, against faster-coco-eval."""

import numpy as np
import pytest

from onnxnms.evaluation.labels import Labels
from onnxnms.evaluation.labels.dataset import Label
from onnxnms.evaluation.matching import match
from onnxnms.evaluation.objectives import OBJECTIVES
from onnxnms.evaluation.photos import Guesses
from onnxnms.evaluation.scoring import score
from onnxnms.spec.options import Options

pytest.importorskip("faster_coco_eval")
NAMES = ("a", "b", "c", "never labelled")


def crowded_photo(rng):
    """Boxes on a coarse grid, so that overlaps tie, with crowds and difficult objects."""

    def boxes(count):
        corners = rng.integers(0, 4, (count, 2))
        return np.hstack([corners, corners + rng.integers(5, 9, (count, 2))]).astype(np.float32)

    labels = [
        Label(rng.integers(3), box, rng.random() < 0.1, rng.random() < 0.1)
        for box in boxes(rng.integers(12))
    ]
    count = rng.choice([0, 10, 30, 450])
    scores = np.sort(rng.random(count))[::-1]
    return Labels.of(labels), Guesses(rng.integers(4, size=count), boxes(count), scores)


@pytest.mark.parametrize("seed", range(4))
def test_weighted_figures_equal_the_librarys_on_repeated_photos(seed):
    rng = np.random.default_rng(seed)
    photos = [crowded_photo(rng) for _ in range(12)]
    matches = match(*zip(*photos, strict=True), len(NAMES))
    weights = np.stack([np.ones(12, int), rng.multinomial(12, np.full(12, 1 / 12))])
    ap, recall = (OBJECTIVES[n].measure(matches, weights.astype(float)) for n in ("ap", "recall"))
    for row, repeats in enumerate(weights):
        drawn = [photos[index] for index in np.repeat(np.arange(12), repeats)]
        result = score(*zip(*drawn, strict=True), NAMES, Options())
        assert result.ap > 0.01
        assert (ap[row], recall[row]) == pytest.approx((result.ap, result.ar100), abs=1e-9)


def test_figures_of_a_case_worked_out_on_paper():
    near, far, nothing, crowd = ([x, 0, x + 10, 10] for x in (0, 20, 40, 60))
    labels = [Labels.of([Label(0, near), Label(0, far), Label(0, crowd, is_crowd=True)])]
    boxes = np.array([near, [61, 1, 63, 3], nothing, far], np.float32)
    guesses = [Guesses(np.zeros(4, int), boxes, np.array([0.9, 0.8, 0.7, 0.6]))]
    result = score(labels, guesses, NAMES, Options())
    assert result.voc_ap == pytest.approx((1 + 2 / 3) / 2)
    assert result.ap_by_class == {"a": pytest.approx((51 + 50 * 2 / 3) / 101)}
    matches = match(labels, guesses, len(NAMES))
    assert OBJECTIVES["f1"].of(matches) == pytest.approx(2 * 2 / (3 + 2))
    assert OBJECTIVES["count"].of(matches) == 1


def test_no_detection_at_all_scores_zero():
    labels = [Labels.of([Label(0, [0, 0, 5, 5])])]
    guesses = [Guesses(np.zeros(0, int), np.zeros((0, 4)), np.zeros(0))]
    result = score(labels, guesses, NAMES, Options())
    assert (result.ap, result.ar100, result.voc_ap) == (0, 0, 0)


def test_the_bootstrap_spreads_as_the_mean_of_its_photos_does():
    counts = np.random.default_rng(0).integers(6, size=200)
    labels = [Labels.of([Label(0, [0, 0, 5, 5])] * count) for count in counts]
    none = Guesses(np.zeros(0, int), np.zeros((0, 4)), np.zeros(0))
    samples = OBJECTIVES["count"].resampled(match(labels, [none] * 200, 1), seed=0)
    assert samples.mean() == pytest.approx(counts.mean(), abs=0.02)
    assert samples.std() == pytest.approx(counts.std() / 200**0.5, rel=0.1)
