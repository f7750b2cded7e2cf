"""Recording what was changed in a host's graphs, and changing it back."""

import base64
from collections.abc import Iterator

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from onnxnms.errors import OnnxNmsError
from onnxnms.onnx_utils.scopes import Scopes, bodies, graph_of, remove_output
from onnxnms.onnx_utils.walk import values_by_name
from onnxnms.spec.manifest import METADATA_KEY, PREFIX, GraphEdits, Manifest

Path = tuple[str, ...]


class Journal:
    """Made before the first edit, and closed after the last."""

    def __init__(self, main: ir.Graph) -> None:
        self._graphs = dict(_graphs(main))
        self._inputs = {node: [_name(value) for value in node.inputs] for node in main.all_nodes()}
        self._values = {node: list(node.inputs) for node in main.all_nodes()}
        self._nodes = {graph: list(graph) for graph in self._graphs.values()}

    def close(self, replaced: list[ir.Node]) -> tuple[GraphEdits, ...]:
        """Remove the replaced nodes and all that our edits left unread, and say what changed."""
        rewired = {
            node: [slot for slot, name in enumerate(names) if _name(node.inputs[slot]) != name]
            for node, names in self._inputs.items()
        }
        unread = [self._values[node][slot] for node, slots in rewired.items() for slot in slots]
        saved = {graph: onnx.GraphProto() for graph in self._graphs.values()}
        dead = _remove_dead(replaced, [value for value in unread if value], saved)
        edits = []
        for path, graph in self._graphs.items():
            for node in filter(dead.__contains__, self._nodes[graph]):
                proto = saved[graph].node.add()
                ir.serde.serialize_node_into(proto, node)
                proto.input[:] = self._inputs[node]
            changed = tuple(
                (_key(node), slot, self._inputs[node][slot])
                for node in self._nodes[graph]
                for slot in (() if node in dead else rewired[node])
            )
            removed = base64.b64encode(saved[graph].SerializeToString()).decode()
            if removed or changed:
                edits.append(GraphEdits(path=path, removed=removed, rewired=changed))
        return tuple(edits)


def restore(model: ir.Model, manifest: Manifest) -> None:
    """Give a model its own NMS back, in place."""
    try:
        graphs, scopes = dict(_graphs(model.graph)), Scopes(model.graph)
        for edits in manifest.edits:  # from the outside in
            _put_back(edits, graphs[edits.path], scopes)
        for graph in graphs.values():
            _drop_lifted_values(graph)
        _drop_our_nodes(model.graph, manifest)
        model.graph.sort()
    except (LookupError, ValueError, DecodeError, ir.serde.SerdeError):
        raise OnnxNmsError(
            "this model no longer matches its onnxnms manifest, as after another tool has "
            "rewritten it; give the original"
        ) from None
    del model.metadata_props[METADATA_KEY]


def _remove_dead(
    replaced: list[ir.Node], unread: list[ir.Value], saved: dict[ir.Graph, onnx.GraphProto]
) -> set[ir.Node]:
    """Return the nodes that went. The initializers that went are added to `saved`."""
    dead: set[ir.Node] = set()
    pending = [*unread, *(node.outputs[0] for node in replaced)]
    while pending:
        value = pending.pop()
        if (node := value.producer()) is None:
            if value.is_initializer() and not _is_read(value) and value.graph in saved:
                _remove_initializer(value, saved[value.graph])
        elif node not in dead and not bodies(node) and not any(map(_is_read, node.outputs)):
            dead.add(node)
            pending += filter(None, node.inputs)
            graph_of(node).remove(node, safe=True)
    return dead


def _remove_initializer(value: ir.Value, saved: onnx.GraphProto) -> None:
    graph, tensor = value.graph, value.const_value
    assert graph is not None
    assert tensor is not None
    saved.initializer.append(onnx.numpy_helper.from_array(tensor.numpy(), value.name))
    if value.is_graph_input():  # as old exporters list them
        saved.input.append(ir.serde.serialize_value(value))
        graph.inputs.remove(value)
    del graph.initializers[_name(value)]


def _put_back(edits: GraphEdits, graph: ir.Graph, scopes: Scopes) -> None:
    opsets = scopes.main.opset_imports
    saved = onnx.GraphProto.FromString(base64.b64decode(edits.removed))
    values: dict[str, ir.Value | None] = {"": None}
    for scope in reversed(scopes.around(graph)):
        values |= values_by_name(scope)
    for tensor in map(ir.serde.deserialize_tensor, saved.initializer):
        value = ir.val(tensor.name, tensor.dtype, tensor.numpy().shape, const_value=tensor)
        graph.register_initializer(value)
        values[_name(value)] = value
        if any(listed.name == tensor.name for listed in saved.input):
            graph.inputs.append(value)
    for proto in saved.node:
        attributes = map(ir.serde.deserialize_attribute, proto.attribute)
        outputs = [ir.Value(name=name) for name in proto.output]
        inputs = [values[name] for name in proto.input]
        opsets.setdefault(proto.domain, 1)  # mmcv's went with its last node
        graph.append(
            ir.Node(
                proto.domain, proto.op_type, inputs, attributes, outputs=outputs, name=proto.name
            )
        )
        for output in filter(_name, outputs):
            if (ours := values.get(_name(output))) is not None:  # it took over this name
                output.type, output.shape = ours.type, ours.shape
                ours.replace_all_uses_with(output, replace_graph_outputs=True)
            values[_name(output)] = output
    nodes = {_key(node): node for node in graph if not _is_ours(node)}
    for key, slot, name in edits.rewired:
        nodes[key].replace_input_with(slot, values[name])


def _drop_lifted_values(graph: ir.Graph) -> None:
    """Undo `Scopes.lift` on the borders of one graph."""
    for listed in (graph.inputs, graph.outputs):
        for value in list(filter(_is_ours, listed)):
            listed.remove(value)
    for node in graph:
        if node.op_type == "Loop" and not _is_ours(node):
            node.resize_inputs(sum(not (value and _is_ours(value)) for value in node.inputs))


def _drop_our_nodes(main: ir.Graph, manifest: Manifest) -> None:
    ours = [node for _, graph in _graphs(main) for node in graph if _is_ours(node)]
    if not ours:
        raise LookupError
    for node in ours:
        for inner in (node, *(each for body in bodies(node) for each in body.all_nodes())):
            inner.resize_inputs(0)
    for node in ours:
        graph_of(node).remove(node, safe=True)
    for node in main.all_nodes():
        for position in reversed(range(len(node.outputs))):
            if _is_ours(node.outputs[position]):
                remove_output(node, position)
    for name in manifest.options.tunable_inputs:
        main.inputs.remove(main.initializers.pop(name))


def _graphs(graph: ir.Graph, path: Path = ()) -> Iterator[tuple[Path, ir.Graph]]:
    """The host's graphs, each before those inside it."""
    yield path, graph
    for node in graph:
        for key, attribute in node.attributes.items():
            if attribute.type == ir.AttributeType.GRAPH and not _is_ours(node):
                yield from _graphs(attribute.as_graph(), (*path, _key(node), key))


def _key(node: ir.Node) -> str:
    """A node need have no name, but its outputs' names are unique in its graph."""
    return next((_name(value) for value in node.outputs if value.name and not _is_ours(value)), "")


def _name(value: ir.Value | None) -> str:
    return (value and value.name) or ""


def _is_ours(item: ir.Node | ir.Value) -> bool:
    return (item.name or "").startswith(PREFIX)


def _is_read(value: ir.Value) -> bool:
    return bool(value.uses()) or value.is_graph_output()
