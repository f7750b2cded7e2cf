"""Keeping the nodes that `sparse_head` takes out of a host, and putting them back.

They are stored in the manifest. The branches' weights are not: those stay in the graph.
"""

import base64
from collections.abc import Mapping

import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError

from onnxnms.errors import OnnxNmsError
from onnxnms.onnx_utils.edit import keep_only
from onnxnms.onnx_utils.scopes import required_inputs
from onnxnms.onnx_utils.walk import values_by_name
from onnxnms.sparse.tables import tables_of
from onnxnms.spec.manifest import Manifest, SparseRecord


def removed_from(before: ir.Graph, after: ir.Graph) -> str:
    """What `after` lacks, as a graph in base64 whose inputs are the values that both have."""
    left = values_by_name(after)
    nodes = [node for node in before if not any(value.name in left for value in node.outputs)]
    weights = [value for name, value in before.initializers.items() if name not in left]
    for value in weights:  # external ones come inside
        assert value.const_value is not None
        value.const_value = ir.tensor(value.const_value.numpy(), name=value.name)
    readers = ir.traversal.RecursiveGraphIterator(nodes)  # type: ignore[arg-type]
    read = [value for node in readers for value in node.inputs if value and value.graph is before]
    shared = (v for v in (*required_inputs(before), *before.outputs, *read) if v.name in left)
    inputs = dict.fromkeys([*shared, *(value for value in weights if value.is_graph_input())])
    view = ir.GraphView(list(inputs), before.outputs, nodes=nodes, initializers=weights)
    proto = ir.serde.serialize_graph(view)  # type: ignore[arg-type]
    return base64.b64encode(proto.SerializeToString()).decode()


def restore_dense(host: ir.Model, record: SparseRecord) -> None:
    """Make a host whose tail has been taken off dense again, in place."""
    keep_only(host.graph, _put_back(host.graph, record, {}, with_shapes=True))
    host.metadata_props.update(record.metadata)


def with_dense_head(model: ir.Model) -> ir.Model:
    """A model whose raw tensors are right at every anchor, and that is otherwise the same.

    A model with no sparse branch is returned as it is.
    """
    manifest = Manifest.from_metadata(model.metadata_props)
    if not (manifest and manifest.sparse and tables_of(manifest.head)):
        return model
    from onnxnms.sparse.stage import add_dense_tables  # onnxscript is slow to load

    dense = _with_dense_nodes(model, manifest)
    add_dense_tables(dense, manifest.sparse.dense, manifest.head, "/dense")
    values = values_by_name(dense.graph)
    for name in tables_of(manifest.head):
        values[name].replace_all_uses_with(values[f"{name}/dense"])
        values[f"{name}/dense"].name = name
    keep_only(dense.graph, list(dense.graph.outputs))
    dense.graph.sort()
    return dense


def dense_detector(model: ir.Model, manifest: Manifest) -> ir.Model:
    """A sparse model's detector, dense and with no tail, at the size that the model now has."""
    assert manifest.sparse is not None
    dense = _with_dense_nodes(model, manifest)
    values = values_by_name(dense.graph)
    names = (*manifest.sparse.dense.layout.tensor_names, *other_outputs(manifest))
    keep_only(dense.graph, [values[name] for name in names])
    return dense


def other_outputs(manifest: Manifest) -> list[str]:
    """Those of the detector's that are no raw tensors, such as the prototypes of masks."""
    return [name for name in manifest.host.outputs if name not in manifest.head.layout.tensor_names]


def _with_dense_nodes(model: ir.Model, manifest: Manifest) -> ir.Model:
    """A copy with the removed nodes beside ours. The caller keeps those that it needs."""
    assert manifest.sparse is not None
    copy = model.clone()
    # The shapes that were stored do not hold if the input's size has been changed.
    _put_back(copy.graph, manifest.sparse, manifest.host.renamed, with_shapes=False)
    return copy


def _put_back(
    graph: ir.Graph, record: SparseRecord, renamed: Mapping[str, str], *, with_shapes: bool
) -> list[ir.Value]:
    """Return the detector's own outputs."""
    values = {renamed.get(name, name): value for name, value in values_by_name(graph).items()}
    try:
        saved = ir.serde.deserialize_graph(
            onnx.GraphProto.FromString(base64.b64decode(record.removed))
        )
        own = {value: values[value.name or ""] for value in required_inputs(saved)}
        known = values | values_by_name(saved)
        if not (saved.outputs and known.keys() >= set(record.dense.layout.tensor_names)):
            raise LookupError
    except (LookupError, ValueError, DecodeError, ir.serde.SerdeError):
        raise OnnxNmsError(
            "this model's dense head can no longer be restored, as after another tool has "
            "rewritten it; give the original"
        ) from None
    nodes, weights = list(saved), list(saved.initializers.values())
    outputs = [own.get(value, value) for value in saved.outputs]
    listed = [value for value in weights if value.is_graph_input()]  # as old exporters have them
    for part in (saved.inputs, saved.outputs, saved.initializers):
        part.clear()
    for stand_in, value in own.items():
        stand_in.replace_all_uses_with(value)
        if with_shapes and not value.is_initializer():
            value.type, value.shape = stand_in.type, stand_in.shape
    saved.remove(nodes)
    graph.extend(nodes)
    for value in weights:
        graph.register_initializer(value)
    graph.inputs.extend(listed)
    for value in () if with_shapes else (each for node in nodes for each in node.outputs):
        value.shape = None
    graph.sort()
    return outputs
