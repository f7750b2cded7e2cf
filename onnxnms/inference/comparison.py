"""Hard NMS beside Soft-NMS, on one photo."""

from typing import NamedTuple

import numpy as np

from onnxnms.inference.detections import Detections
from onnxnms.reference import overlap
from onnxnms.spec.records import Array

# Box voting and another order of picks shift a box a little, and it is still the same object.
SAME_OBJECT_IOU = 0.5


class Comparison(NamedTuple):
    hard: Detections
    soft: Detections
    hard_settings: str
    soft_settings: str

    @property
    def saved(self) -> Array:
        """For each soft detection, whether hard NMS has nothing in its place."""
        saved = np.ones(len(self.soft), bool)
        soft_boxes = self.soft.upright_boxes
        for box, class_index in zip(self.hard.upright_boxes, self.hard.classes, strict=True):
            free = np.flatnonzero(saved & (self.soft.classes == class_index))
            overlaps = np.where((soft_boxes[free] == box).all(1), 1, overlap(box, soft_boxes[free]))
            if overlaps.max(initial=0) > SAME_OBJECT_IOU:
                saved[free[overlaps.argmax()]] = False
        return saved
