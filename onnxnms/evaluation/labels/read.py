"""From what a caller names to the labelled pictures of one split."""

import os
from pathlib import Path

from onnxnms.errors import OnnxNmsError, listed, warn
from onnxnms.evaluation.labels.coco import read_coco
from onnxnms.evaluation.labels.cvat import read_cvat
from onnxnms.evaluation.labels.dataset import Dataset
from onnxnms.evaluation.labels.folders import Pairs, pair_folders, pair_image_set, pair_listed
from onnxnms.evaluation.labels.names import describe_labels, is_yaml
from onnxnms.evaluation.labels.paths import (
    LABEL_FOLDERS,
    child,
    exists,
    labels_beside,
    pictures_beside,
)
from onnxnms.evaluation.labels.splits import (
    UNSPLIT,
    Source,
    choose_split,
    find_splits,
    split_of_file,
)
from onnxnms.evaluation.labels.voc import read_voc
from onnxnms.evaluation.labels.yolo import read_yolo
from onnxnms.files import PathLike


def read_dataset(
    data: PathLike, images: PathLike | None, keypoint_count: int = 0, split: str | None = None
) -> Dataset:
    """`keypoint_count` is the model's."""
    path, pictures = Path(data), None if images is None else Path(images)
    if not exists(path):
        raise OnnxNmsError(f"there are no labels at {path}; check the path")
    if pictures and not (exists(pictures) and pictures.is_dir()):
        raise OnnxNmsError(f"there is no folder {pictures}; give the one that holds the pictures")
    splits = find_splits(path, pictures) or {UNSPLIT: Source(path)}
    name = choose_split(list(splits), split, path)
    source = splits[name]
    if pictures and name:
        pictures = child(pictures, name.lower()) or pictures
    if source.labels.is_dir() or is_yaml(source.labels):
        dataset = _read_pairs(_pairs(source, name, pictures), source.labels, path, keypoint_count)
    else:
        folders = [pictures] if pictures else _usual_folders(source.labels, name)
        if source.labels.suffix.lower() == ".xml":
            dataset = read_cvat(source.labels, folders, name or None)
        else:
            dataset = read_coco(source.labels, folders)
        dataset = dataset._replace(origin=f"Labels from {_shown(source.labels)}")
    if name:
        others = [other for other in splits if other != name]
        choice = f" (--split also takes {listed(others)})" if others else ""
        dataset = dataset._replace(split=name, origin=f"Split {name}{choice}. {dataset.origin}")
    return dataset


def _usual_folders(labels: Path, split: str) -> list[Path]:
    """Where the pictures of a COCO or CVAT file may be."""
    own, split = labels.parent, (split or split_of_file(labels)).lower()
    roots = [own, own.absolute().parent] if own.absolute().name.lower() in LABEL_FOLDERS else [own]
    places = [place for root in roots for place in (child(root, "images"), root) if place]
    return [*filter(None, (child(place, split) for place in places)), *places]


def _pairs(source: Source, split: str, pictures: Path | None) -> Pairs:
    if source.root is None:
        pictures = pictures or pictures_beside(source.labels)
        if source.entries:
            return pair_image_set(source.entries[0], source.labels, pictures)
        return pair_folders(source.labels, pictures)
    pairs: Pairs = {}
    for entry in source.entries:
        if not exists(entry):
            raise OnnxNmsError(
                f"{source.labels} has its {split} pictures at {entry}, which is not there; "
                f"correct its path or {split}, or give the dataset's root or its folder of labels"
            )
        if entry.is_dir():
            inner = child(entry, "images") or entry  # some name the split's folder
            pairs |= pair_folders(labels_beside(inner), pictures or inner)
        else:
            pairs |= pair_listed(entry, [entry.parent, source.root], pictures)
    return pairs


def _read_pairs(pairs: Pairs, source: Path, data: Path, keypoint_count: int) -> Dataset:
    labelled = {picture: path for picture, path in pairs.items() if path}
    first, unlabelled = next(iter(labelled.values())), len(pairs) - len(labelled)
    folder, yaml = source, None
    if not source.is_dir():
        parents = {os.path.normpath(path.absolute().parent) for path in labelled.values()}
        folder, yaml = Path(os.path.commonpath(parents)), source
    described = describe_labels(folder, yaml, is_chosen=yaml == data)
    if first.suffix.lower() == ".xml":
        kind, dataset = "VOC", read_voc(labelled, described.names)
    else:
        kind, dataset = "YOLO", read_yolo(pairs, described, keypoint_count)
        if unlabelled > len(labelled):
            warn(
                f"only {len(labelled)} of the {len(pairs)} pictures have a label file; "
                "the others count as showing no object"
            )
    names = f", named by {_shown(described.path)}" if described.path else ""
    return dataset._replace(origin=f"{kind} labels from {_shown(folder)}{names}")


def _shown(path: Path) -> Path:
    whole = path.absolute()
    return whole.relative_to(Path.cwd()) if whole.is_relative_to(Path.cwd()) else path
