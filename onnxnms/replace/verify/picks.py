"""One run of a site against the reference."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from onnxnms.reference import Candidates, Predictions, find_candidates, score_floor, score_floors
from onnxnms.spec.manifest import SiteRecord
from onnxnms.spec.records import Array
from onnxnms.verification.replay import replay
from onnxnms.verification.report import Tally


class Picked(NamedTuple):
    """One image's picks."""

    tally: Tally
    decayed: Array
    undecayed: Array


def value_names(site: SiteRecord) -> list[str]:
    """What `check_picks` needs."""
    names = [site.boxes, site.scores, site.labels, site.picks, site.decayed, *(site.uncapped or ())]
    return [name for name in names if name]


def check_picks(site: SiteRecord, values: Mapping[str, Array]) -> Iterator[Picked]:
    scores = values[site.scores]
    if scores.ndim != 3:  # an mmcv node's
        scores = scores.reshape(1, 1, -1)
    batch, _, count = scores.shape
    sizes = {site.boxes: 4 * batch * count} | ({site.labels: batch * count} if site.labels else {})
    for name in (name for name, size in sizes.items() if values[name].size != size):
        yield _failed(f"{name!r} does not fit scores of shape {list(scores.shape)}")
        return
    boxes = as_corners(values[site.boxes].reshape(batch, count, 4), site)
    labels = values[site.labels].reshape(batch, count) if site.labels else None
    picks, decayed = values[site.picks].astype(np.int64), values[site.decayed]
    every_pick, every_score = (values[name] for name in site.uncapped or (site.picks, site.decayed))
    every_pick = every_pick.astype(np.int64)

    if problem := _fault_of_form(site, scores.shape, (every_pick, every_score), (picks, decayed)):
        yield _failed(problem)
        return
    for image in range(batch):
        own_labels = None if labels is None else labels[image]
        candidates = _candidates(site, boxes[image], scores[image], own_labels)
        is_own = every_pick[:, 0] == image
        tally = _replayed(site, candidates, every_pick[is_own], every_score[is_own])
        is_own = picks[:, 0] == image
        yield Picked(tally, decayed[is_own], scores[tuple(picks[is_own].T)])


def _failed(problem: str) -> Picked:
    return Picked(Tally(images=1, problems=(problem,)), np.zeros(0), np.zeros(0))


def as_corners(boxes: Array, site: SiteRecord) -> Array:
    if site.box_coding == "centre_size":
        centre, half = boxes[..., :2], boxes[..., 2:] / 2
        return np.concatenate([centre - half, centre + half], axis=-1)
    return boxes + np.array([0, 0, 1, 1], np.float32) if site.box_coding == "inclusive" else boxes


def _candidates(site: SiteRecord, boxes: Array, scores: Array, labels: Array | None) -> Candidates:
    """boxes [N, 4], scores [C, N] and labels [N]."""
    is_background = np.arange(len(scores)) == site.background
    predictions = Predictions(boxes, np.where(is_background, 0, scores.T))
    # The options that name classes wait until the labels are known.
    options = site.options
    lowest = {"classes": None, "class_thresholds": None, "score_threshold": score_floor(options)}
    candidates = find_candidates(predictions, options.replace(**lowest))
    if labels is not None:
        candidates = candidates._replace(classes=labels[candidates.anchors].astype(np.int64))
    is_wanted = candidates.scores > score_floors(options, candidates.classes)
    if options.classes:
        is_wanted &= np.isin(candidates.classes, options.classes)
    return Candidates(*(part[is_wanted] for part in candidates))


def _replayed(site: SiteRecord, candidates: Candidates, picks: Array, scores: Array) -> Tally:
    classes = candidates.classes * site.has_class_axis  # as the node numbers them
    pairs = zip(classes.tolist(), candidates.anchors.tolist(), strict=True)
    position_of = {pair: position for position, pair in enumerate(pairs)}
    positions = [position_of.get((label, box), -1) for _, label, box in picks.tolist()]
    if -1 in positions:
        row = positions.index(-1)
        problem = f"row {row} (box {picks[row, 2]}, class {picks[row, 1]}) is no candidate"
        return Tally(images=1, compared=len(picks), problems=(problem,))
    return replay(candidates, np.array(positions, np.int64), scores, site.options)


def _fault_of_form(
    site: SiteRecord, shape: tuple[int, ...], every: tuple[Array, Array], kept: tuple[Array, Array]
) -> str | None:
    for picks, scores in (every, kept):
        if picks.shape != (len(scores), 3) or ((picks < 0) | (picks >= shape)).any():
            return f"the picks do not index scores of shape {list(shape)}"
    if site.max_per_class is None:
        return None
    counts = np.zeros(shape[:2], int)
    rows = []
    for row, (image, label, _) in enumerate(every[0]):
        counts[image, label] += 1
        rows += [row] if counts[image, label] <= site.max_per_class else []
    is_right = all(np.array_equal(a[rows], b) for a, b in zip(every, kept, strict=True))
    return None if is_right else f"the picks are not the first {site.max_per_class} of each class"
