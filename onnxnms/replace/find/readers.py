"""Where a host looks up the scores of its picks.

NonMaxSuppression gives indices only, so exporters gather the scores from a tensor before it.
"""

from collections.abc import Container, Iterator

import onnx_ir as ir

from onnxnms.onnx_utils.flow import (
    GATHERS,
    VIEWS,
    closure,
    dtype_of,
    maker,
    op_of,
    operand,
    selection,
    trail,
)
from onnxnms.replace.sites import Reader

_REBUILDS = VIEWS | {"Concat", "Expand", "Tile"}


def find_readers(scores: ir.Value, after: Container[ir.Value]) -> list[Reader]:
    """`after` holds all that depends on the picks."""
    views = trail(scores, VIEWS)
    readers: dict[ir.Node, Reader] = {}
    for depth, root in enumerate(views):
        to_site = tuple(reversed(views[:depth]))
        is_cast = any(op_of(view) == "Cast" for view in to_site)
        dtype = dtype_of(root) if is_cast else ir.DataType.FLOAT  # NMS takes no other type
        copies = _views_of(root, after, [view for view in to_site if selection(view)])
        for gather in (node for copy in copies for node in copy.consumers()):
            if (
                gather.op_type in GATHERS
                and gather.inputs[0] in copies
                and gather.inputs[1] in after
            ):
                path = tuple(_path(operand(gather), root, copies))
                readers.setdefault(gather, Reader(gather, root, dtype, to_site, path))
    return list(readers.values())


def _views_of(
    root: ir.Value, after: Container[ir.Value], selections: list[ir.Value]
) -> dict[ir.Value, None]:
    """The tensors made of the root's elements before any pick is known.

    Where the scores are some columns of the root, a selection of other columns holds none.
    """
    own = [selection(view) for view in selections]

    def step(value: ir.Value) -> Iterator[ir.Value]:
        for node, slot in value.uses():
            if node.op_type in _REBUILDS and (slot == 0 or node.op_type == "Concat"):
                for output in node.outputs:
                    if output not in after and (not own or selection(output) in (None, *own)):
                        yield output

    return closure([root], step)


def _path(view: ir.Value, root: ir.Value, views: Container[ir.Value]) -> list[ir.Node]:
    """The nodes between the root and one of its views, each after those that it reads."""
    ordered: dict[ir.Node, None] = {}
    pending = [] if view is root else [maker(view)]
    while pending:
        inputs = [value for value in pending[-1].inputs if value in views and value is not root]
        if waiting := [maker(value) for value in inputs if value and maker(value) not in ordered]:
            pending += waiting
        else:
            ordered[pending.pop()] = None
    return list(ordered)
