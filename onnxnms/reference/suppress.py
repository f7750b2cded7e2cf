"""Soft-NMS as Bodla et al. (2017) wrote it: one pick at a time."""

from collections.abc import Sequence
from typing import NamedTuple, assert_never

import numpy as np

from onnxnms.reference.decode import Predictions
from onnxnms.reference.overlap import overlap
from onnxnms.spec.float16 import value_limit
from onnxnms.spec.options import TINY, Suppression
from onnxnms.spec.records import Array


class Candidates(NamedTuple):
    """n (anchor, class) pairs, by rising anchor and then class."""

    anchors: Array  # [n]
    classes: Array  # [n]
    scores: Array  # [n]
    boxes: Array  # [n, 4] with ordered corners, or [n, 5] with the angle last


class Picks(NamedTuple):
    """k picks, by falling score."""

    anchors: Array  # [k]
    classes: Array  # [k]
    scores: Array  # [k], decayed
    boxes: Array  # [k, 4], or [k, 5] with the angle last


def detect(
    predictions: Predictions, options: Suppression, class_names: Sequence[str] | None = None
) -> Picks:
    """Return one image's final detections."""
    options = options.with_indices(predictions.scores.shape[1], class_names)
    candidates = find_candidates(predictions, options)
    picks, scores = suppress(candidates, options)
    boxes = vote(candidates, picks, scores, options)
    return Picks(candidates.anchors[picks], candidates.classes[picks], scores, boxes)


def find_candidates(
    predictions: Predictions, options: Suppression, class_names: Sequence[str] | None = None
) -> Candidates:
    scores = predictions.scores
    options = options.with_indices(scores.shape[1], class_names)
    is_finite = scores < value_limit(options)  # false for NaN
    is_candidate = is_finite & (scores > score_floors(options, np.arange(scores.shape[1])))
    if not options.multi_label and is_candidate.size:
        # The best of all classes, wanted or not, so that no second class is promoted.
        best = np.where(is_finite, scores, 0).argmax(axis=1)
        is_candidate &= best[:, None] == np.arange(scores.shape[1])
    if options.classes is not None:
        is_candidate &= np.isin(np.arange(scores.shape[1]), options.classes)
    anchors, classes = np.nonzero(is_candidate)

    has_box_per_class = predictions.boxes.ndim == 3
    corners = predictions.boxes[(anchors, classes) if has_box_per_class else anchors]
    first, second = corners[:, :2], corners[:, 2:]
    angle = [] if predictions.angles is None else [predictions.angles[anchors, None]]
    boxes = np.concatenate([np.minimum(first, second), np.maximum(first, second), *angle], axis=1)
    kept = (np.abs(boxes) < value_limit(options)).all(axis=1)
    if options.min_size:
        kept[kept] = (boxes[kept, 2:4] - boxes[kept, :2] >= np.float32(options.min_size)).all(
            axis=1
        )
    anchors, classes = anchors[kept], classes[kept]
    return Candidates(anchors, classes, scores[anchors, classes], boxes[kept])


def suppress(candidates: Candidates, options: Suppression) -> tuple[Array, Array]:
    """Return the picks, as positions among the candidates, and their decayed scores."""
    scores, floors = candidates.scores.copy(), score_floors(options, candidates.classes)
    live = np.arange(len(scores))
    picks: list[int] = []
    while len(live) and len(picks) < options.max_detections:
        best = live[scores[live].argmax()]  # of equal scores, the first
        picks.append(best)
        live = live[live != best]
        rivals = live[_compete(candidates.classes[live], candidates.classes[best], options)]
        scores[rivals] *= decay(overlap(candidates.boxes[best], candidates.boxes[rivals]), options)
        live = live[scores[live] > floors[live]]
    return np.array(picks, np.int64), scores[picks]


def decay(overlaps: Array, options: Suppression) -> Array:
    """What a score is multiplied by, at each overlap with a pick."""
    match options.method:
        case "hard":
            return np.where(overlaps > options.iou_threshold, np.zeros_like(overlaps), 1)
        case "linear":
            return np.where(overlaps > options.iou_threshold, 1 - overlaps, 1)
        case "gaussian":
            with np.errstate(over="ignore"):  # a tiny sigma; the factor is then rightly 0
                return np.asarray(np.exp(-(overlaps**2) / max(options.sigma, TINY)))
    assert_never(options.method)


def vote(candidates: Candidates, picks: Array, scores: Array, options: Suppression) -> Array:
    """Return the picks' boxes, the undecayed ones moved to the mean of their voters."""
    boxes = candidates.boxes[picks]
    if options.box_voting is None:
        return boxes
    for row in np.flatnonzero(scores == candidates.scores[picks]):
        pick = picks[row]
        votes = overlap(candidates.boxes[pick], candidates.boxes) >= options.box_voting
        votes &= candidates.classes == candidates.classes[pick]
        if votes.any():  # a box with no area does not even overlap itself
            boxes[row] = np.average(candidates.boxes[votes], 0, weights=candidates.scores[votes])
    return boxes


def score_floors(options: Suppression, classes: Array) -> Array:
    """What a live score of each of these classes must exceed, as a graph holds it: in float32."""
    floors = np.full(np.shape(classes), options.score_threshold)
    for index, threshold in options.thresholds_by_index().items():
        floors[classes == index] = threshold
    return np.asarray(np.maximum(floors, TINY), np.float32)


def score_floor(options: Suppression) -> float:
    """The lowest floor of any class."""
    lowest = min([options.score_threshold, *(options.class_thresholds or {}).values()])
    return float(np.float32(max(lowest, TINY)))


def _compete(classes: Array, picked_class: Array, options: Suppression) -> Array:
    return np.asarray((classes == picked_class) | options.class_agnostic)
