"""The steps of `evaluate`, in order."""

from collections.abc import Mapping, Sequence
from typing import Any

from onnxnms.errors import listening, warn
from onnxnms.evaluation import preparing
from onnxnms.evaluation.objectives import OBJECTIVES
from onnxnms.evaluation.outcomes import Evaluation
from onnxnms.evaluation.photos import Guesses, LabelledPhotos, Progress
from onnxnms.evaluation.report import write_report
from onnxnms.evaluation.scoring import Result, score
from onnxnms.evaluation.search import sweep
from onnxnms.files import PathLike
from onnxnms.inference.loaded import LoadedDetector
from onnxnms.inference.pipeline import Pipeline
from onnxnms.inference.settings import MEASURING, counterpart, describe
from onnxnms.patching.read import ModelSource
from onnxnms.spec.options import Options


def evaluate_model(
    model: ModelSource,
    where: preparing.Where,
    report: PathLike | None,
    progress: Progress,
    options: Mapping[str, Any],
) -> Evaluation:
    preparing.check_ready(report, model, where.data)
    with listening() as warnings:
        loaded = LoadedDetector(model, options, {**MEASURING, "class_thresholds": None})
        has_own_classes = loaded.options.classes == loaded.own_options.classes
        photos = preparing.labelled_photos(loaded, where)
        sweeps = report is not None and not loaded.is_replaced
        evaluation = _measure(loaded, photos, has_own_classes, sweeps, progress)
    if report is not None:
        path = preparing.model_path(model)
        write_report(report, path, evaluation, photos.samples, photos.names, warnings)
    return evaluation


def _measure(
    loaded: LoadedDetector,
    photos: LabelledPhotos,
    has_own_classes: bool,
    sweeps: bool,
    progress: Progress,
) -> Evaluation:
    pipeline, asked, baked = Pipeline(loaded), loaded.options, loaded.own_options
    settings = [asked, counterpart(asked)]
    labels = [describe(each) + (", static" if each.static else "") for each in settings]
    cuts_more = loaded.is_as_shipped and _highest_threshold(baked) > _highest_threshold(asked)
    if cuts_more and has_own_classes:
        settings.append(baked)
        by_class = " or a class's own" * bool(baked.class_thresholds)
        threshold = f"score {baked.score_threshold:g}{by_class}"
        labels.append(f"the file as it is: {describe(baked)}, {threshold}")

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
    if cuts_more:
        _warn_of_baked(_highest_threshold(baked), results)
    if inexact:
        warn(
            f"the static form ran out of candidates or rounds on {inexact} of {len(guesses)} "
            "pictures, which lowers its figures; it is meant for higher score thresholds"
        )
    preparing.warn_if_implausible(results[0], photos.labels, photos)
    bench = preparing.bench_of(pipeline, photos, pools)
    trials = sweep(bench, asked, OBJECTIVES["ap"], progress) if sweeps else []
    return Evaluation(results, len(guesses), photos.skipped, trials, photos.split, photos.origin)


def _highest_threshold(options: Options) -> float:
    return max([options.score_threshold, *(options.class_thresholds or {}).values()])


def _warn_of_baked(threshold: float, results: Sequence[Result]) -> None:
    asked = results[0]
    cost = f" from {100 * asked.ap:.2f} to {100 * results[2].ap:.2f}" if results[2:] else ""
    if results[2:] and results[2].ap >= asked.ap:
        cost = " on other pictures, though not on these"
    warn(
        f"the file's baked score threshold {threshold:g} would lower its AP{cost}; it is "
        f"measured here at {asked.options.score_threshold:g}, so patch it so for other tools"
    )
