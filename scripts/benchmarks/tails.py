"""The tail alone, as a multiple of onnxruntime's own hard NMS."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import cv2
import numpy as np
import onnx_ir as ir

from benchmarks import peers
from benchmarks.timing import by_contender, open_graph, print_table, race
from benchmarks.workloads import SETTINGS, Source, Tensors, Workload, plain_head
from onnxnms import reference
from onnxnms.patching.tail import build_tail
from onnxnms.spec.layouts import Head
from onnxnms.spec.options import Options

BASELINE = "built-in hard NMS"


class Image(NamedTuple):
    """One image, in each of the forms that a contender may start from."""

    raw: Tensors
    by_anchor: Tensors  # boxes [1, N, 4] and scores [1, N, C]
    by_class: Tensors  # boxes [1, N, 4] and scores [1, C, N]


class Contender(NamedTuple):
    run: Callable[[Image], Any]
    scores_of: Callable[[Any], np.ndarray | None]  # the result's best K; None if it is not exact
    options: Options
    rounds_boxes: bool = False


def from_decoded(source: Source, threads: int) -> None:
    _report("From decoded boxes and dense scores", _decoded_contenders, source, threads)


def from_raw(source: Source, threads: int) -> None:
    _report("From the raw head", _raw_contenders, source, threads)


def _ours(head: Head, form: str, options: Options, threads: int) -> Iterator[tuple[str, Contender]]:
    variants = {method: options.replace(method=method) for method in ("gaussian", "linear", "hard")}
    if options.score_threshold >= 0.25:  # below that, its 256 candidates are too few
        variants["static gaussian"] = options.replace(static=True)
    for name, variant in variants.items():
        graph = build_tail(head, variant, peers.OPSET)
        yield f"onnxnms {name}", _of_graph(graph, form, variant, threads)._replace(scores_of=_real)


def _real(outputs: list[np.ndarray]) -> np.ndarray | None:
    count, _, scores, _, _, *exact = outputs
    return scores[0, : count.item()] if np.all(exact) else None


def _of_graph(graph: ir.Graph, form: str, options: Options, threads: int) -> Contender:
    run = open_graph(graph, threads).run
    return Contender(lambda image: run(None, getattr(image, form)), lambda r: r[0].ravel(), options)


def _raw_contenders(head: Head, options: Options, threads: int) -> dict[str, Contender]:
    hard = options.replace(method="hard")
    baseline = _of_graph(peers.built_in_from_raw(head, hard), "raw", hard, threads)
    return {BASELINE: baseline, **dict(_ours(head, "raw", options, threads))}


def _decoded_contenders(head: Head, options: Options, threads: int) -> dict[str, Contender]:
    sizes, hard = (head.anchor_count, head.class_count), options.replace(method="hard")
    plain, of_graph = plain_head(1, *sizes), partial(_of_graph, threads=threads)
    openvino = peers.openvino_soft_nms(*sizes, options, threads)
    cv2.setNumThreads(threads or -1)

    def arrays(image: Image) -> list[np.ndarray]:
        return [tensor[0] for tensor in image.by_anchor.values()]

    return {
        BASELINE: of_graph(peers.built_in(*sizes, hard), "by_class", hard),
        **dict(_ours(plain, "by_anchor", options, threads)),
        "built-in hard NMS behind our selection": of_graph(
            peers.built_in_behind_selection(plain, hard), "by_anchor", hard
        ),
        "textbook Loop behind our selection": of_graph(
            peers.textbook_loop(plain, options), "by_anchor", options
        ),
        "OpenCV softNMSBoxes behind NumPy": Contender(
            lambda image: peers.opencv_soft_nms(*arrays(image), options),
            np.asarray,
            options,
            rounds_boxes=True,
        ),
        "OpenVINO NMS-9, soft": Contender(
            lambda image: openvino(*image.by_class.values()), np.asarray, options
        ),
        "NumPy reference": Contender(
            lambda image: reference.detect(reference.Predictions(*arrays(image)), options),
            lambda found: found.scores,
            options,
        ),
    }


def _images(workload: Workload) -> Iterator[Image]:
    for raw in workload.images:
        boxes, scores, *_ = reference.decode(workload.head, raw)[0]
        boxes = np.ascontiguousarray(boxes[None])
        by_anchor, by_class = (np.ascontiguousarray(s[None]) for s in (scores, scores.T))
        yield Image(
            raw, {"boxes": boxes, "scores": by_anchor}, {"boxes": boxes, "scores": by_class}
        )


def _check(name: str, contender: Contender, image: Image) -> None:
    """A time counts only for the right answer."""
    if (found := contender.scores_of(contender.run(image))) is None:
        return
    boxes, scores = (tensor[0] for tensor in image.by_anchor.values())
    boxes = np.rint(boxes) if contender.rounds_boxes else boxes
    expected = reference.detect(reference.Predictions(boxes, scores), contender.options).scores
    np.testing.assert_allclose(found, expected, rtol=1e-3, err_msg=name)


def _race(contenders: dict[str, Contender], image: Image) -> dict[str, float]:
    for name, contender in contenders.items():
        _check(name, contender, image)
    return race({name: partial(contender.run, image) for name, contender in contenders.items()})


def _report(
    title: str,
    make_contenders: Callable[[Head, Options, int], dict[str, Contender]],
    source: Source,
    threads: int,
) -> None:
    header, columns = [""], []
    for threshold, limit in SETTINGS:
        options = Options(score_threshold=threshold, max_detections=limit)
        for workload in source.workloads:
            contenders = make_contenders(workload.head, options, threads)
            times = by_contender(_race(contenders, image) for image in _images(workload))
            header.append(f"{workload.name} at {threshold}")
            columns.append({name: _cell(name, times) for name in times})
    rows = [[name, *(column.get(name, "") for column in columns)] for name in columns[0]]
    print_table(f"{title}, threads: {threads or 'default'}; mean (99th percentile)", header, rows)


def _cell(name: str, times: dict[str, np.ndarray]) -> str:
    own, baseline = (
        np.array([t.mean(), np.percentile(t, 99)]) for t in (times[name], times[BASELINE])
    )
    if name == BASELINE:
        return "{:.2f} ms ({:.2f})".format(*own)
    return "{:.2f} ({:.2f})".format(*own / baseline)
