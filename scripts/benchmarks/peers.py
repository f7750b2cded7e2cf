"""What onnxnms is measured against. Each graph's first output holds the best K scores."""

import os
from collections.abc import Callable, Sequence

import cv2
import numpy as np
import onnx_ir as ir

from onnxnms.graph.head.bounds import cheap_bounds
from onnxnms.graph.head.decode import class_channels, decode_corners
from onnxnms.graph.head.tables import AnchorValues, RawHead, read_head
from onnxnms.graph.kernel.candidates import gather_candidates
from onnxnms.graph.kernel.decay import joint_factors
from onnxnms.graph.kernel.overlap import overlaps
from onnxnms.graph.settings import Settings
from onnxnms.graph.trace.control import loop
from onnxnms.graph.trace.dsl import Tensor, add_input, call, constant, op, positions_of
from onnxnms.graph.trace.portable import empty
from onnxnms.graph.trace.tracing import new_graph
from onnxnms.spec.layouts import Head, TensorSpec
from onnxnms.spec.options import Options

os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"

OPSET = 17


def built_in(anchors: int, classes: int, options: Options) -> ir.Graph:
    """The baseline: NonMaxSuppression on boxes [1, N, 4] and scores [1, C, N], as it likes them."""
    with new_graph(OPSET) as graph:
        boxes = add_input(graph, TensorSpec(name="boxes", shape=(1, anchors, 4)))
        scores = add_input(graph, TensorSpec(name="scores", shape=(1, classes, anchors)))
        graph.outputs.extend(tensor.value for tensor in _hard_nms(boxes, scores, options))
    return graph


def built_in_from_raw(head: Head, options: Options) -> ir.Graph:
    """The baseline as exporters append it: decode every anchor, then NonMaxSuppression."""

    def define(raw: RawHead) -> Sequence[Tensor]:
        layout, table = head.layout, raw.scores
        values = table.channels(layout.box.channels)
        values = (
            values.reshape(4, -1).transposed() if table.channels_first else values.reshape(-1, 4)
        )
        anchors = constant([range(head.anchor_count)], np.int64)  # so the grid is a constant
        boxes = decode_corners(values, anchors, raw).transposed().reshape(1, -1, 4)
        scores = table.channels(class_channels(layout, head.class_count))
        if not table.channels_first:
            scores = op.Transpose(scores, perm=[0, 2, 1])
        if layout.objectness:
            scores = scores * table.channel(layout.objectness.channels[0], strided=True)
        return _hard_nms(boxes, scores, options)

    return _on_head(head, define)


def built_in_behind_selection(head: Head, options: Options) -> ir.Graph:
    def define(raw: RawHead) -> Sequence[Tensor]:
        rows = _selected(raw, options)
        scores = rows[head.layout.scores].transposed().reshape(1, head.class_count, -1)
        return _hard_nms(rows[head.layout.box].reshape(1, -1, 4), scores, options)

    return _on_head(head, define)


def textbook_loop(head: Head, options: Options) -> ir.Graph:
    """One pick in each trip of a Loop, behind our selection."""
    settings, threshold = Settings.of(options, head, {}), options.score_threshold

    def define(raw: RawHead) -> Sequence[Tensor]:
        rows = _selected(raw, options)
        scores = rows[head.layout.scores].row()
        candidates = gather_candidates(rows, scores, positions_of(scores > threshold), settings)
        boxes = candidates.boxes

        def pick_one(_: Tensor, live: Tensor, finals: Tensor, picks: Tensor):
            best = op.ArgMax(live, axis=1)
            finals = op.Concat(finals, live.take(best), axis=1)
            live = live * joint_factors(overlaps(boxes.take(best), boxes, per_class=True), settings)
            live = op.ScatterElements(live, best, [[0.0]], axis=1)
            return live.max(None) > threshold, [live, finals, op.Concat(picks, best, axis=1)]

        state = [candidates.scores, empty(1, 0), empty(1, 0, dtype=np.int64)]
        go = op.Size(candidates.scores) > 0
        _, finals, picks = loop(options.max_detections, go, state, pick_one)
        return finals, boxes.take(picks).table

    return _on_head(head, define)


def opencv_soft_nms(boxes: np.ndarray, scores: np.ndarray, options: Options) -> np.ndarray:
    """Class by class, behind a NumPy selection. OpenCV takes only integer boxes."""
    threshold, limit = options.score_threshold, options.max_detections
    anchors, classes = np.divmod(np.flatnonzero(scores > threshold), scores.shape[1])
    corners, values = np.rint(boxes[anchors]).astype(np.int32), scores[anchors, classes]
    rectangles = np.hstack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
    decayed = [np.zeros(0, np.float32)]
    for label in np.unique(classes):
        own = classes == label
        found, _ = cv2.dnn.softNMSBoxes(
            rectangles[own], values[own], threshold, 0.5, top_k=limit, sigma=options.sigma
        )
        decayed.append(found)
    return -np.sort(-np.concatenate(decayed))[:limit]


def openvino_soft_nms(
    anchors: int, classes: int, options: Options, threads: int
) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    """NMS-9 with soft sigma, on boxes [1, N, 4] and scores [1, C, N]."""
    import openvino
    from openvino import opset9

    inputs = [opset9.parameter(s, np.float32) for s in ([1, anchors, 4], [1, classes, anchors])]
    # Its sigma is half the paper's.
    numbers = (1.0, options.score_threshold, options.sigma / 2)
    limits = [np.int64(options.max_detections), *map(np.float32, numbers)]
    nms = opset9.non_max_suppression(*inputs, *map(opset9.constant, limits))
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": threads}
    model = openvino.Model(nms.outputs(), inputs)
    request = openvino.Core().compile_model(model, "CPU", settings).create_infer_request()

    def run(boxes: np.ndarray, scores: np.ndarray) -> np.ndarray:
        _, rows, count = request.infer([boxes, scores], share_inputs=True).to_tuple()
        return rows[: min(count[0], options.max_detections), 2]

    return run


def _on_head(head: Head, define: Callable[[RawHead], Sequence[Tensor]]) -> ir.Graph:
    with new_graph(OPSET) as graph:
        raw = read_head(head, {spec.name: add_input(graph, spec) for spec in head.tensors})
        graph.outputs.extend(tensor.value for tensor in define(raw))
    return graph


def _selected(raw: RawHead, options: Options) -> AnchorValues:
    return AnchorValues(raw, positions_of(~(cheap_bounds(raw) < options.score_threshold)))


def _hard_nms(boxes: Tensor, scores: Tensor, options: Options) -> Sequence[Tensor]:
    limit = [options.max_detections]
    picks = op.NonMaxSuppression(
        boxes, scores, limit, [options.iou_threshold], [options.score_threshold]
    )  # [m, 3]
    kept = op.GatherND(scores, picks)
    best, order = call("TopK", kept, op.Min(op.Shape(kept), limit), outputs=2)
    picks = op.Gather(picks, order)
    return best, op.GatherND(boxes, op.Gather(picks, [0, 2], axis=1)), picks
