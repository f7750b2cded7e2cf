"""Measures of how badly a head's boxes suit some photos. Each gives errors that are 0 at best.

Each is set up from one head, and can then be applied to that head and to its rivals alike.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from onnxnms.recognition.photos import Photos, Shot
from onnxnms.recognition.reading import TracedCells
from onnxnms.reference.decode import layout_anchors
from onnxnms.spec.layouts import Head
from onnxnms.spec.records import Array

Measure = Callable[[Head], Array]

_MALFORMED = 10.0  # the error of a box without an area
_MOST_PAIRS = 100  # of one photo, so that no photo decides alone
_MOST_CUT = 4  # photos, each of which costs two more runs


def between_neighbours(head: Head, shots: Sequence[Shot]) -> Measure:
    """Confident anchors next to each other see one object, so their boxes should be the same.

    The error is the distance of the centres, in strides, plus that of the sizes' logarithms, and
    1 more if the boxes do not touch. An IoU would favour any decoding that makes boxes larger.
    """
    found = [_neighbours(head, shot) for shot in shots]

    def measure(rival: Head) -> Array:
        errors = [np.zeros(0)]
        for shot, (first, second, stride) in zip(shots, found, strict=True):
            centre, size = _centre_and_size(shot.boxes(rival, rival.layout.network_size(shot.size)))
            with np.errstate(all="ignore"):
                apart = abs(centre[first] - centre[second]) / stride
                unlike = abs(np.log(size[first]) - np.log(size[second]))
                is_clear = (2 * apart * stride > size[first] + size[second]).any(axis=1)
            errors.append((apart + unlike).mean(axis=1) + is_clear)
        return np.fmin(np.concatenate(errors), _MALFORMED)

    return measure


def _neighbours(head: Head, shot: Shot) -> tuple[Array, Array, Array]:
    """Pairs of a shot's anchors with one class and at most a stride apart, and that stride."""
    layout = head.layout
    every = layout_anchors(layout, layout.network_size(shot.size), np.float64)
    cell, stride, prior = (part[shot.anchors] for part in every)
    point = (cell + (layout.grid.offset if layout.grid else 0)) * stride
    if not layout.grid:  # in a table, priors lie about a quarter of their side apart
        stride = np.tile(np.sqrt(prior.prod(axis=1, keepdims=True)) / 4, 2)
    second, first = np.tril_indices(len(point), -1)  # the pairs of the best anchors come first
    coarser = np.maximum(stride[first], stride[second])
    is_near = abs(point[first] - point[second]) <= 1.01 * coarser
    is_alike = coarser <= 2.01 * np.minimum(stride[first], stride[second])
    chosen = (is_near & is_alike).all(axis=1) & (shot.classes[first] == shot.classes[second])
    chosen = np.flatnonzero(chosen)[:_MOST_PAIRS]
    return first[chosen], second[chosen], coarser[chosen]


def from_their_cells(shots: Sequence[Shot], cells: TracedCells) -> Measure:
    """For decoded boxes, on which neighbours agree however they are read.

    A confident anchor lies near its object's centre. The error is the distance, in strides.
    """

    def measure(rival: Head) -> Array:
        errors = [np.zeros(0)]
        for shot in shots:
            x, y, rows, columns = (part[shot.anchors] for part in cells)
            height, width = rival.layout.network_size(shot.size)
            centre, size = _centre_and_size(shot.boxes(rival, (height, width)))
            with np.errstate(all="ignore"):
                in_cells = centre * np.stack([columns / width, rows / height], axis=1)
                away = np.hypot(*(in_cells - np.stack([x, y], axis=1) - 0.5).T)
            errors.append(np.where((size > 1).all(axis=1), away, _MALFORMED))
        return np.fmin(np.concatenate(errors), _MALFORMED)

    return measure


def outside_the_picture(shots: Sequence[Shot]) -> Measure:
    """For decoded boxes whose cells are not known: the share of each that lies outside."""

    def measure(rival: Head) -> Array:
        errors = [np.zeros(0)]
        for shot in shots:
            boxes = shot.boxes(rival)
            size = _centre_and_size(boxes)[1]
            inside = _centre_and_size(boxes.clip(0, np.tile(shot.size[::-1], 2)))[1]
            with np.errstate(all="ignore"):
                outside = 1 - inside.prod(axis=1) / size.prod(axis=1)
            errors.append(np.where((size > 1).all(axis=1), outside, 1))
        return np.fmin(np.concatenate(errors), 1)

    return measure


def at_a_cut(head: Head, shots: Sequence[Shot], photos: Photos) -> Measure:
    """For priors that scale only the size: all boxes grow alike, so neighbours cannot tell.

    The picture is rolled until its edge cuts an object in two. The box of each half must then end
    at that edge. The error is the logarithm of how far it reaches, over how far it should.
    """
    halves = [half for shot in shots[:_MOST_CUT] for half in _halves(head, shot, photos)]

    def measure(rival: Head) -> Array:
        errors = []
        for shot, axis, edge in halves:
            centre, size = _centre_and_size(shot.boxes(rival))
            with np.errstate(all="ignore"):
                errors.append(abs(np.log(size[0, axis] / 2 / abs(centre[0, axis] - edge))))
        return np.fmin(errors, _MALFORMED)

    return measure


def _halves(head: Head, shot: Shot, photos: Photos) -> Iterator[tuple[Shot, int, int]]:
    """Each half of the best object that is found: its best anchor, the axis and the edge."""
    image = photos.image
    assert image is not None
    middle, whole = (part[0] for part in _centre_and_size(shot.boxes(head)))
    for axis, letter in enumerate("WH" if np.isfinite([middle, whole]).all() else ""):
        rolled = np.roll(shot.feeds[image.name], -round(middle[axis]), image.axes.index(letter))
        if (cut := photos.shoot(head, {**shot.feeds, image.name: rolled})) is None:
            continue
        centre, size = _centre_and_size(cut.boxes(head))
        across = 1 - axis
        is_half = (cut.classes == shot.classes[0]) & (size[:, axis] < 0.75 * whole[axis])
        is_half &= abs(centre[:, across] - middle[across]) < whole[across] / 4
        for edge in (0, shot.size[across]):
            is_there = abs(centre[:, axis] - edge) < min(0.75 * whole[axis], shot.size[across] / 3)
            for row in np.flatnonzero(is_half & is_there)[:1]:
                best = cut._replace(anchors=cut.anchors[[row]], classes=cut.classes[[row]])
                yield best, axis, edge


def _centre_and_size(boxes: Array) -> tuple[Array, Array]:
    with np.errstate(all="ignore"):
        return (boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]
