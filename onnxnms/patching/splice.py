"""Joining the tail to a host's raw tensors, or making it a model of its own."""

from typing import TypeVar

import numpy as np
import onnx
import onnx_ir as ir

from onnxnms import __version__
from onnxnms.errors import OnnxNmsError, notify
from onnxnms.onnx_utils.edit import move_nodes
from onnxnms.onnx_utils.names import give_way
from onnxnms.onnx_utils.scopes import required_inputs
from onnxnms.onnx_utils.shapes import Shapes, declared_shape, new_value
from onnxnms.onnx_utils.walk import values_by_name
from onnxnms.spec.layouts import Head, TensorSpec
from onnxnms.spec.manifest import METADATA_KEY, PREFIX, HostRecord, Manifest
from onnxnms.spec.options import Options

Spec = TypeVar("Spec", bound=TensorSpec)

# Without this, Ultralytics runs its own NMS on the finished rows.
_ULTRALYTICS_METADATA = {"end2end": "True"}


def append_tail(host: ir.Model, head: Head, options: Options, original_shapes: Shapes) -> None:
    """Patch a host in place. `original_shapes` holds those that were changed to fix its sizes."""
    graph = host.graph
    tail = _Tail(head, options, host.opset_imports[""])
    for value in required_inputs(graph):
        if value.name in tail.public_names:
            raise OnnxNmsError(
                f"the model has an input named {value.name!r}, a name that patching needs; "
                "rename that input"
            )
    own_outputs = list(graph.outputs)
    original_shapes = _correct_shapes(own_outputs, head) | original_shapes
    new_outputs, new_names = tail.move_into(graph)
    head = _renamed(head, new_names)

    raw = [values_by_name(graph)[name] for name in head.layout.tensor_names]
    kept = [value for value in own_outputs if value not in raw]
    if options.keep_raw:
        kept = list(dict.fromkeys(own_outputs + raw))
        for value in raw:
            _describe(value, head.spec(value.name or ""))
    graph.outputs.clear()
    graph.outputs.extend(_ordered(new_outputs, kept, head, options))
    _warn_of_renamed(kept, new_names)

    metadata = _ULTRALYTICS_METADATA if options.output_format == "ultralytics" else {}
    record = HostRecord(
        outputs=tuple(value.name or "" for value in own_outputs),
        renamed={new: old for old, new in new_names.items()},
        metadata={key: host.metadata_props.get(key) for key in metadata},
        shapes=original_shapes,
    )
    host.metadata_props.update(metadata)
    host.metadata_props[METADATA_KEY] = _manifest(head, options, host=record).to_json()


def tail_model(head: Head, options: Options, opset: int) -> ir.Model:
    """Return decoding and NMS alone, with the raw tensors as inputs."""
    tail = _Tail(head, options, opset)
    inputs = [new_value(spec) for spec in tail.sources.values()]
    graph = ir.Graph(inputs, (), nodes=(), name="onnxnms", opset_imports={"": opset})
    outputs, new_names = tail.move_into(graph)
    graph.outputs.extend(outputs)
    _warn_of_renamed(inputs, new_names)
    manifest = _manifest(_renamed(head, new_names), options, kind="tail")
    return ir.Model(
        graph,
        ir_version=onnx.helper.find_min_ir_version_for([onnx.helper.make_opsetid("", opset)]),
        producer_name="onnxnms",
        producer_version=__version__,
        metadata_props={METADATA_KEY: manifest.to_json()},
    )


class _Tail:
    """A built tail, and the host's tensor that each of its inputs stands for."""

    def __init__(self, head: Head, options: Options, opset: int) -> None:
        from onnxnms.patching.tail import build_tail  # onnxscript is slow to load

        specs = [*head.tensors, *([head.image] if head.image else [])]
        # A raw tensor may have the name of one of the tail's outputs, so it goes by a stand-in.
        stand_ins = {spec.name: f"{PREFIX}source/{index}" for index, spec in enumerate(specs)}
        self.graph = build_tail(_renamed(head, stand_ins), options, opset)
        spec_of = {stand_ins[spec.name]: spec for spec in specs}
        self.sources = {value: spec_of[value.name or ""] for value in required_inputs(self.graph)}
        self.public_names = [v.name or "" for v in self.graph.outputs] + [*options.tunable_inputs]

    def move_into(self, host: ir.Graph) -> tuple[list[ir.Value], dict[str, str]]:
        """Return the tail's outputs, and the new name of each host value that gave way."""
        outputs, host_values = list(self.graph.outputs), values_by_name(host)
        new_names = give_way(host, self.public_names)
        sources = {value: host_values[spec.name] for value, spec in self.sources.items()}
        move_nodes(self.graph, host, sources)
        return outputs, new_names


def _renamed(head: Head, new_names: dict[str, str]) -> Head:
    def renamed(spec: Spec) -> Spec:
        return spec.replace(name=new_names.get(spec.name, spec.name))

    return Head(
        layout=head.layout.with_tensors_renamed(new_names),
        tensors=tuple(map(renamed, head.tensors)),
        image=head.image and renamed(head.image),
    )


def _correct_shapes(outputs: list[ir.Value], head: Head) -> Shapes:
    """Return the declared shapes that had to go, since a runtime would take them at their word.

    An exporter may leave an output with the sizes of its example, although the input's are open.
    """
    stale = {}
    for value in (each for each in outputs if each.name in head.layout.tensor_names):
        stated, spec = declared_shape(value), head.spec(value.name or "")
        if any(isinstance(a, int) and a != b for a, b in zip(stated, spec.shape, strict=False)):
            stale[spec.name], value.shape = stated, ir.Shape(spec.shape)
    return stale


def _describe(value: ir.Value, spec: TensorSpec) -> ir.Value:
    """An input or output needs a type and a shape, which an inner value may lack."""
    if value.type is None:
        value.dtype = ir.DataType.from_numpy(np.dtype(spec.dtype))
    if value.shape is None:
        value.shape = ir.Shape(spec.shape)
    return value


def _ordered(
    ours: list[ir.Value], kept: list[ir.Value], head: Head, options: Options
) -> list[ir.Value]:
    if options.output_format != "ultralytics" or head.layout.mask_coefficients is None:
        return ours + kept
    # Ultralytics takes the second output for the prototypes.
    return list(dict.fromkeys([ours[0], *find_prototypes(kept, head)[:1], *ours, *kept]))


def find_prototypes(outputs: list[ir.Value], head: Head) -> list[ir.Value]:
    """Those of a host's outputs that may hold a map for each mask coefficient."""
    assert head.layout.mask_coefficients is not None
    count, raw = head.field_width(head.layout.mask_coefficients), head.layout.tensor_names
    maps = [value for value in outputs if len(declared_shape(value)) == 4 and value.name not in raw]
    first, last = ([v for v in maps if declared_shape(v)[axis] == count] for axis in (1, 3))
    return first or last or maps


def _warn_of_renamed(visible: list[ir.Value], new_names: dict[str, str]) -> None:
    for old, new in new_names.items():
        if any(value.name == new for value in visible):
            notify(f"the detector's {old!r} is now {new!r}, since patching needs that name")


def _manifest(head: Head, options: Options, **more: object) -> Manifest:
    return Manifest.checked(
        {
            "options": options,
            "layout": head.layout,
            "raw_tensors": head.tensors,
            "image": head.image,
            "preprocessing": head.layout.preprocessing,
            **more,
        }
    )
