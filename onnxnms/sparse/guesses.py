"""Where in a head's maps a field may lie, and how it may be coded there, the likeliest first."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from onnxnms.spec.layouts import Head, Layout

Changes = dict[str, Any]
_POINT_CODINGS: tuple[Changes, ...] = (
    {"coding": "cell_offsets", "scale": 2},  # YOLOv8 and YOLO11
    {"coding": "cell_offsets", "offset": 0.5},  # YOLO26
    {"coding": "prior_offsets"},  # YOLOv5-face
)


class Place(NamedTuple):
    position: int  # of the map among those of its level
    start: int
    stop: int


class Coding(NamedTuple):
    field: Changes
    grid: Changes = {}


def places(outputs: Head, key: str, map_widths: Sequence[int]) -> list[Place]:
    """Only the box's width can differ from that in the detector's `outputs`."""
    widths = {name: outputs.field_width(f) or 0 for name, f in outputs.layout.fields.items()}
    others = [width for name, width in widths.items() if name not in (key, "box")]
    chosen = itertools.product(*((0, width) for width in others))
    margins = sorted(set(map(sum, chosen)))  # the channels that other fields may take
    found = []
    for position, total in enumerate(map_widths):
        if key == "box":
            spans = [(before, total - after) for before in margins for after in margins]
        else:
            starts = [*margins, *(total - after - widths[key] for after in margins)]
            spans = [(start, start + widths[key]) for start in starts]
        found += [Place(position, *s) for s in dict.fromkeys(spans) if 0 <= s[0] < s[1] <= total]
    return sorted(found, key=lambda place: place.stop - place.start < map_widths[place.position])


def codings(outputs: Layout, key: str, width: int, priors: Callable[[], Any]) -> Iterator[Coding]:
    """`priors` measures the sizes of the anchors, should they be needed."""
    own = dict(outputs.fields[key])
    for activation in dict.fromkeys(["sigmoid", own["activation"]]):
        yield Coding(own | {"activation": activation})
    if key == "scores":
        yield Coding(own | {"activation": "softmax"})
    elif key == "angles":
        yield Coding({"activation": "sigmoid", "offset": -0.25, "scale": math.pi})
    elif key == "keypoints":
        for changes in _POINT_CODINGS:
            yield Coding(own | changes | {"activation": "sigmoid"})
    elif key == "box" and width % 4 == 0:
        coding = "rotated_distances" if outputs.angles else "distances"
        bins = width // 4 if width > 4 else None
        for offset in (0.5, 0):
            yield Coding({"coding": coding, "dfl_bins": bins}, {"offset": offset})
        if width == 4:
            yield Coding({"coding": "cell_offsets"})
            yield Coding({"coding": "yolo_anchors", "activation": "sigmoid"}, {"priors": priors()})
