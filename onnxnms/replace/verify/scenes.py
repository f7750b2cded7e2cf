"""Synthetic input for a site: whole scenes for the site alone, and scores to plant in its host."""

from collections.abc import Iterator, Sequence

import numpy as np

from onnxnms.reference import score_floor, score_floors
from onnxnms.runtime.feeds import OPEN_SIZE
from onnxnms.spec.layouts import TensorSpec
from onnxnms.spec.manifest import SiteRecord
from onnxnms.spec.records import Array

# How many candidates each scene has. A crowded one passes the usual caps of 100 and 300.
_SCENES = {"crowded": 700, "sparse": 24, "tied": 90, "blank": 0}
_BOXES_PER_PILE = 6
_LEAST_MARGINAL = 1e-6  # stands in for the threshold 0
_MOST_CLASSES = 4096  # a scene's scores are dense


def planted_scores(site: SiteRecord) -> Iterator[tuple[str, Array]]:
    """Falling scores above the threshold, or one zero for a blank scene."""
    rng = np.random.default_rng(0)
    for scene, count in _SCENES.items():
        scores = _scores(site, scene, (count,), rng) if count else np.zeros(1, np.float32)
        yield scene, -np.sort(-scores)


def site_inputs(site: SiteRecord) -> Iterator[tuple[str, dict[str, Array]]]:
    """What enters a site, by name.

    Two more scenes come here: one of scores around each class's threshold, and one of no boxes.
    """
    rng = np.random.default_rng(0)
    batch = 1 if site.one_image else 2
    named = (site.options.classes or (), tuple(site.options.class_thresholds or ()))
    chosen = [int(label) for labels in named for label in (*labels[:2], *labels[-1:])]
    usual = np.array([*(label for label in chosen if label < _MOST_CLASSES), 0, 1, 2])
    class_count = usual.max() + 1 if site.has_class_axis else 1
    for scene, count in (_SCENES | {"blank": 50, "marginal": 48, "empty": 0}).items():
        pile = np.arange(count) // _BOXES_PER_PILE
        labels = rng.choice(usual, (batch, count))
        labels = np.where(rng.random((batch, count)) < 0.8, labels[:, pile], labels)
        shape = (batch, class_count, count)
        is_scored = rng.random(shape) < 0.1 if site.has_class_axis else np.ones(shape, bool)
        is_scored |= labels[:, None] == np.arange(class_count)[:, None]
        scores = _scores(site, scene, shape, rng)
        if scene == "marginal":
            classes = labels[:, None] if site.labels else np.arange(class_count)[:, None]
            floors = np.maximum(score_floors(site.options, classes), _LEAST_MARGINAL)
            scores = floors * rng.uniform(0.9, 1.1, shape)
        scores = scores * is_scored * (scene != "blank")
        inputs = {site.boxes: _boxes(site, batch, pile, rng), site.scores: scores}
        inputs |= {site.labels: labels} if site.labels else {}
        yield scene, {name: values.astype(np.float32) for name, values in inputs.items()}


def random_feeds(inputs: Sequence[TensorSpec]) -> dict[str, Array]:
    """For a host that takes boxes and scores. Numbers from 0 to 1 will do for both."""
    rng = np.random.default_rng(0)
    batches = {spec.shape[0] for spec in inputs if len(spec.shape) > 2}
    feeds = {}
    for spec in inputs:
        shape = [
            size if isinstance(size, int) else 1 if axis == 0 and size in batches else OPEN_SIZE
            for axis, size in enumerate(spec.shape)
        ]
        is_float = np.dtype(spec.dtype).kind == "f"
        values = rng.random(shape) if is_float else rng.integers(1, 3, shape)
        feeds[spec.name] = np.asarray(values, spec.dtype)
    return feeds


def _scores(
    site: SiteRecord, scene: str, shape: tuple[int, ...], rng: np.random.Generator
) -> Array:
    floor = score_floor(site.options)
    shares = rng.choice([0.9, 0.9, 0.5], shape) if scene == "tied" else rng.uniform(0.01, 1, shape)
    # Scores past 1 leave room for a decay above a high threshold.
    ceiling = max(1, 3 * site.options.score_threshold, 3 * floor)
    return (floor + (ceiling - floor) * shares).astype(np.float32)


def _boxes(site: SiteRecord, batch: int, pile: Array, rng: np.random.Generator) -> Array:
    shape = (batch, len(pile), 2)
    centre, size = rng.uniform(0, 640, shape)[:, pile], rng.uniform(20, 120, shape)[:, pile]
    spread = 10 ** rng.uniform(-2, -0.3, (batch, len(pile), 1))  # from nearly alike to touching
    centre = centre + size * spread * rng.normal(size=shape)
    size = size * np.exp(spread * rng.normal(size=shape))
    is_centred = site.box_coding == "centre_size"
    return np.concatenate(
        [centre, size] if is_centred else [centre - size / 2, centre + size / 2], -1
    )
