"""Spoiling a graph from outside, so that no test depends on how the tail is built."""

import json

import onnx

from onnxnms.spec.manifest import METADATA_KEY


def copy_of(model):
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    return copy


def with_outputs_changed(model, text):
    """Append nodes in ONNX text. They read an output NAME as old_NAME, and write NAME anew."""
    model, nodes = copy_of(model), _parse(text)
    outputs = {output.name for output in model.graph.output}
    changed = outputs & {name for node in nodes for name in node.output}
    for node in model.graph.node:
        for names in (node.input, node.output):
            names[:] = [f"old_{name}" if name in changed else name for name in names]
    model.graph.node.extend(nodes)
    return model


def with_inputs_changed(model, text):
    """Prepend nodes in ONNX text. What they write as new_NAME is read in place of NAME."""
    model, nodes = copy_of(model), _parse(text)
    written = {name for node in nodes for name in node.output}
    rest = list(copy_of(model).graph.node)
    for node in _walk(rest):
        node.input[:] = [f"new_{name}" if f"new_{name}" in written else name for name in node.input]
    del model.graph.node[:]
    model.graph.node.extend([*nodes, *rest])
    return model


def with_manifest_changed(model, *path, **changes):
    """Set keys of the part of the manifest at `path`."""
    model = copy_of(model)
    entry = next(entry for entry in model.metadata_props if entry.key == METADATA_KEY)
    manifest = part = json.loads(entry.value)
    for key in path:
        part = part[key]
    part.update(changes)
    entry.value = json.dumps(manifest)
    return model


def _parse(text):
    return list(onnx.parser.parse_graph(f"damage () => () {{ {text} }}").node)


def _walk(nodes):
    for node in nodes:
        yield node
        for attribute in node.attribute:
            yield from _walk(attribute.g.node)
