"""Taking our tail off a patched model."""

import onnx_ir as ir

from onnxnms.errors import OnnxNmsError, warn
from onnxnms.onnx_utils.edit import keep_only
from onnxnms.onnx_utils.shapes import declare
from onnxnms.onnx_utils.walk import all_values, values_by_name
from onnxnms.spec.manifest import METADATA_KEY, Manifest
from onnxnms.spec.outputs import OUTPUTS


def remove_tail(host: ir.Model, manifest: Manifest) -> None:
    _cut_tail(host.graph, manifest)
    for value in all_values(host.graph):
        value.name = manifest.host.renamed.get(value.name or "", value.name)
    declare(host.graph, manifest.host.shapes)
    for key, original in {**manifest.host.metadata, METADATA_KEY: None}.items():
        if original is None:
            host.metadata_props.pop(key, None)
        else:
            host.metadata_props[key] = original


def _cut_tail(graph: ir.Graph, manifest: Manifest) -> None:
    """Keep what the host's outputs depend on: other tools rename our nodes and add to them."""
    values = values_by_name(graph)
    lost = [name for name in manifest.host.outputs if name not in values]
    if lost or not manifest.host.outputs:
        raise OnnxNmsError(
            f"the detector's own outputs {lost} are no longer in this patched model, "
            "which another tool has rewritten; give the original"
        )
    known = {*manifest.host.outputs, *(spec.name for spec in manifest.raw_tensors)}
    names = (value.name or "" for value in graph.outputs)
    if added := [name for name in names if name not in known and name not in OUTPUTS]:
        warn(f"the outputs {added} were added after patching, and go with the old tail")
    keep_only(graph, [values[name] for name in manifest.host.outputs])
