"""Where the fields of a head lie once some of them have moved from their maps to the table."""

from collections.abc import Collection, Sequence

import numpy as np

from onnxnms.spec.layouts import Field, Head, TensorSpec
from onnxnms.spec.manifest import PREFIX
from onnxnms.spec.records import Array

TABLE = f"{PREFIX}sparse/table"
THRESHOLD = f"{PREFIX}sparse/score_threshold"


def with_own_outputs(maps: Head, outputs: Head, keys: Collection[str]) -> Head:
    """The head that reads the fields `keys` from the detector's own outputs, and not its maps."""
    own = {key: outputs.layout.fields[key] for key in keys}
    layout = maps.layout.replace(
        **{key: field.replace(axes=outputs.layout.axes_of(field)) for key, field in own.items()}
    )
    specs = {
        spec.name: spec.replace(shape=(maps.batch, *spec.shape[1:])) for spec in outputs.tensors
    }
    specs |= {spec.name: spec for spec in maps.tensors}
    return maps.replace(layout=layout, tensors=[specs[name] for name in layout.tensor_names])


def keys_in_table(head: Head) -> list[str]:
    return [key for key, field in head.layout.fields.items() if TABLE in field.tensors]


def table_head(maps: Head, keys: Sequence[str]) -> Head:
    """The head whose fields `keys` are in the table, one after the other."""
    layout, specs = maps.layout, {spec.name: spec for spec in maps.tensors}
    fields: dict[str, Field] = {}
    width = 0
    for key in keys:
        start, width = width, width + (maps.field_width(layout.fields[key]) or 0)
        fields[key] = layout.fields[key].replace(
            tensors=[TABLE], channels=(start, width), axes="BNC"
        )
    specs[TABLE] = TensorSpec(name=TABLE, shape=(maps.batch, maps.anchor_count, width))

    gone = {name for key in keys for name in layout.fields[key].tensors}
    for key, field in layout.fields.items():
        if key not in keys and gone.intersection(field.tensors):
            names = [f"{PREFIX}sparse/{key}_{level}" for level in range(len(field.tensors))]
            fields[key] = field.replace(tensors=names, channels=None)
            for level, name in enumerate(names):
                source = maps.spec(field.tensors[level])
                shape = (maps.batch, channels_of(maps, key, level).size, *source.shape[2:])
                specs[name] = source.replace(name=name, shape=shape)
    layout = layout.replace(**fields)
    return maps.replace(layout=layout, tensors=[specs[name] for name in layout.tensor_names])


def channels_of(maps: Head, key: str, level: int) -> Array:
    """A field's channels in its map, for each anchor of a cell: [A, channels]."""
    field = maps.layout.fields[key]
    channels = np.arange(int(maps.spec(field.tensors[level]).shape[1] or 0), dtype=np.int64)
    by_anchor = channels.reshape(maps.anchors_per_cell(field, level), -1)
    return by_anchor[:, slice(*field.channels or (None,))]


def columns_of(maps: Head, keys: Sequence[str], level: int) -> tuple[list[str], Array]:
    """The maps that fill the table, and its channels among theirs, joined: [A, channels]."""
    name_of = {key: maps.layout.fields[key].tensors[level] for key in keys}
    names = list(dict.fromkeys(name_of.values()))
    starts = np.cumsum([0, *(int(maps.spec(name).shape[1] or 0) for name in names)])
    parts = [channels_of(maps, key, level) + starts[names.index(name_of[key])] for key in keys]
    return names, np.hstack(parts)
