"""The keywords and the command line with which `patch` gives what `tune` measured."""

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from onnxnms.errors import warn
from onnxnms.inference.loaded import LoadedDetector
from onnxnms.spec.class_names import as_text
from onnxnms.spec.options import Options


def model_keywords(loaded: LoadedDetector, given: Mapping[str, Any]) -> dict[str, Any]:
    """All but the suppression: what the caller said of the model, and a patched file's form."""
    manifest, image = loaded.earlier or loaded.manifest, loaded.image
    own = manifest.options
    if own.static:
        warn("the settings are for exact NMS; see with `onnxnms verify` that the static form is")
    steps = {k: v for k, v in given.get("preprocessing", {}).items() if v is not None}
    # Patching again opens the sizes that an earlier patch fixed.
    before = dict(zip(image.axes, manifest.host.shapes.get(image.name, ()), strict=False))
    fixed = {
        axis: image.size_of(axis) for axis, size in before.items() if not isinstance(size, int)
    }
    size = (fixed.get("H") or steps.get("height"), fixed.get("W") or steps.get("width"))
    if all(size):
        steps = {name: value for name, value in steps.items() if name not in ("height", "width")}
    keywords = {
        **loaded.host_keywords,
        "class_names": given.get("class_names"),
        "preprocessing": steps or None,
        "batch_size": fixed.get("B"),
        "input_size": size if all(size) else None,
    }
    return {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in keywords.items()
        if value is not None
    } | own.form_keywords()


def suppression_keywords(options: Options, names: Sequence[str] | None) -> dict[str, Any]:
    keywords = options.as_keywords()
    if thresholds := options.thresholds_by_index():
        keywords["class_thresholds"] = {_named(i, names): each for i, each in thresholds.items()}
    return keywords


def with_named_classes(keywords: dict[str, Any], names: Sequence[str] | None) -> dict[str, Any]:
    """For the command, which people read, and so for the file that it must equal."""
    if "classes" not in keywords:
        return keywords
    return keywords | {"classes": [_named(index, names) for index in keywords["classes"]]}


def patch_command(model: str, keywords: Mapping[str, Any]) -> str:
    flags = dict(keywords)
    flags |= flags.pop("preprocessing", {})
    if sides := [side for side in ("height", "width") if flags.pop(side, None)]:
        warn(f"the command leaves out the {sides[0]}, which has no flag of its own; `best` has it")
    if not isinstance(flags.get("class_names", ""), str):
        flags["class_names"] = as_text(flags["class_names"])
    words = ["onnxnms", "patch", model]
    for name, value in flags.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += [f"--{flag}", _argument(value)]
    return shlex.join(words)


def _named(index: int, names: Sequence[str] | None) -> int | str:
    """A class's name, if a command line can carry it and it means no other class."""
    name = names[index] if names else ""
    is_plain = name.isprintable() and re.fullmatch(r"\w([^,=]*[^,=\s])?", name)
    return name if is_plain and list(names or ()).count(name) == 1 else index


def _argument(value: Any, separator: str = ";") -> str:
    """Lists take commas, and the levels of anchors semicolons."""
    if isinstance(value, Mapping):
        value = [f"{key}={each}" for key, each in value.items()]
    if not isinstance(value, list | tuple):
        return str(value)
    is_nested = any(isinstance(item, list | tuple) for item in value)
    return (separator if is_nested else ",").join(_argument(item, ",") for item in value)
