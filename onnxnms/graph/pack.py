"""From one image's picks to its share of the output tensors."""

import math

import numpy as np

from onnxnms.graph.head.decode import activate, decode_keypoints
from onnxnms.graph.head.tables import AnchorValues
from onnxnms.graph.kernel.candidates import Candidates
from onnxnms.graph.kernel.interface import Image, Picks
from onnxnms.graph.trace.control import only_if
from onnxnms.graph.trace.dsl import INT32, INT64, Tensor, concat, constant, indicator, op, sizes_of
from onnxnms.graph.trace.portable import empty
from onnxnms.graph.trace.tracing import stage
from onnxnms.spec.options import Options
from onnxnms.spec.outputs import OUTPUTS, extra_shapes

_TABLE_ROWS = (
    *["detection_boxes"] * 4,
    "detection_scores",
    "detection_classes",
    "detection_indices",
)


@stage("outputs")
def pack(result: Picks, image: Image, options: Options) -> dict[str, Tensor]:
    """Each output, for a batch of one. In the static form, a score of 0 is no pick."""
    picks, raw = result.candidates, image.raw
    limit = options.max_detections
    is_real = picks.scores > 0  # [1, k]
    missing = limit - picks.scores.length()

    def padded(table: Tensor, fillers: list[int | None]) -> Tensor:
        """[R, k] -> [R, K], with a filler for each row."""
        filler = constant(np.array(fillers, np.float32)).column()
        if options.static:
            # MNN cannot broadcast a Where from two sides.
            table = op.Where(is_real, table - filler, 0.0) + filler
        if missing == 0:
            return table
        return op.Concat(table, op.Expand(filler, sizes_of(1, missing)), axis=1)

    boxes = picks.boxes
    table = op.Concat(boxes.corners, picks.scores, boxes.label, picks.anchors, axis=0)
    table = padded(table, [OUTPUTS[name].padding for name in _TABLE_ROWS])  # [7, K]
    classes, anchors = table.part(5, 7, axis=0).to(INT32).split(2)
    count = indicator(is_real).sum(1) if options.static else op.Size(picks.scores).reshape(1, 1)
    outputs = {
        "num_detections": count.to(INT32),
        "detection_boxes": table.part(0, 4, axis=0).transposed().reshape(1, limit, 4),
        "detection_scores": table.part(4, 5, axis=0),
        "detection_classes": classes,
        "detection_indices": anchors,
    }
    extras = extra_shapes(raw.head)
    for (name, shape), columns in zip(extras.items(), _extras(picks, image), strict=True):
        columns = padded(columns, [OUTPUTS[name].padding] * math.prod(shape))  # [values, K]
        outputs[name] = columns.transposed().reshape(1, limit, *shape)
    if options.output_format == "ultralytics":
        outputs["detections"] = _ultralytics_rows(outputs, list(extras), limit)
    return outputs if result.exact is None else outputs | {"exact": result.exact.to(INT32)}


def _extras(picks: Candidates, image: Image) -> list[Tensor]:
    """Each extra as [values, k]. Only the picks' are ever read and decoded."""
    raw, layout = image.raw, image.raw.head.layout
    widths = [math.prod(shape) for shape in extra_shapes(raw.head).values()]

    def read() -> list[Tensor]:
        rows, extras = AnchorValues(raw, picks.anchors.to(INT64), image.number), []
        if points := layout.keypoints:
            extras.append(decode_keypoints(rows[points], picks.anchors, points, raw))
        extras += [activate(rows[f], f) for f in (layout.mask_coefficients, layout.angles) if f]
        return [x.reshape(-1, width).transposed() for x, width in zip(extras, widths, strict=True)]

    if not widths or isinstance(picks.scores.length(), int):
        return read()
    return only_if(op.Size(picks.scores) > 0, read, [empty(width, 0) for width in widths])


def _ultralytics_rows(outputs: dict[str, Tensor], extras: list[str], limit: int) -> Tensor:
    """[1, K, 6 + E]: box, score, class and extras, padded with zeros."""
    box = outputs["detection_boxes"]
    if "detection_angles" in extras:  # Ultralytics reads a rotated box as centre and size
        low, high = box.part(0, 2, axis=2), box.part(2, 4, axis=2)
        box = op.Concat((low + high) * 0.5, high - low, axis=2)
    classes = op.Relu(outputs["detection_classes"].to(box.dtype))
    columns = [outputs["detection_scores"], classes, *(outputs[name] for name in extras)]
    return concat([box, *(column.reshape(1, limit, -1) for column in columns)], axis=2)
