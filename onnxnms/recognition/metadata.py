"""What an exporter says about a host in its metadata, as Ultralytics and YOLOv5 write it."""

import ast
from collections.abc import Mapping
from typing import Any, NamedTuple

from onnxnms.errors import notify
from onnxnms.spec.layouts.preprocessing import LONGEST_SIDE

LONGEST_VALUE = 1 << 20  # characters: the names of 20,000 classes take half of it


class Metadata(NamedTuple):
    names: tuple[str, ...] | None
    task: str | None
    keypoint_shape: tuple[int, int] | None  # points, and the values of each
    input_size: tuple[int, int] | None  # height and width
    nms_free: bool
    has_nms: bool  # the exporter was asked to add one


def read_metadata(properties: Mapping[str, str]) -> Metadata:
    def word(key: str) -> str:
        return properties.get(key, "").strip().lower()

    names = _names(_literal(properties.get("names", "")))
    if names is None and "names" in properties:
        notify(
            "the metadata's `names` is not a list of class names, or a dict of them by index, "
            "so it is ignored; give class_names in a layout file to have names"
        )
    arguments = _literal(properties.get("args", ""))
    return Metadata(
        names=names,
        task=word("task") or None,
        keypoint_shape=_pair(_literal(properties.get("kpt_shape", ""))),
        input_size=_pair(_literal(properties.get("imgsz", ""))),
        nms_free=word("end2end") == "true" or "detr" in word("head"),
        has_nms=isinstance(arguments, dict) and arguments.get("nms") is True,
    )


def _literal(text: str) -> Any:
    """Parse Python's or JSON's way of writing a list or dict. Nothing is evaluated."""
    try:
        return ast.literal_eval(text.strip()) if len(text) <= LONGEST_VALUE else None
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return None


def _names(listed: Any) -> tuple[str, ...] | None:
    if isinstance(listed, dict):
        by_index = {str(index): name for index, name in listed.items()}
        listed = [by_index.get(str(index)) for index in range(len(listed))]
    if not isinstance(listed, list | tuple) or not listed:
        return None
    if not all(isinstance(name, str | int | float) for name in listed):
        return None
    # An escape in the text can make a lone surrogate, which no file can hold.
    return tuple(str(name).encode(errors="replace").decode() for name in listed)


def _pair(listed: Any) -> tuple[int, int] | None:
    match listed:
        case [int(first), int(second)] if 0 < first <= LONGEST_SIDE and 0 < second <= LONGEST_SIDE:
            return first, second
    return None
