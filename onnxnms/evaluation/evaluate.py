"""The steps of `evaluate`, in order."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from onnxnms.errors import OnnxNmsError, require, warn
from onnxnms.evaluation.labels import match_classes, read_dataset
from onnxnms.evaluation.labels.classes import NO_CATEGORY
from onnxnms.evaluation.objectives import OBJECTIVES
from onnxnms.evaluation.outcomes import Evaluation
from onnxnms.evaluation.photos import Guesses, LabelledPhotos, Progress
from onnxnms.evaluation.report import write_report
from onnxnms.evaluation.scoring import Result, score
from onnxnms.evaluation.search import LabelledPools, sweep
from onnxnms.files import PathLike, check_writable
from onnxnms.inference.loaded import LoadedDetector
from onnxnms.inference.pipeline import Pipeline
from onnxnms.inference.pool import Pool
from onnxnms.inference.settings import MEASURING, counterpart, describe
from onnxnms.patching.read import ModelSource

SUSPICIOUS_AP = 0.01


def evaluate_model(
    model: ModelSource,
    data: PathLike,
    images: PathLike | None,
    report: PathLike | None,
    progress: Progress,
    options: Mapping[str, Any],
) -> Evaluation:
    check_ready(report, model, data)
    loaded = LoadedDetector(model, options, MEASURING)
    pipeline = Pipeline(loaded)
    photos = labelled_photos(loaded, data, images)
    asked, baked = loaded.options, loaded.own_options
    settings = [asked, counterpart(asked)]
    labels = [describe(each) + (", static" if each.static else "") for each in settings]
    cuts_more = baked.score_threshold > asked.score_threshold
    shows_baked = loaded.is_as_shipped and cuts_more and baked.classes == asked.classes
    if shows_baked:
        settings.append(baked)
        labels.append(f"the file as it is: {describe(baked)}, score {baked.score_threshold:g}")

    sweeps = report is not None and not loaded.is_replaced
    guesses: list[list[Guesses]] = []
    pools, inexact = [], 0
    for picture in photos.read(progress):
        runs = pipeline.run(picture) if sweeps else ()
        found = pipeline.detect(picture, settings, runs)
        guesses.append([photos.guesses(each) for each in found])
        inexact += not found[0].exact
        if sweeps:
            pools.append(pipeline.candidates(runs, asked.score_threshold).pool)

    rows = zip(zip(*guesses, strict=True), settings, labels, strict=True)
    results = [score(photos.labels, own, photos.names, each, label) for own, each, label in rows]
    if loaded.is_as_shipped and cuts_more:
        _warn_of_baked(baked.score_threshold, results)
    if inexact:
        warn(
            f"the static form ran out of candidates or rounds on {inexact} of {len(guesses)} "
            "pictures, which lowers its figures; it is meant for higher score thresholds"
        )
    warn_if_near_zero(results[0])
    bench = labelled_pools(pipeline, photos, pools)
    trials = sweep(bench, asked, OBJECTIVES["ap"], progress) if sweeps else []
    evaluation = Evaluation(results, len(guesses), photos.skipped, trials)
    if report is not None:
        write_report(report, Path(model_path(model)).name, evaluation)
    return evaluation


def check_ready(report: PathLike | None, *inputs: object) -> None:
    """Refuse now what would otherwise fail after the long work."""
    require("faster_coco_eval", "eval")
    if report is not None:
        require("matplotlib", "eval")
        check_writable(report, inputs=inputs)


def labelled_photos(
    loaded: LoadedDetector, data: PathLike, images: PathLike | None
) -> LabelledPhotos:
    dataset = read_dataset(data, images, loaded.keypoint_count)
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
    return LabelledPhotos(dataset, categories, names)


def labelled_pools(
    pipeline: Pipeline, photos: LabelledPhotos, pools: Sequence[Pool]
) -> LabelledPools:
    return LabelledPools(
        pools,
        photos.labels,
        photos.names,
        lambda pool, options: photos.guesses(pipeline.suppress(pool, options)),
    )


def warn_if_near_zero(result: Result) -> None:
    if result.ap < SUSPICIOUS_AP:
        warn(
            "the AP is near zero; check the order of the classes and the preprocessing, "
            "by drawing a picture with `onnxnms detect`"
        )


def model_path(model: ModelSource) -> str:
    return os.fspath(model) if isinstance(model, str | os.PathLike) else "MODEL.onnx"


def _warn_of_baked(threshold: float, results: Sequence[Result]) -> None:
    asked = results[0]
    cost = f" from {100 * asked.ap:.2f} to {100 * results[2].ap:.2f}" if results[2:] else ""
    if results[2:] and results[2].ap >= asked.ap:
        cost = " on other pictures, though not on these"
    warn(
        f"the file's baked score threshold {threshold:g} would lower its AP{cost}; it is "
        f"measured here at {asked.options.score_threshold:g}, so patch it so for other tools"
    )
