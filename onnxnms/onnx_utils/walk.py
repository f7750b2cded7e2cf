"""Finding things in a model, at any depth of its subgraphs."""

import itertools
from collections.abc import Iterator

import onnx_ir as ir


def all_values(graph: ir.Graph) -> list[ir.Value]:
    """Every value that a graph or one of its subgraphs defines, once."""
    graphs = [graph, *graph.subgraphs()]
    given = (value for each in graphs for value in (*each.inputs, *each.initializers.values()))
    computed = (value for node in graph.all_nodes() for value in node.outputs)
    return list(dict.fromkeys(itertools.chain(given, computed)))


def values_by_name(graph: ir.Graph) -> dict[str, ir.Value]:
    """The values of this graph alone."""
    return ir.convenience.create_value_mapping(graph, include_subgraphs=False)


def all_tensors(model: ir.Model) -> Iterator[ir.TensorProtocol]:
    """Every stored tensor: the initializers, and the attributes of nodes such as Constant."""
    for graph in (model.graph, *(function.graph for function in model.functions.values())):
        for each in (graph, *graph.subgraphs()):
            yield from (
                v.const_value for v in each.initializers.values() if v.const_value is not None
            )
        for node in graph.all_nodes():
            for attribute in node.attributes.values():
                if attribute.type == ir.AttributeType.TENSOR and not attribute.is_ref():
                    yield attribute.as_tensor()


def weight_bytes(model: ir.Model) -> int:
    return sum(tensor.nbytes for tensor in all_tensors(model))


def external_tensors(model: ir.Model) -> list[ir.ExternalTensor]:
    return [tensor for tensor in all_tensors(model) if isinstance(tensor, ir.ExternalTensor)]
