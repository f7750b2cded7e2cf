"""The steps that `evaluate` and `tune` share."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from onnxnms.errors import OnnxNmsError, listed, notify, require, warn
from onnxnms.evaluation.confusion import warn_of_another_order
from onnxnms.evaluation.labels import Labels, match_classes, read_dataset
from onnxnms.evaluation.labels.classes import NO_CATEGORY
from onnxnms.evaluation.matching import Judged, by_coco_rule
from onnxnms.evaluation.photos import LabelledPhotos
from onnxnms.evaluation.scoring import Result
from onnxnms.evaluation.search import Bench
from onnxnms.files import PathLike, check_writable
from onnxnms.inference.loaded import LoadedDetector
from onnxnms.inference.pipeline import Pipeline
from onnxnms.inference.pool import Pool
from onnxnms.patching.read import ModelSource
from onnxnms.spec.options import Options

SUSPICIOUS_AP = 0.01


class Where(NamedTuple):
    """The keywords that say where the labelled pictures are."""

    data: PathLike
    images: PathLike | None = None
    split: str | None = None


def check_ready(report: PathLike | None, *inputs: object) -> None:
    """Refuse now what would otherwise fail after the long work."""
    require("faster_coco_eval", "eval")
    if report is not None:
        require("matplotlib", "eval")
        check_writable(report, inputs=inputs)


def labelled_photos(loaded: LoadedDetector, where: Where) -> LabelledPhotos:
    """Read the labels, and narrow the detector's options to the classes that they list."""
    dataset = read_dataset(where.data, where.images, loaded.keypoint_count, where.split)
    chosen = loaded.options.class_indices(loaded.class_count)
    categories, names = match_classes(dataset, loaded.class_names, loaded.class_count, chosen)
    if unlisted := [index for index in chosen or () if categories[index] == NO_CATEGORY]:
        name = (loaded.class_names or ())[unlisted[0]]
        raise OnnxNmsError(
            f"the labels have no category {name!r}; leave it out of classes, "
            "or rename it with class_names"
        )
    if loaded.is_rotated:
        warn("rotated boxes are scored by the upright boxes around them, so this is no rotated AP")
    scored = np.flatnonzero(categories != NO_CATEGORY).tolist()
    if len(scored) < len(categories):
        if chosen is None:
            _narrow(loaded, scored)
        some = listed([names[categories[index]] for index in scored])
        scope = f"Scored: {len(scored)} of the model's {len(categories)} classes ({some})"
        dataset = dataset._replace(origin=f"{dataset.origin}. {scope}")
    return LabelledPhotos(dataset, categories, names)


def _narrow(loaded: LoadedDetector, scored: Sequence[int]) -> None:
    """The other classes would take rows of max_detections, and so lower the figures."""
    sees_classes = all(site.has_class_axis or site.labels for site in loaded.manifest.sites)
    if loaded.options.class_agnostic:
        notify(
            "with class_agnostic, the classes that the labels do not list still suppress and take "
            "rows; to leave them out, give classes (--classes)"
        )
    elif not sees_classes:
        notify("the model's NMS sees no classes, so those that the labels do not list take rows")
    else:
        loaded.options = loaded.options.replace(classes=scored)


def bench_of(pipeline: Pipeline, photos: LabelledPhotos, pools: Sequence[Pool]) -> Bench:
    def run(number: int, options: Options) -> Judged:
        found = pipeline.suppress(pools[number], options)
        return by_coco_rule(photos.samples[number].labels, photos.guesses(found))

    return Bench(range(len(pools)), photos.samples, photos.names, photos.categories, run)


def warn_if_implausible(result: Result, labels: Sequence[Labels], photos: LabelledPhotos) -> None:
    warn_of_another_order(labels, result.guesses, photos.names)
    if result.ap < SUSPICIOUS_AP:
        warn(
            "the AP is near zero; check the order of the classes and the preprocessing, "
            "by drawing a picture with `onnxnms detect`"
        )


def model_path(model: ModelSource) -> str:
    return os.fspath(model) if isinstance(model, str | os.PathLike) else "MODEL.onnx"
