"""The raw tensors of a sparse head.

A *table* stands in for one map of every level: [B, N, channels], right at the candidates alone.
"""

from collections.abc import Collection

import numpy as np

from onnxnms.spec.layouts import Field, Head, TensorSpec
from onnxnms.spec.manifest import PREFIX
from onnxnms.spec.records import Array

THRESHOLD = f"{PREFIX}sparse/score_threshold"
_TABLE = f"{PREFIX}sparse/table/"


def is_in_table(field: Field) -> bool:
    return field.tensors[0].startswith(_TABLE)


def tables_of(head: Head) -> dict[str, str]:
    """The name of each table, with the key of a field that it holds."""
    return {f.tensors[0]: key for key, f in head.layout.fields.items() if is_in_table(f)}


def with_tables(maps: Head, sparse: Collection[str], decoded: dict[str, Field]) -> Head:
    """The head that has the fields `sparse` in tables, and each of `decoded` in its own."""
    layout, specs = maps.layout, {spec.name: spec for spec in maps.tensors}
    fields: dict[str, Field] = {}
    names: dict[tuple[str, ...], str] = {}  # fields that share their maps share a table
    for key, field in layout.fields.items():
        if key in decoded:
            name = _TABLE + key
            width = 4 if key == "box" else maps.field_width(field)
            fields[key] = decoded[key].replace(tensors=[name], channels=None, axes="BNC")
        elif key in sparse:
            name, width = names.setdefault(field.tensors, _TABLE + key), maps.tensor_width(field)
            fields[key] = field.replace(tensors=[name], axes="BNC")
        else:
            continue
        specs[name] = TensorSpec(name=name, shape=(maps.batch, maps.anchor_count, width))

    gone = {layout.fields[key].tensors for key in fields}
    for key, field in layout.fields.items():
        if key not in fields and field.tensors in gone:  # its own channels stay dense
            parts = [f"{PREFIX}sparse/{key}_{level}" for level in range(len(field.tensors))]
            fields[key] = field.replace(tensors=parts, channels=None)
            for level, (name, source) in enumerate(zip(parts, field.tensors, strict=True)):
                images, _, *sides = specs[source].shape
                shape = (images, len(channels_of(maps, field, level)), *sides)
                specs[name] = specs[source].replace(name=name, shape=shape)
    layout = layout.replace(**fields)
    return maps.replace(layout=layout, tensors=[specs[name] for name in layout.tensor_names])


def with_own_outputs(maps: Head, outputs: Head, keys: Collection[str]) -> Head:
    """The head that reads the fields `keys` from the detector's own outputs, and not its maps."""
    own = {key: outputs.layout.fields[key] for key in keys}
    layout = maps.layout.replace(
        **{key: field.replace(axes=outputs.layout.axes_of(field)) for key, field in own.items()}
    )
    specs = {s.name: s.replace(shape=(maps.batch, *s.shape[1:])) for s in outputs.tensors}
    specs |= {spec.name: spec for spec in maps.tensors}
    return maps.replace(layout=layout, tensors=[specs[name] for name in layout.tensor_names])


def channels_of(maps: Head, field: Field, level: int) -> Array:
    """A field's channels in its map, for one anchor of a cell after the other."""
    channels = np.arange(int(maps.spec(field.tensors[level]).shape[1] or 0), dtype=np.int64)
    by_anchor = channels.reshape(maps.anchors_per_cell(field, level), -1)
    return by_anchor[:, slice(*field.channels or (None,))].flatten()
