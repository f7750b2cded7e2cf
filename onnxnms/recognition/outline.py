"""What a probe shows of outputs that no layout explains, for whoever must write one."""

from collections.abc import Iterator

import numpy as np

from onnxnms.recognition.probe import Probe
from onnxnms.recognition.reading import TracedCells, runs, traced_cells
from onnxnms.spec.layouts import BoxField, Layout, ScoreField
from onnxnms.spec.layouts.fields import Axes

_AXES_BY_RANK: dict[int, tuple[Axes, ...]] = {
    2: ("NC",),
    3: ("BNC", "BCN"),
    4: ("BCHW", "BHWC"),
    5: ("BAHWC",),
}
_MOST_RUNS = 8


def outline(probe: Probe) -> Iterator[str]:
    """For each output its likely axes and cells, then each run of channels with one origin."""
    for name, array in probe.outputs.items():
        if not (guess := _likely_axes(probe, name)):
            continue
        axes, cells = guess
        yield f"{name} {list(array.shape)}, axes {axes}" + (f": {cells}" if cells else "")
        rows, start = probe.rows(name, axes, array.shape[axes.index("C")]), 0
        for origin, length in runs(probe, rows.elements[0])[:_MOST_RUNS]:
            values = rows.values[:, start : start + length]
            span = f"from {values.min():.3g} to {values.max():.3g}"
            yield f"  channels [{start}, {start + length}]: {origin}, {span}"
            start += length


def has_cells(probe: Probe, name: str) -> bool:
    """Whether an output has a row for each cell of a map, which no classifier's has."""
    _, cells = _likely_axes(probe, name) or (None, None)
    return cells is not None and len(cells.x) > 1


def skeleton(probe: Probe) -> Layout:
    """A layout with this host's names and axes, and nothing else that can be relied on."""
    guesses = {name: guess for name in probe.outputs if (guess := _likely_axes(probe, name))}
    names = tuple(guesses or probe.outputs)
    return Layout(
        axes=guesses[names[0]][0] if guesses else "BNC",
        box=BoxField(tensors=names[:1], channels=(0, 4), coding="corners"),
        scores=ScoreField(tensors=names[-1:], channels=(4, 5)),
    )


def _likely_axes(probe: Probe, name: str) -> tuple[Axes, TracedCells | None] | None:
    array = probe.outputs[name]
    if array.dtype.kind != "f" or not array.size or array.ndim not in _AXES_BY_RANK:
        return None
    options = sorted(_AXES_BY_RANK[array.ndim], key=lambda axes: array.shape[axes.index("C")])
    found: list[tuple[Axes, TracedCells]] = []
    for axes in options:
        elements = probe.rows(name, axes, array.shape[axes.index("C")]).elements
        for channel in np.unique(elements[0]["source"], return_index=True)[1][:_MOST_RUNS]:
            if cells := traced_cells(probe, elements[:, channel]):
                found.append((axes, cells))
                break
    # Read along the wrong axis, a map's channels pass for further anchors of its cells.
    return min(found, key=lambda each: max(each[1].levels.values()), default=(options[0], None))
