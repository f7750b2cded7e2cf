"""Moving one graph's nodes into another, and dropping the nodes that no output needs."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from onnxnms.onnx_utils.flow import ancestors
from onnxnms.onnx_utils.names import keep_apart


def move_nodes(added: ir.Graph, host: ir.Graph, sources: Mapping[ir.Value, ir.Value]) -> None:
    """Empty `added` into the end of `host`. Its inputs become `sources`, or the host's own."""
    keep_apart(added, host)
    for value, source in sources.items():
        value.replace_all_uses_with(source)
    nodes, inputs = list(added), [value for value in added.inputs if value not in sources]
    for part in (added.inputs, added.outputs, added.initializers):
        part.clear()
    added.remove(nodes)
    host.extend(nodes)
    host.inputs.extend(inputs)
    for value in inputs:
        if value.const_value is not None:
            host.register_initializer(value)


def keep_only(graph: ir.Graph, outputs: Sequence[ir.Value]) -> None:
    """Make these the outputs, and drop what only the others needed."""
    needless = set(graph.all_nodes()) - ancestors(outputs)
    read = {value for node in needless for value in node.inputs if value is not None}
    graph.outputs.clear()
    graph.outputs.extend(outputs)
    for node in needless:
        node.resize_inputs(0)
        if node.graph is not None:
            node.graph.remove(node)
    for value in read.difference(outputs):
        if value.graph is graph and value.is_initializer() and not value.uses():
            if value.is_graph_input():
                graph.inputs.remove(value)
            del graph.initializers[value.name or ""]
