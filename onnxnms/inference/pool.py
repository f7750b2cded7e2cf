"""A photo's candidates, kept apart from the detector so that NMS alone can run on them."""

from typing import Any, NamedTuple

import numpy as np

from onnxnms.inference.detections import Detections, clipped
from onnxnms.inference.network import Tensors, standard_rows
from onnxnms.spec.layouts import Head, TensorSpec
from onnxnms.spec.records import Array


class Pool(NamedTuple):
    """n candidates on m boxes in the photo's pixels, in the order that breaks ties."""

    boxes: Array  # [m, 4], or [m, 5] with the angle last
    owners: Array  # [n]: each candidate's box
    classes: Array  # [n]
    scores: Array  # [n]
    photo_size: tuple[int, int]

    def feeds(self, class_count: int) -> dict[str, Array]:
        """The inputs of the graph for `pool_head`, with one more row so that none is empty."""
        boxes = np.pad(self.boxes, ((0, 1), (0, 0)))
        scores = np.zeros((len(boxes), class_count), np.float32)
        scores[self.owners, self.classes] = self.scores
        return {"boxes": boxes[None], "scores": scores[None]}

    def detections(self, outputs: Tensors, **details: Any) -> Detections:
        rows = standard_rows(outputs)
        boxes = rows.boxes if rows.angles is not None else clipped(rows.boxes, self.photo_size)
        return Detections(
            boxes, rows.scores, rows.classes, self.photo_size, angles=rows.angles, **details
        )


def pool_head(class_count: int, is_rotated: bool) -> Head:
    layout: dict[str, Any] = {
        "box": {"tensors": ["boxes"], "channels": (0, 4), "coding": "corners"},
        "scores": {"tensors": ["scores"]},
        "angles": {"tensors": ["boxes"], "channels": (4, 5)} if is_rotated else None,
    }
    tensors = (
        TensorSpec(name="boxes", shape=(1, "boxes", 4 + is_rotated)),
        TensorSpec(name="scores", shape=(1, "boxes", class_count)),
    )
    return Head.checked({"layout": layout, "tensors": tensors})
