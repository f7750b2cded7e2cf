"""Class names, and which of the labels' categories each of a model's classes is."""

import difflib
import re
from collections.abc import Collection, Sequence
from pathlib import Path

import numpy as np

from onnxnms.errors import OnnxNmsError
from onnxnms.evaluation.labels.dataset import Dataset
from onnxnms.spec.class_names import read_class_names
from onnxnms.spec.records import Array

NAME_FILES = ("classes.txt", "obj.names", "data.yaml", "dataset.yaml")
NO_CATEGORY = -1
_GIVE_NAMES = "give the model's classes in order with class_names (--class-names FILE)"


def find_class_names(folder: Path) -> tuple[str, ...] | None:
    """The names in a folder of labels, or in the dataset's folder above it."""
    folder = folder.absolute()
    depth = 2 if "labels" in folder.parts[-2:] else 1  # labels/val and valid/labels
    for place in (folder, *folder.parents[:depth]):
        present = {path.name.lower(): path for path in place.glob("*.*")}
        for name in NAME_FILES:
            if name in present:
                return read_class_names(present[name])
    return None


def match_classes(
    dataset: Dataset,
    class_names: Sequence[str] | None,
    class_count: int | None,
    chosen: Collection[int] | None = None,
) -> tuple[Array, tuple[str, ...]]:
    """Return each class's category, or NO_CATEGORY, and the categories' names.

    Every labelled category needs a class, unless only the `chosen` classes are wanted.
    """
    if class_count is None:
        raise OnnxNmsError(f"the model does not say what its classes are; {_GIVE_NAMES}")
    labelled = {int(c) for sample in dataset.samples for c in sample.labels.categories}
    if class_names and dataset.names and _are_words(class_names) and _are_words(dataset.names):
        categories = _by_name(class_names, dataset.names, set() if chosen else labelled)
    else:
        categories = _by_order(dataset, class_count, max(labelled, default=0))
    if chosen:
        categories[~np.isin(np.arange(class_count), list(chosen))] = NO_CATEGORY
    if (categories == NO_CATEGORY).all():
        raise OnnxNmsError(f"the labels name none of the classes that are wanted; {_GIVE_NAMES}")
    return categories, tuple(dataset.names or class_names or map(str, range(class_count)))


def _by_name(class_names: Sequence[str], names: Sequence[str], needed: set[int]) -> Array:
    positions: dict[str, int] = {}
    for index, name in enumerate(names):
        # Roboflow lists an unused parent category, often under its child's name.
        earlier = positions.setdefault(_folded(name), index)
        if index in needed and earlier != index:
            if earlier in needed:
                raise OnnxNmsError(f"two categories are named {name!r}; merge or rename them")
            positions[_folded(name)] = index
    categories = np.array([positions.get(_folded(name), NO_CATEGORY) for name in class_names])
    if missing := [names[index] for index in sorted(needed - set(categories.tolist()))]:
        spare = [name for name in class_names if _folded(name) not in positions]
        close = difflib.get_close_matches(missing[0], spare, n=1)
        raise OnnxNmsError(
            f"the labels have {len(missing)} categories that the model has no class for "
            f"({_some(missing)}); its classes are {_some(close or class_names)}"
            f"{' and others' if close else ''}. To rename them, {_GIVE_NAMES}; "
            "to score only some, give classes (--classes)"
        )
    return categories


def _by_order(dataset: Dataset, class_count: int, highest: int) -> Array:
    count = len(dataset.names) if dataset.names else max(class_count, highest + 1)
    if count != class_count:
        raise OnnxNmsError(
            f"the model has {class_count} classes and the labels {count}, and there are no names "
            f"on both sides to match them by; correct the labels, or {_GIVE_NAMES}"
        )
    if not dataset.is_ordered and count > 1:
        raise OnnxNmsError(f"the model has no class names and the labels no order; {_GIVE_NAMES}")
    return np.arange(count)


def _are_words(names: Sequence[str]) -> bool:
    """Exporters fill in "0" or "class0" where they know no name."""
    return not all(re.fullmatch(r"(class ?)?\d+", _folded(name)) for name in names)


def _folded(name: str) -> str:
    return " ".join(re.sub("[_-]", " ", name).casefold().split())


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (", ..." if len(names) > 5 else "")
