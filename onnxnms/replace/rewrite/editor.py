"""Adding nodes to a host, under names of our own."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import onnx_ir as ir
from numpy.typing import NDArray

from onnxnms.onnx_utils.scopes import graph_of
from onnxnms.onnx_utils.walk import all_values
from onnxnms.spec.manifest import PREFIX


class Editor:
    """Each method puts its nodes just before one of the host's, in that node's graph."""

    def __init__(self) -> None:
        self._serials = itertools.count()

    def add(
        self, before: ir.Node, op_type: str, inputs: Sequence[ir.Value | None], **attributes: Any
    ) -> ir.Value:
        return self._insert(before, ir.node(op_type, inputs, attributes))[0]

    def constant(self, before: ir.Node, array: NDArray[Any]) -> ir.Value:
        return self.add(before, "Constant", [], value=ir.tensor(array))

    def repeat(
        self, before: ir.Node, node: ir.Node, changed: Mapping[ir.Value, ir.Value]
    ) -> dict[ir.Value, ir.Value]:
        """Run one of the host's nodes once more, on other inputs. Map its outputs to the new."""
        inputs = [value and changed.get(value, value) for value in node.inputs]
        copy = ir.node(node.op_type, inputs, dict(node.attributes), num_outputs=len(node.outputs))
        return dict(zip(node.outputs, self._insert(before, copy), strict=True))

    def inline(
        self, before: ir.Node, graph: ir.Graph, inputs: Mapping[str, ir.Value | None]
    ) -> dict[str, ir.Value]:
        """Move a free-standing graph's nodes in, and return its outputs by their names there.

        An output keeps a name that starts with our prefix.
        """
        outputs = {value.name or "": value for value in graph.outputs}
        for value in graph.inputs:
            actual = inputs[value.name or ""]
            assert actual is not None
            value.replace_all_uses_with(actual)
        named = {value for name, value in outputs.items() if name.startswith(PREFIX)}
        prefix = f"{PREFIX}{next(self._serials)}/"
        items: list[ir.Node | ir.Value] = [*graph.all_nodes(), *all_values(graph)]
        for item in items:
            if item not in named:
                item.name = prefix + (item.name or "").removeprefix(PREFIX)
        for value in graph.outputs:
            value.shape = None  # the host's rank may differ from the one that was traced
        graph.outputs.clear()
        nodes = list(graph)
        graph.remove(nodes)
        graph_of(before).insert_before(before, nodes)
        return outputs

    def _insert(self, before: ir.Node, node: ir.Node) -> Sequence[ir.Value]:
        node.name = f"{PREFIX}{next(self._serials)}/{node.op_type}"
        for index, value in enumerate(node.outputs):
            value.name = f"{node.name}.{index}"
        graph_of(before).insert_before(before, node)
        return node.outputs
