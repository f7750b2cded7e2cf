"""CVAT's own format for pictures: one XML file for them all."""

import math
from collections.abc import Sequence
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from onnxnms.errors import OnnxNmsError, listed, warn
from onnxnms.evaluation.labels.dataset import Dataset, Label, Labels, Sample
from onnxnms.evaluation.labels.paths import find_pictures
from onnxnms.evaluation.labels.voc import as_number
from onnxnms.files import read_bytes

_SHAPES = ("box", "polygon", "mask", "ellipse")  # those with an area


def subsets(path: Path) -> list[str]:
    """The splits of a project's export. A task's export has none."""
    names = (image.get("subset", "") for image in _parse(path).findall("image"))
    return list(filter(None, dict.fromkeys(names)))


def read_cvat(path: Path, folders: Sequence[Path], subset: str | None) -> Dataset:
    root = _parse(path)
    images = [each for each in root.findall("image") if subset in (None, each.get("subset"))]
    declared = (each.findtext("name", "").strip() for each in root.findall("meta/*/labels/label"))
    positions = {name: index for index, name in enumerate(dict.fromkeys(declared))}
    declared_count, samples = len(positions), []
    pictures = find_pictures([image.get("name", "") for image in images], folders, path)
    for image, picture in zip(images, pictures, strict=True):
        try:
            labels = [_label(shape, positions) for shape in image if shape.tag in _SHAPES]
            height, width = (round(as_number(image.get(k, "0"), k)) for k in ("height", "width"))
        except ValueError as error:
            raise OnnxNmsError(f"{path}, at {image.get('name')}: {error}") from None
        samples.append(Sample(picture, Labels.of(labels), (height, width) if width else None))
    if others := sorted({shape.tag for image in images for shape in image} - {*_SHAPES, "tag"}):
        warn(f"{path} has shapes that give no box, which are left out: {listed(others)}")
    return Dataset(samples, tuple(positions), is_ordered=len(positions) == declared_count)


def _parse(path: Path) -> Element:
    try:
        root = ElementTree.fromstring(read_bytes(path))
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise OnnxNmsError(f"{path} is not valid XML: {error}") from None
    if root.tag != "annotations":
        raise OnnxNmsError(f"give the folder that holds the label files, not {path}")
    if root.find("image") is None:
        raise OnnxNmsError(
            f'{path} lists no picture; export the labels as "CVAT for images", not for video'
        )
    return root


def _label(shape: Element, positions: dict[str, int]) -> Label:
    if not (name := shape.get("label", "").strip()):
        raise ValueError("a shape has no label")
    switches = {
        each.get("name", "").lower()
        for each in shape.findall("attribute")
        if (each.text or "").strip().lower() in ("1", "true")
    }
    category = positions.setdefault(name, len(positions))
    is_crowd = bool(switches & {"is_crowd", "iscrowd"})
    return Label(category, _upright_box(shape), is_crowd, "difficult" in switches)


def _upright_box(shape: Element) -> list[float]:
    def numbers(*keys: str) -> list[float]:
        return [as_number(shape.get(key, ""), key) for key in keys]

    if shape.tag == "polygon":
        pairs = (pair.partition(",")[::2] for pair in shape.get("points", "").split(";"))
        points = np.array([[as_number(text, "points") for text in pair] for pair in pairs])
        return [*points.min(axis=0), *points.max(axis=0)]
    if shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
    elif shape.tag == "mask":
        left, top, width, height = numbers("left", "top", "width", "height")
        x, y, across, down = left + width / 2, top + height / 2, width / 2, height / 2
    else:
        left, top, right, bottom = numbers("xtl", "ytl", "xbr", "ybr")
        across, down = (right - left) / 2, (bottom - top) / 2
        x, y = left + across, top + down
    if across < 0 or down < 0:
        raise ValueError(f"a {shape.tag} ends before it starts")
    angle = math.radians(as_number(shape.get("rotation", "0"), "rotation"))
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    reach = math.hypot if shape.tag == "ellipse" else lambda first, second: first + second
    across, down = reach(across * cos, down * sin), reach(across * sin, down * cos)
    return [x - across, y - down, x + across, y + down]
