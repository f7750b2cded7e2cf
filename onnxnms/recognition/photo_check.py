"""Whether photos bear a layout out, or favour one of its rivals."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from onnxnms.recognition import agreement, rivals
from onnxnms.recognition.agreement import Measure
from onnxnms.recognition.photos import Photos, Shot
from onnxnms.recognition.reading import Reading, TracedCells
from onnxnms.recognition.rivals import Rival

# An error is clearly smaller than another if it is below this share of it, less the margin.
_SHARE, _MARGIN = 0.8, 0.02


class PhotoTrial(NamedTuple):
    """A head against some rivals, by one measure."""

    subject: str  # of the measure, for a message
    measure: Measure
    fewest: int  # errors, for their median to count
    margin: float
    rivals: list[Rival]
    # A rival whose own error is above this needs four times as many errors to count.
    loose: float = np.inf


class PhotoVerdict(NamedTuple):
    photos: int  # that had enough to compare
    objection: str | None = None
    confirms_priors: bool = False  # halving and doubling them are both clearly worse

    def __str__(self) -> str:
        if not self.photos:
            return "the photos show too few objects to check the layout"
        count = f"{self.photos} photo{'s' * (self.photos != 1)}"
        return f"on {count}, {self.objection or 'no rival decoding fits clearly better'}"


def check_on_photos(reading: Reading, photos: Photos) -> PhotoVerdict:
    count, head, confirms = 0, reading.head, False
    for trial in trials(reading, photos):
        if (own := _error(trial, Rival("", head))) is None:
            continue
        count = len(photos.shots(reading))
        errors = {rival.name: _error(trial, rival) or 0 for rival in trial.rivals}
        best = min(errors, key=errors.__getitem__)
        is_shaky = errors[best] > trial.loose and len(trial.measure(head)) < 4 * trial.fewest
        if _is_clearly_less(errors[best], own, trial) and not is_shaky:
            seen = f"{trial.subject} by {own:.2f}, but by only {errors[best]:.2f} with {best}"
            return PhotoVerdict(count, seen)
        if scaled := [errors[r.name] for r in rivals.scaled_priors(head) if r.name in errors]:
            confirms = all(_is_clearly_less(own, scaled[end], trial) for end in (0, -1))
    return PhotoVerdict(count, None, confirms)


def best_on_photos(readings: Sequence[Reading], photos: Photos) -> Reading | None:
    """The one of some readings that fits clearly better than each of the others, if any does."""
    first = [next(trials(reading, photos)) for reading in readings]
    if len({trial.subject for trial in first}) > 1:
        return None  # they have no measure in common
    errors = [_error(t, Rival("", r.head)) for t, r in zip(first, readings, strict=True)]
    known = sorted(error for error in errors if error is not None)
    if len(known) == len(errors) and _is_clearly_less(known[0], known[1], first[0]):
        return readings[errors.index(known[0])]
    return None


def trials(reading: Reading, photos: Photos) -> Iterator[PhotoTrial]:
    head, shots = reading.head, photos.shots(reading)
    codings, scaled = list(rivals.other_codings(head)), list(rivals.scaled_priors(head))
    if head.layout.box.is_decoded:
        cells = _cells_on_photos(reading, shots)
        if cells:
            away = agreement.from_their_cells(shots, cells)
            yield PhotoTrial("boxes lie off their cells", away, 3, 0.5, codings)
        else:
            outside = agreement.outside_the_picture(shots)
            yield PhotoTrial("boxes lie outside the picture", outside, 3, 0.15, codings)
        return
    moves_centres = head.layout.box.coding == "prior_offsets"
    others = [*codings, *rivals.reordered_priors(head), *scaled * moves_centres]
    neighbours = agreement.between_neighbours(head, shots)
    # In a crowd of tiny faces, a few neighbours may well see different ones.
    yield PhotoTrial(
        "the boxes of neighbouring anchors differ", neighbours, 5, _MARGIN, others, 0.4
    )
    if scaled and not moves_centres:
        cut = agreement.at_a_cut(head, shots, photos)
        yield PhotoTrial("the boxes of objects cut by the edge miss it", cut, 2, 0.15, scaled)


def _cells_on_photos(reading: Reading, shots: Sequence[Shot]) -> TracedCells | None:
    """The cells that the probe traced, if the photos were run at its size."""
    layout, probe = reading.layout, reading.probe
    is_same = all(layout.network_size(shot.size) == probe.size for shot in shots)
    return reading.cells if is_same and bool(layout.own_resize) == bool(probe.own_resize) else None


def _error(trial: PhotoTrial, rival: Rival) -> float | None:
    errors = trial.measure(rival.head)
    return float(np.median(errors)) if len(errors) >= trial.fewest else None


def _is_clearly_less(error: float, other: float, trial: PhotoTrial) -> bool:
    return error < _SHARE * other - trial.margin
