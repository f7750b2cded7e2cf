"""The steps of `tune`, in order."""

import os
import shlex
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from onnxnms.errors import OnnxNmsError, warn
from onnxnms.evaluation import evaluate, tuning
from onnxnms.evaluation.objectives import OBJECTIVES
from onnxnms.evaluation.outcomes import Tuning
from onnxnms.evaluation.photos import Progress
from onnxnms.evaluation.report import write_report
from onnxnms.evaluation.search import SCORE_GRID
from onnxnms.files import PathLike, check_writable
from onnxnms.inference.loaded import LoadedDetector
from onnxnms.inference.pipeline import Pipeline
from onnxnms.inference.settings import MEASURING
from onnxnms.patching.read import ModelSource
from onnxnms.runtime.preprocess import PLAIN_VIEW
from onnxnms.spec.methods import DECAY_PARAMETERS
from onnxnms.spec.options import Options
from onnxnms.spec.request import Request
from onnxnms.workflows.patch import write_patched


def tune_model(
    model: ModelSource,
    data: PathLike,
    images: PathLike | None,
    plan: tuning.TuningPlan,
    output: PathLike | None,
    report: PathLike | None,
    progress: Progress,
    options: Mapping[str, Any],
) -> Tuning:
    goal = OBJECTIVES[plan.objective]
    evaluate.check_ready(report, model, data)
    if output is not None:
        check_writable(output, inputs=(model, data))
        if report is not None and Path(report).resolve() == Path(output).resolve():
            raise OnnxNmsError(f"the model and the report would both be {output}; name two files")
    pinned = {name: value for name, value in options.items() if value is not None}
    defaults = {"score_threshold": SCORE_GRID[0]} if goal.searches_threshold else MEASURING
    # The search sets these, each for the methods that read it.
    unsearched = {k: v for k, v in pinned.items() if k not in DECAY_PARAMETERS}
    Options.checked({name: pinned[name] for name in pinned.keys() - unsearched.keys()})
    loaded = LoadedDetector(model, unsearched, defaults)
    pipeline = Pipeline(loaded)
    if loaded.is_replaced or loaded.views != [PLAIN_VIEW]:
        raise OnnxNmsError(
            "tune needs the candidates of one view, and a model with NMS inside keeps them to "
            "itself; export it without NMS, or compare settings with `onnxnms eval`"
        )

    photos = evaluate.labelled_photos(loaded, data, images)
    floor = loaded.options.score_threshold
    pools = [pipeline.candidates(pipeline.run(each), floor).pool for each in photos.read(progress)]
    choosing, held_out = tuning.split(evaluate.labelled_pools(pipeline, photos, pools), plan)
    trials = tuning.search(choosing, loaded.options, goal, progress, pinned)
    settings, hard = tuning.best_of_each_kind(trials, goal, bool(pinned.get("box_voting")))
    finalists = tuning.judge(held_out, settings, hard, plan, progress)
    evaluate.warn_if_near_zero(finalists[0].result)

    others, path = _other_keywords(loaded), evaluate.model_path(model)
    best = settings[0].as_keywords() | others
    outcome = Tuning(
        plan.objective,
        finalists,
        trials,
        (len(choosing.pools), len(held_out.pools)),
        photos.skipped,
        best,
        command=_command(path, best),
        hard_command=_command(path, hard.as_keywords() | others),
    )
    if report is not None:
        write_report(report, Path(path).name, outcome)
    if output is not None:
        outcome = replace(
            outcome, path=write_patched(model, output, (), None, Request.from_keywords(best)).path
        )
    return outcome


def _other_keywords(loaded: LoadedDetector) -> dict[str, Any]:
    """The layout that was given, and the form that a patched file has."""
    own = loaded.manifest.options
    if own.static:
        warn("the settings are for exact NMS; see with `onnxnms verify` that the static form is")
    host = {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in loaded.host_keywords.items()
    }
    return host | own.form_keywords()


def _command(model: str, keywords: Mapping[str, Any]) -> str:
    words = ["onnxnms", "patch", model]
    for name, value in keywords.items():
        flag = name.replace("_", "-")
        if isinstance(value, bool):
            words.append(f"--{flag}" if value else f"--no-{flag}")
        else:
            words += [f"--{flag}", _argument(value)]
    return shlex.join(words)


def _argument(value: Any, separator: str = ";") -> str:
    """Lists take commas, and the levels of anchors semicolons."""
    if not isinstance(value, list | tuple):
        return str(value)
    is_nested = any(isinstance(item, list | tuple) for item in value)
    return (separator if is_nested else ",").join(_argument(item, ",") for item in value)
