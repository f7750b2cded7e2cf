"""Finding a head's maps: what its last convolutions give, before the exporter decodes them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from onnxnms.onnx_utils.flow import closure, maker, op_of, operand
from onnxnms.onnx_utils.scopes import name_of, required_inputs
from onnxnms.onnx_utils.walk import values_by_name
from onnxnms.runtime import RunError, open_session
from onnxnms.runtime.feeds import make_feeds
from onnxnms.spec.layouts import ImageInput
from onnxnms.spec.manifest import PREFIX
from onnxnms.spec.records import Array

CONVOLUTIONS = frozenset({"Conv", "ConvInteger", "QLinearConv"})
QUANTISERS = frozenset({"QuantizeLinear", "DequantizeLinear"})
# Each cell of the output depends on the same cell of the inputs, and on no other.
CELLWISE = frozenset(
    {"Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Neg", "Abs", "Exp", "Sqrt", "Erf", "Clip"}
    | {"Relu", "LeakyRelu", "PRelu", "Elu", "Selu", "Gelu", "Mish", "Softplus", "Swish", "Tanh"}
    | {"Sigmoid", "HardSigmoid", "HardSwish", "BatchNormalization", "Identity"}
)
# These only finish a convolution: its bias, a learnt scale, or its quantisation.
_FINISHING = QUANTISERS | {"Add", "Mul", "BatchNormalization"}
_MEASURED = CONVOLUTIONS | CELLWISE | QUANTISERS | {"Cast"}
# For an open size. Unequal sides tell x from y, but some hosts run only at their exported size.
_SIZES = ((256, 384), (640, 640), (416, 416), (320, 320))
_TWIN = f"{PREFIX}sparse/float/"
_STRIDES = tuple(1 << power for power in range(9))


class Survey(NamedTuple):
    """One run of a host."""

    feeds: dict[str, Array]
    size: tuple[int, int]  # of the picture that was fed
    shapes: dict[ir.Value, tuple[int, ...]]  # around the convolutions and the cellwise nodes
    fed: set[ir.Value]  # the values that depend on an input; the others are weights
    odd: tuple["Survey", ...] = ()  # runs at sizes that no stride divides, which show the rounding

    def stride(self, value: ir.Value) -> int | None:
        """None for a value that is no map of the picture."""
        sides = self.shapes[value][2:]
        for stride in _STRIDES:
            for whole in (math.ceil, math.floor):
                if sides == tuple(whole(side / stride) for side in self.size):
                    return stride
        return None

    def multiplications(self, node: ir.Node) -> int:
        """Those of a convolution, which are nearly all of a detector's work."""
        if node.op_type not in CONVOLUTIONS:
            return 0
        weights = node.inputs[3 if node.op_type == "QLinearConv" else 1]
        assert weights is not None
        return math.prod(self.shapes[node.outputs[0]]) * math.prod(self.shapes[weights][1:])


def survey(host: ir.Model, image: ImageInput) -> Survey:
    """Raises RunError if the host runs at no size."""
    nodes = (n for n in host.graph if n.op_type in _MEASURED)
    values = list(dict.fromkeys(v for n in nodes for v in (*n.inputs, *n.outputs) if v and v.name))
    # Only the shapes are asked for, since all the values at once would fill the memory.
    measuring = host.clone()
    for node in measuring.graph:
        node.name = name_of(node)  # so that an error can name it
    twins = values_by_name(measuring.graph)
    names = [f"{PREFIX}shape/{value.name}" for value in values]
    for value, name in zip(values, names, strict=True):
        measuring.graph.append(ir.node("Shape", [twins[value.name or ""]], outputs=[ir.val(name)]))
    session = open_session(measuring, expose=names)

    def run_at(height: int, width: int) -> Survey:
        usual = {"B": 1, "C": 3, "H": height, "W": width}
        lengths = {axis: image.size_of(axis) or usual[axis] for axis in image.axes}
        feeds = make_feeds(host, image, np.zeros(list(lengths.values()), image.dtype))
        run = session(feeds)
        shapes = {v: tuple(map(int, run[name])) for v, name in zip(values, names, strict=True)}
        return Survey(feeds, (lengths["H"], lengths["W"]), shapes, fed_values(host.graph))

    failures = []
    for height, width in [image.size] if image.size else _SIZES:
        try:
            found = run_at(height, width)
        except RunError as error:
            failures.append(error)
            continue
        for change in () if image.size else (-3, 3):
            with suppress(RunError):
                found = found._replace(odd=(*found.odd, run_at(height + change, width + change)))
        return found
    raise failures[0]


def has_quantiser(nodes: Iterable[ir.Node]) -> bool:
    """Whether they round what is computed, and not only the weights."""
    return any(
        node.op_type.startswith(("Quantize", "DynamicQuantize", "QLinear")) for node in nodes
    )


def fed_values(graph: ir.Graph) -> set[ir.Value]:
    """Those that depend on an input."""
    return set(
        closure(required_inputs(graph), lambda v: [o for n in v.consumers() for o in n.outputs])
    )


def add_float_twins(graph: ir.Graph) -> None:
    """A QLinearConv hands its integers straight on, so a map as real numbers has to be added.

    The twins that nothing comes to read go again with the decoding.
    """
    for node in [node for node in graph if node.op_type == "QLinearConv"]:
        (integers,), scale_and_zero = node.outputs, node.inputs[6:8]
        twin = ir.val(_TWIN + (integers.name or ""))
        inputs = [integers, *scale_and_zero]
        node.append(ir.node("DequantizeLinear", inputs, outputs=[twin], name=twin.name))


def integers_behind(value: ir.Value) -> ir.Value:
    """What a twin was made from. Any other value is returned as it is."""
    return operand(maker(value)) if (value.name or "").startswith(_TWIN) else value


def maps_before(raw: Sequence[ir.Value], run: Survey) -> dict[int, list[ir.Value]]:
    """The nearest maps that the raw tensors depend on, by stride, in the order of their use."""
    graph = raw[0].graph
    assert graph is not None
    convolved = (node.outputs[0] for node in graph if node.op_type in CONVOLUTIONS)
    maps = [_finished(value, run) for value in convolved if run.stride(value)]
    ends = {integers_behind(value): value for value in maps}
    levels: dict[int, list[ir.Value]] = {}
    seen: set[ir.Value] = set()
    pending = list(reversed(raw))
    while pending:
        if (value := pending.pop()) in seen:
            continue
        seen.add(value)
        if value in ends:
            levels.setdefault(run.stride(ends[value]) or 0, []).append(ends[value])
        elif (node := value.producer()) and node.op_type not in ("Shape", "Size"):
            pending += filter(None, reversed(node.inputs))
    return levels


def _finished(value: ir.Value, run: Survey) -> ir.Value:
    """A convolution's output as real numbers, with its bias and scale."""
    if op_of(value) == "QLinearConv":
        return next(o for n in value.consumers() for o in n.outputs if integers_behind(o) is value)
    stages = [value, *_finishing(value, run)]
    return next((stage for stage in reversed(stages) if op_of(stage) != "QuantizeLinear"), value)


def _finishing(value: ir.Value, run: Survey) -> Iterator[ir.Value]:
    channels = run.shapes[value][1]
    while not value.is_graph_output():
        match [node for node in value.consumers() if node.op_type != "Shape"]:
            case [node] if node.op_type == "Cast" and op_of(value) == "ConvInteger":
                pass
            case [node] if node.op_type in _FINISHING and all(
                math.prod(run.shapes[other]) in (1, channels)
                for other in node.inputs
                if other not in (value, None)
            ):
                pass
            case _:
                return
        yield (value := node.outputs[0])
