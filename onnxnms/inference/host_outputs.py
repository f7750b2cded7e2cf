"""Reading the outputs of a host whose own NMS was replaced, in the exporters' usual forms."""

import numpy as np

from onnxnms.errors import OnnxNmsError
from onnxnms.inference.network import ScoredBoxes, Tensors
from onnxnms.spec.records import Array


def host_rows(outputs: Tensors) -> ScoredBoxes:
    """The first image's detections, without padding."""
    parts = _parts(outputs)
    if parts is None or not _are_plausible(*parts):
        shapes = ", ".join(f"{name} {list(tensor.shape)}" for name, tensor in outputs.items())
        raise OnnxNmsError(
            f"cannot tell boxes, scores and classes in this model's outputs ({shapes}): they are "
            "not laid out as by torchvision, MMDeploy, Ultralytics or PaddleDetection; export it "
            "without NMS, or read them with your own code"
        )
    boxes, scores, classes = parts
    order = np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > 0)]
    order = order[classes[order] >= 0]
    return ScoredBoxes(
        boxes[order].astype(np.float32),
        scores[order].astype(np.float32),
        classes[order].astype(np.int32),
    )


def _parts(outputs: Tensors) -> tuple[Array, Array, Array] | None:
    floats = sorted((t for t in outputs.values() if t.dtype.kind == "f"), key=lambda t: -t.ndim)
    integers = [tensor for tensor in outputs.values() if tensor.dtype.kind == "i"]
    match [t.shape for t in floats], [t.shape for t in integers]:
        case [(_, 4), (_,)], [(_,)]:  # torchvision
            return floats[0], floats[1], integers[0]
        case [(_, _, 5)], [(_, _)]:  # MMDeploy
            return floats[0][0, :, :4], floats[0][0, :, 4], integers[0][0]
        case [(_, _, 6)], []:  # Ultralytics
            return floats[0][0, :, :4], floats[0][0, :, 4], floats[0][0, :, 5]
        case [(_, 6)], [(_,)]:  # PaddleDetection, with a count for each image
            rows = floats[0][: integers[0][0]]
            return rows[:, 2:], rows[:, 1], rows[:, 0]
    return None


def _are_plausible(boxes: Array, scores: Array, classes: Array) -> bool:
    if not len(boxes) == len(scores) == len(classes):
        return False
    real = scores > 0
    in_fractions = real.any() and np.abs(boxes[real]).max() < 2
    return bool((scores <= 1).all() and (classes % 1 == 0).all() and not in_fractions)
