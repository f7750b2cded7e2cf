"""Remake the figures and plots of docs/when-soft-nms-helps.md and docs/evaluate.md.

It needs the models and labelled photos in ../shared. `crowded` and `ordinary` run the tuner on
kept candidates. Each other job has a process of its own, and prints its time and peak memory.
"""

import functools
import multiprocessing
import resource
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import click
import numpy as np

import onnxnms
from onnxnms.cli.output import echo, echo_table
from onnxnms.evaluation import plots
from onnxnms.evaluation.matching import among_overlapping, gather, match
from onnxnms.evaluation.objectives import OBJECTIVES, interval
from onnxnms.evaluation.photos import silently
from onnxnms.evaluation.preparing import Where
from onnxnms.evaluation.search import SCORE_GRID
from onnxnms.evaluation.tune import keep_candidates
from onnxnms.evaluation.tuning import TuningPlan, decide
from onnxnms.inference.settings import describe

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared"
LABELS = SHARED / "coco" / "instances.json"
MODELS = ("yolov8n_int8", "yolov5n_fp16", "yolox_nano")
TUNED_MODELS = {
    "yolox_nano": "models/yolox_nano",
    "yolov5n_320": "wild/float/yolov5n_320",
    "yolov8n": "wild/float/yolov8n",
}


def _job(function, model, keywords):
    keywords = {"data": LABELS, "images": SHARED / "coco" / "images"} | keywords
    outcome = getattr(onnxnms, function)(SHARED / "models" / f"{model}.onnx", **keywords)
    return outcome, resource.getrusage(resource.RUSAGE_SELF)


def measure(function, model, **keywords):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        outcome, usage = pool.submit(_job, function, model, keywords).result()
    cost = f"{usage.ru_utime + usage.ru_stime:.0f} CPU s, peak {usage.ru_maxrss / 1024:.0f} MB"
    echo(f"{function} {model} {keywords}: {outcome.introduction()}; {cost}")
    echo_table(*outcome.table())
    echo()
    return outcome


def defaults():
    for model in MODELS:
        for method in ("gaussian", "linear"):
            measure("evaluate", model, method=method)


def kept(model, dataset):
    """The photos of a dataset, on which the model and each setting run only once."""
    where, given = Where(SHARED / dataset / "instances.json"), {"class_names": "coco", "threads": 1}
    path = SHARED / f"{TUNED_MODELS[model]}.onnx"
    loaded, _, bench = keep_candidates(path, where, TuningPlan(), given, silently)
    return bench._replace(run=functools.cache(bench.run)), loaded.options


def cells(bench, judged, yardstick, names=("ap", "recall")):
    """Each figure, with its gain over the yardstick's detections and that gain's interval."""
    own, other = (gather(bench.labels, each, len(bench.names)) for each in (judged, yardstick))
    for objective in (OBJECTIVES[name] for name in names):
        low, high = interval(objective.resampled(own, 0) - objective.resampled(other, 0))
        gain = objective.of(own) - objective.of(other)
        yield objective.shown(objective.of(own))
        yield "{} ({} to {})".format(*(objective.shown(x, "+") for x in (gain, low, high)))


def run_all(bench, options):
    return [bench.run(number, options) for number in bench.numbers]


def what_each_part_adds(bench, hard):
    linear, rows = hard.replace(method="linear", iou_threshold=0.6), []
    for options in (hard, linear, hard.replace(box_voting=0.8), linear.replace(box_voting=0.8)):
        judged = run_all(bench, options)
        pairs = map(among_overlapping, bench.labels, (each.guesses for each in judged))
        close = match(*zip(*pairs, strict=True), len(bench.names))
        figures = (f"{100 * OBJECTIVES[name].of(close):.2f}" for name in ("ap", "recall"))
        rows.append([describe(options), *cells(bench, judged, run_all(bench, hard)), *figures])
    overlapping = f"AP of {close.objects.sum()} overlapping"
    echo_table(["settings", "AP", "gain", "AR@100", "gain", overlapping, "their AR@100"], rows)


