"""How time and memory grow with the candidates and with the batch."""

import multiprocessing
import resource
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from benchmarks import peers
from benchmarks.timing import by_contender, open_graph, open_model, print_table, race
from benchmarks.workloads import Source, Tensors, clustered_boxes, plain_head
from onnxnms import reference
from onnxnms.patching.tail import build_tail
from onnxnms.spec.options import Options

CLASSES = 10
CANDIDATES_PER_OBJECT = 25
METHODS = ("gaussian", "linear", "hard")
BASELINE = "built-in hard NMS"


def report_candidates(most: int, plot: Path | None) -> None:
    counts = [count for count in (10**power for power in range(1, 7)) if count <= most]
    tails = {
        m: build_tail(plain_head(1, "n", CLASSES), Options(method=m), peers.OPSET) for m in METHODS
    }
    models = {method: ir.Model(graph, ir_version=8) for method, graph in tails.items()}
    sessions = {method: open_model(model, threads=1) for method, model in models.items()}
    races, rows = [], []
    for count in counts:
        feeds = _crowd(count)
        by_class = feeds | {"scores": feeds["scores"].transpose(0, 2, 1).copy()}
        baseline = open_graph(peers.built_in(count, CLASSES, Options()), threads=1)
        runs = {BASELINE: partial(baseline.run, None, by_class)}
        predictions = reference.Predictions(*(tensor[0] for tensor in feeds.values()))
        for method, session in sessions.items():
            runs[method] = partial(session.run, ["detection_scores"], feeds)
            expected = reference.detect(predictions, Options(method=method)).scores
            np.testing.assert_allclose(runs[method]()[0][0, : len(expected)], expected, rtol=1e-3)
        races.append(race(runs))
        memory = _added_megabytes(ir.to_proto(models["gaussian"]).SerializeToString(), count)
        rows.append([f"{count:,}", *(f"{ms:.3g} ms" for ms in races[-1].values()), f"{memory} MB"])
    header = ["candidates", *races[0], "memory added, gaussian"]
    print_table("Generated crowds, one thread, K 300", header, rows)
    if plot:
        _draw(counts, by_contender(races), plot)


def _crowd(count: int) -> Tensors:
    """One candidate an anchor, in clusters, on a picture that grows with them."""
    rng = np.random.default_rng(count)
    owners = rng.integers(count // CANDIDATES_PER_OBJECT + 1, size=count)
    centres, sizes = np.hsplit(clustered_boxes(rng, owners, 20 * count**0.5), 2)
    scores = np.zeros((count, CLASSES), np.float32)
    scores[np.arange(count), owners % CLASSES] = rng.uniform(0.26, 1, count)
    boxes = np.hstack([centres - sizes / 2, centres + sizes / 2])
    return {"boxes": boxes[None], "scores": scores[None]}


def _added_megabytes(model: bytes, count: int) -> int:
    """By how much one run raises the resident memory of a new process."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_run_once, (model, count))


def _run_once(model: bytes, count: int) -> int:
    import onnx

    session = open_model(ir.from_proto(onnx.load_from_string(model)), threads=1)
    feeds = _crowd(count)
    before = _resident_bytes()
    session.run(None, feeds)
    return round((_resident_bytes() - before) / 1e6)  # onnxruntime's arena keeps its peak


def _resident_bytes() -> int:
    """Linux only."""
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def _draw(counts: list[int], times: dict[str, np.ndarray], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6.4, 4), layout="constrained")
    axes = figure.subplots()
    for name, milliseconds in times.items():
        style = {"color": "grey", "linestyle": "--"} if name == BASELINE else {}
        label = name if name == BASELINE else f"onnxnms {name}"
        axes.loglog(counts, milliseconds, marker="o", label=label, **style)
    axes.set(xlabel="candidates", ylabel="milliseconds", title="One thread, 300 detections")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=100)


def report_batch(source: Source, size: int = 8) -> None:
    rows = []
    for name, head, images in source.workloads:
        tensors = [spec.replace(shape=("batch", *spec.shape[1:])) for spec in head.tensors]
        run = open_graph(build_tail(head.replace(tensors=tensors), Options(), peers.OPSET), 1).run
        races = []
        for first in range(0, max(1, len(images) - size + 1), size):
            group = [images[(first + index) % len(images)] for index in range(size)]
            batch = {key: np.concatenate([raw[key] for raw in group]) for key in group[0]}

            def one_by_one(group=group, run=run) -> list[list[np.ndarray]]:
                return [run(None, raw) for raw in group]

            for together, *alone in zip(run(None, batch), *one_by_one(), strict=True):
                np.testing.assert_array_equal(together, np.concatenate(alone))
            races.append(race({"together": partial(run, None, batch), "alone": one_by_one}))
        times = {key: values.mean() for key, values in by_contender(races).items()}
        ratio = size * times["together"] / times["alone"]
        rows.append([name, f"{times['alone'] / size:.2f} ms", f"{ratio:.1f}"])
    print_table(
        "An open batch axis, one thread", ["", "batch 1", f"batch {size}, as a multiple"], rows
    )
