"""The steps of `tune`, in order."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxnms.errors import OnnxNmsError, listening
from onnxnms.evaluation import command, preparing
from onnxnms.evaluation.objectives import OBJECTIVES
from onnxnms.evaluation.outcomes import Tuning
from onnxnms.evaluation.photos import LabelledPhotos, Progress
from onnxnms.evaluation.report import write_report
from onnxnms.evaluation.search import SCORE_GRID, Bench
from onnxnms.evaluation.tuning import FOLDS, TuningPlan, decide
from onnxnms.files import PathLike, check_writable
from onnxnms.inference.loaded import LoadedDetector
from onnxnms.inference.pipeline import Pipeline
from onnxnms.inference.settings import MEASURING
from onnxnms.patching.read import ModelSource
from onnxnms.spec.methods import DECAY_PARAMETERS
from onnxnms.spec.options import Suppression
from onnxnms.spec.request import Request
from onnxnms.workflows.patch import write_patched


def tune_model(
    model: ModelSource,
    where: preparing.Where,
    plan: TuningPlan,
    output: PathLike | None,
    report: PathLike | None,
    progress: Progress,
    options: Mapping[str, Any],
) -> Tuning:
    preparing.check_ready(report, model, where.data)
    if output is not None:
        check_writable(output, inputs=(model, where.data))
        if report is not None and Path(report).resolve() == Path(output).resolve():
            raise OnnxNmsError(f"the model and the report would both be {output}; name two files")
    given = {name: value for name, value in options.items() if value is not None}
    asked = Suppression.checked({k: v for k, v in given.items() if k in Suppression.model_fields})
    pinned = asked.model_dump(exclude_unset=True)

    with listening() as warnings:
        loaded, photos, bench = keep_candidates(model, where, plan, given, progress)
        decision = decide(bench, loaded.options, plan, pinned, progress)
        preparing.warn_if_implausible(decision.finalists[0].result, decision.judging.labels, photos)

        path, names = preparing.model_path(model), loaded.class_names
        others = command.model_keywords(loaded, given)
        yardstick = next(each for each in decision.finalists if not each.gains)
        best, hard = (
            command.suppression_keywords(each.result.options, names) | others
            for each in (decision.finalists[0], yardstick)
        )
        named, hard = (command.with_named_classes(each, names) for each in (best, hard))
        outcome = Tuning(
            plan.objective,
            decision.finalists,
            decision.trials,
            (len(decision.choosing.numbers), len(decision.judging.numbers)),
            photos.skipped,
            best,
            command=command.patch_command(path, named),
            hard_command=command.patch_command(path, hard),
            value=decision.value,
            folds=None if plan.holdout else min(FOLDS, len(bench.numbers)),
            split=photos.split,
            origin=photos.origin,
        )
        if output is not None:
            written = write_patched(model, output, (), None, Request.from_keywords(named))
            outcome = replace(outcome, path=written.path)
    if report is not None:
        write_report(report, path, outcome, decision.judging.samples, photos.names, warnings)
    return outcome


def keep_candidates(
    model: ModelSource,
    where: preparing.Where,
    plan: TuningPlan,
    given: Mapping[str, Any],
    progress: Progress,
) -> tuple[LoadedDetector, LabelledPhotos, Bench]:
    """Run the detector once on each photo."""
    is_searched = OBJECTIVES[plan.objective].searches_threshold
    defaults = {"score_threshold": SCORE_GRID[0]} if is_searched else MEASURING
    # The search sets these, each for the methods that read it.
    unsearched = {name: value for name, value in given.items() if name not in DECAY_PARAMETERS}
    loaded = LoadedDetector(model, unsearched, {**defaults, "class_thresholds": None})
    if loaded.is_replaced or not loaded.has_one_view:
        raise OnnxNmsError(
            "tune needs the candidates of one view, and a model with NMS inside keeps them to "
            "itself; export it without NMS, or compare settings with `onnxnms eval`"
        )
    photos = preparing.labelled_photos(loaded, where)
    pipeline, floor = Pipeline(loaded), loaded.options.score_threshold
    pools = [pipeline.candidates(pipeline.run(each), floor).pool for each in photos.read(progress)]
    return loaded, photos, preparing.bench_of(pipeline, photos, pools)
