"""COCO's instances file."""

import json
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import pydantic

from onnxnms.errors import OnnxNmsError
from onnxnms.evaluation.labels.dataset import Dataset, Label, Labels, Sample
from onnxnms.files import read_bytes
from onnxnms.spec.records import Record

Length = Annotated[float, pydantic.Field(ge=0)]


class _Entry(Record):
    model_config = pydantic.ConfigDict(extra="ignore", coerce_numbers_to_str=True)


class _Image(_Entry):
    id: int | str
    file_name: str
    height: int | None = None
    width: int | None = None


class _Category(_Entry):
    id: int
    name: str | None = None


class _Annotation(_Entry):
    image_id: int | str
    category_id: int
    bbox: tuple[float, float, Length, Length]
    iscrowd: bool | None = False


class _Instances(_Entry):
    images: list[_Image]
    categories: list[_Category]
    annotations: list[_Annotation] = []


def read_coco(path: Path, pictures: Path) -> Dataset:
    instances = _parse(path)
    categories = sorted(instances.categories, key=lambda category: category.id)
    _check_unique(path, "categories have the id", (category.id for category in categories))
    _check_unique(path, "images have the id", (str(image.id) for image in instances.images))
    positions = {category.id: index for index, category in enumerate(categories)}
    labels: dict[str, list[Label]] = {str(image.id): [] for image in instances.images}
    for index, each in enumerate(instances.annotations):
        if str(each.image_id) not in labels or each.category_id not in positions:
            raise OnnxNmsError(
                f"{path}: annotations.{index} refers to image {each.image_id} and category "
                f"{each.category_id}, and one of them is not listed; add it"
            )
        left, top, width, height = each.bbox
        box = (left, top, left + width, top + height)
        labels[str(each.image_id)].append(
            Label(positions[each.category_id], box, bool(each.iscrowd))
        )
    samples = [
        Sample(
            _find(pictures, image.file_name),
            Labels.of(labels[str(image.id)]),
            (image.height, image.width) if image.height and image.width else None,
            image.id,
        )
        for image in instances.images
    ]
    names = tuple(category.name or str(category.id) for category in categories)
    return Dataset(samples, names, category_ids=tuple(positions))


def _parse(path: Path) -> _Instances:
    try:
        values = json.loads(read_bytes(path))
    except (ValueError, RecursionError) as error:
        raise OnnxNmsError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(values, dict):
        raise OnnxNmsError(
            f"{path} is not a COCO instances file; give one with images, annotations and categories"
        )
    return _Instances.checked(values, str(path))


def _check_unique(path: Path, what: str, values: Iterable[object]) -> None:
    for value, count in Counter(values).most_common(1):
        if count > 1:
            raise OnnxNmsError(f"{path}: {count} {what} {value}; give each its own")


def _find(pictures: Path, file_name: str) -> Path:
    """Tools write the path that a picture had on their machine, so its name alone is tried too."""
    written = pictures / file_name.replace("\\", "/")
    is_there = os.path.exists(written)  # noqa: PTH110, since Path.exists raises for a long name
    return written if is_there else pictures / written.name