def on_unseen_photos(bench, base, hard, folds, seeds):
    """All of `tune` on the other folds, for each fold. Its own hard NMS is chosen on those too."""
    rows, gains = [], []
    for seed in range(seeds):
        fold_of = np.random.default_rng(seed).permutation(len(bench.numbers)) % folds
        parts = (bench.part(np.flatnonzero(fold_of != fold).tolist()) for fold in range(folds))
        decisions = [decide(each, base, TuningPlan(seed=seed), {}, silently) for each in parts]
        chosen = [each.finalists[0].result.options for each in decisions]
        rivals = [yardstick_of(each).options for each in decisions]
        own, tuned_hard = (
            [bench.run(photo, settings[fold]) for photo, fold in enumerate(fold_of.tolist())]
            for settings in (chosen, rivals)
        )
        ap, over_tuned = cells(bench, own, tuned_hard, ["ap"])
        _, over_best = cells(bench, own, run_all(bench, hard), ["ap"])
        gains.append([float(cell.split()[0]) for cell in (over_tuned, over_best)])
        rows.append([seed, ap, over_tuned, over_best, "; ".join(sorted({*map(describe, chosen)}))])
    rows.append(["mean", "", *(f"{gain:+.2f}" for gain in np.mean(gains, axis=0)), ""])
    echo_table(["seed", "AP", "over tuned hard", "over the best in hindsight", "chosen"], rows)


def yardstick_of(decision):
    return next(each.result for each in decision.finalists if not each.gains)


def for_f1(bench, base):
    base = base.replace(score_threshold=SCORE_GRID[0], max_detections=300)
    decision, rows = decide(bench, base, TuningPlan(objective="f1"), {}, silently), []
    for each in decision.finalists:
        gain = " ".join(f"{100 * value:+.2f}" for value in each.gains.get("f1", ()))
        rows.append([each.result.label, f"{100 * each.value:.2f}", gain, each.finding])
    echo_table(["settings", "F1", "gain, low, high", "finding"], rows)


def tuned(dataset, folds, seeds):
    """Yield each model's decision on all the photos, after its tables."""
    for model in TUNED_MODELS:
        bench, base = kept(model, dataset)
        decision = decide(bench, base, TuningPlan(), {}, silently)
        chosen, hard = decision.finalists[0], yardstick_of(decision).options
        echo(f"{model} on {dataset}: {chosen.result.label}, {chosen.finding}, {chosen.gains}")
        what_each_part_adds(bench, hard)
        on_unseen_photos(bench, base, hard, folds, seeds)
        for_f1(bench, base)
        echo()
        yield model, decision


def crowded():
    figure, grid = plots.new_figure(2, len(TUNED_MODELS))
    for column, (model, decision) in enumerate(tuned("crowd", folds=5, seeds=1)):
        pair = decision.finalists[0].result, yardstick_of(decision)
        plots.gain_by_iou(grid[0, column], *pair)
        plots.precision_recall(grid[1, column], *pair)
        grid[0, column].set_title(f"{model}\n{grid[0, column].get_title()}")
    figure.savefig(ROOT / "docs" / "images" / "gains.png")


def ordinary():
    figure, grid = plots.new_figure(2, len(TUNED_MODELS))
    for column, (model, decision) in enumerate(tuned("coco", folds=2, seeds=5)):
        plots.against_t(grid[0, column], decision.trials, OBJECTIVES["ap"])
        plots.against_sigma(grid[1, column], decision.trials, OBJECTIVES["ap"])
        grid[0, column].set_title(f"{model}\n{grid[0, column].get_title()}")
    figure.savefig(ROOT / "docs" / "images" / "sweeps.png")


def cost():
    for function in ("evaluate", "tune"):
        measure(function, "yolox_nano")


def views():
    measure("evaluate", "yolox_nano", flip=True)
    measure("evaluate", "yolox_nano", flip=True, scales=(1, 0.8), box_voting=0.8)


PARTS = {part.__name__: part for part in (crowded, ordinary, defaults, views, cost)}


@click.command(help=__doc__)
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts):
    for name in parts or PARTS:
        PARTS[name]()


if __name__ == "__main__":
    main()
