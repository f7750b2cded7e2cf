"""Pascal VOC's XML files, one for each picture."""

import math
from collections.abc import Mapping
from pathlib import Path
from xml.etree import ElementTree

from onnxnms.errors import OnnxNmsError
from onnxnms.evaluation.labels.dataset import Dataset, Label, Labels, Sample
from onnxnms.files import read_bytes


def read_voc(files: Mapping[Path, Path], names: tuple[str, ...] | None) -> Dataset:
    """`files` gives each picture's labels. Only `names` puts the categories in an order."""
    positions = {name: index for index, name in enumerate(names or ())}
    samples = []
    for picture, path in files.items():
        try:
            root = ElementTree.fromstring(read_bytes(path))
            if root.tag != "annotation":
                raise ValueError(f"it starts with <{root.tag}>, and VOC's with <annotation>")
            labels = [_label(element, positions) for element in root.findall("object")]
            samples.append(Sample(picture, Labels.of(labels), _size(root)))
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise OnnxNmsError(f"{path} is not a VOC annotation: {error}") from None
    return Dataset(samples, tuple(positions), is_ordered=tuple(positions) == names)


def _label(element: ElementTree.Element, positions: dict[str, int]) -> Label:
    if not (name := element.findtext("name", "").strip()):
        raise ValueError("an object has no name")
    box = [_number(element, f"bndbox/{key}") for key in ("xmin", "ymin", "xmax", "ymax")]
    if box[2] < box[0] or box[3] < box[1]:
        raise ValueError(f"the box {box} ends before it starts")
    is_difficult = element.findtext("difficult", "").strip().lower() in ("1", "true")
    return Label(positions.setdefault(name, len(positions)), box, is_difficult=is_difficult)


def _size(root: ElementTree.Element) -> tuple[int, int] | None:
    keys = ("size/height", "size/width")
    if not all(root.findtext(key, "").strip() for key in keys):
        return None
    height, width = (round(_number(root, key)) for key in keys)
    return (height, width) if height and width else None


def _number(element: ElementTree.Element, key: str) -> float:
    return as_number(element.findtext(key, ""), key)


def as_number(text: str, key: str) -> float:
    try:
        if math.isfinite(value := float(text)):
            return value
    except ValueError:
        pass
    raise ValueError(f"{key} is {text.strip()[:40]!r}, which is not a number")
