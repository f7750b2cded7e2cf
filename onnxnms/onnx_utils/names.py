"""Keeping our names and the host's apart. ONNX forbids a repeat even within a subgraph."""

import itertools
from collections.abc import Collection, Iterable

import onnx_ir as ir

from onnxnms.onnx_utils.walk import all_values
from onnxnms.spec.manifest import PREFIX


def give_way(graph: ir.Graph, wanted: Collection[str]) -> dict[str, str]:
    """Rename the values that have a wanted name, and return each one's new name by its old."""
    values = all_values(graph)
    taken = _names(values)
    new_names = {name: _claim(f"{PREFIX}host/{name}", taken) for name in wanted if name in taken}
    for value in values:
        value.name = new_names.get(value.name or "", value.name)
    return new_names


def keep_apart(added: ir.Graph, host: ir.Graph) -> None:
    """Rename those of the added values and nodes whose names the host has too."""
    _avoid(all_values(added), _names(all_values(host)))
    _avoid(list(added.all_nodes()), _names(host.all_nodes()))


def _avoid(things: Collection[ir.Value | ir.Node], theirs: set[str]) -> None:
    taken = theirs | _names(things)
    for thing in things:
        if thing.name and thing.name in theirs:
            thing.name = _claim(thing.name, taken)


def _names(things: Iterable[ir.Value | ir.Node]) -> set[str]:
    return {thing.name for thing in things if thing.name}


def _claim(name: str, taken: set[str]) -> str:
    choices = itertools.chain([name], (f"{name}_{number}" for number in itertools.count(2)))
    free = next(choice for choice in choices if choice not in taken)
    taken.add(free)
    return free
