"""Loops, with Python functions for bodies."""

from collections.abc import Callable, Sequence

import numpy as np
import onnx_ir as ir

from onnxnms.graph.trace.dsl import INT64, Length, Tensor, call, constant, op, sizes_of
from onnxnms.graph.trace.tracing import current_scope, new_subgraph

PAIRS_PER_CHUNK = 2**16  # so that a few float32 matrices stay in the processor's cache


def loop(
    most_trips: Length,
    go: Tensor | None,
    state: Sequence[Tensor],
    body: Callable[..., tuple[Tensor | None, Sequence[Tensor]]],
) -> list[Tensor]:
    """`for trip in range(most_trips): if go: go, state = body(trip, *state)`.

    A `go` of None is true. The state keeps its types and ranks, but may change its lengths.
    """
    with new_subgraph("body") as graph:
        trip, going = _argument(graph, INT64, 0), _argument(graph, ir.DataType.BOOL, 0)
        arguments = [_argument(graph, tensor.dtype, _rank(tensor)) for tensor in state]
        again, new_state = body(trip, *arguments)
        _return(graph, [going if again is None else _scalar(again), *new_state])
    trips = most_trips.reshape() if isinstance(most_trips, Tensor) else most_trips
    first = constant(np.True_) if go is None else _scalar(go)
    results = call("Loop", trips, first, *state, outputs=len(state), body=graph)
    return _typed_like(results, state)


def stack(count: Length, body: Callable[[Tensor], Sequence[Tensor]]) -> list[Tensor]:
    """`np.stack` each result of `body(trip) for trip in range(count)`."""
    with new_subgraph("body") as graph:
        trip, going = _argument(graph, INT64, 0), _argument(graph, ir.DataType.BOOL, 0)
        _, *results = _return(graph, [going, *body(trip)])
    stacked = call("Loop", sizes_of(count).reshape(), True, outputs=len(results), body=graph)
    for tensor, result in zip(stacked, results, strict=True):
        tensor.value.dtype = result.dtype
    return stacked


def only_if(
    condition: Tensor, body: Callable[[], Sequence[Tensor]], nothing: Sequence[Tensor]
) -> list[Tensor]:
    """`body() if condition else nothing`, where each of `nothing` has no columns.

    It is a Loop of at most one trip, because after an If OpenCV's buffers overlap, and its next run
    is silently wrong. So it is after a Loop that makes no trip, unless all its state is empty.
    """

    def once(_: Tensor, *state: Tensor) -> tuple[None, list[Tensor]]:
        # If the body ignored the state, OpenVINO would skip it and return the last run's result.
        return None, join(state, body())

    return loop(1, condition, nothing, once)


def join(first: Sequence[Tensor], second: Sequence[Tensor]) -> list[Tensor]:
    """Append the columns of each of `second` to its partner in `first`."""
    return [op.Concat(*pair, axis=1) for pair in zip(first, second, strict=True)]


def fold_chunks(
    table: Tensor, partners: Length, start: Tensor, add: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    """Fold `add` over the columns of a table, as many at a time as make a small matrix with
    `partners` others."""
    step = PAIRS_PER_CHUNK / (sizes_of(partners) + 1) + 1

    def add_chunk(trip: Tensor, so_far: Tensor) -> tuple[None, list[Tensor]]:
        return None, [add(so_far, table.part(trip * step, (trip + 1) * step))]

    return loop((step - 1 + table.size(1)) / step, None, [start], add_chunk)[0]


def _scalar(tensor: Tensor) -> Tensor:
    return tensor if tensor.value.shape == ir.Shape([]) else tensor.reshape()


def _rank(tensor: Tensor) -> int:
    assert tensor.value.shape is not None, f"the rank of {tensor.value.name} was not inferred"
    return len(tensor.value.shape)


def _argument(graph: ir.Graph, dtype: ir.DataType, rank: int) -> Tensor:
    value = ir.val(current_scope().new_name("argument"), dtype, ir.Shape([None] * rank))
    graph.inputs.append(value)
    return Tensor(value)


def _return(graph: ir.Graph, results: Sequence[Tensor]) -> list[Tensor]:
    """A subgraph must itself compute each of its outputs, and each once."""
    outputs = []
    for result in results:
        node = result.value.producer()
        is_own = node is not None and node.graph is graph and node.op_type != "Constant"
        outputs.append(
            result if is_own and not result.value.is_graph_output() else op.Identity(result)
        )
        graph.outputs.append(outputs[-1].value)
    return _typed_like(outputs, results)


def _typed_like(results: list[Tensor], models: Sequence[Tensor]) -> list[Tensor]:
    for result, model in zip(results, models, strict=True):
        result.value.shape = ir.Shape([None] * _rank(model))
        result.value.dtype = model.dtype
    return results
