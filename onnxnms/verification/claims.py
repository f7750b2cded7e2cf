"""What a manifest claims about a file's inputs and outputs, checked without running it."""

from collections.abc import Iterator

import onnx_ir as ir

from onnxnms.onnx_utils.walk import values_by_name
from onnxnms.spec.manifest import Manifest
from onnxnms.spec.outputs import OUTPUTS, output_shapes


def contradictions(model: ir.Model, manifest: Manifest) -> Iterator[str]:
    """Yield where the file lacks what its manifest promises, or has what that denies."""
    graph, options, layout = model.graph, manifest.options, manifest.head.layout
    values = values_by_name(graph)
    inputs = {value.name: value for value in graph.inputs}
    outputs = [value.name or "" for value in graph.outputs]
    promised = output_shapes(manifest.head, options)
    is_tail = manifest.kind == "tail"
    for name in layout.tensor_names:
        if name not in (inputs if is_tail else values):
            yield (
                f"the manifest's raw tensor {name!r} is not in the graph; "
                "if an optimiser removed it, patch with keep_raw"
            )
        elif options.keep_raw and name not in outputs and not is_tail:
            yield f"the manifest says keep_raw, but {name!r} is no output"
    if manifest.image and manifest.image.name not in inputs and not is_tail:
        yield f"the manifest's image input {manifest.image.name!r} is no input"
    for name in options.tunable_inputs:
        if name not in inputs or not inputs[name].is_initializer():
            yield f"the manifest says tunable, but {name!r} is no input with a default"

    yield from (f"the output {name!r} is missing" for name in promised if name not in outputs)
    known = {*promised, *manifest.host.outputs, *layout.tensor_names}
    for name in outputs:
        if name in OUTPUTS and name not in known:
            yield f"the manifest does not account for the output {name!r}"
    if "detections" in promised and "detections" in outputs[1:]:
        yield "Ultralytics reads the first output, and that is not 'detections'"
