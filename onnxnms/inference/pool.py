"""A photo's candidates, kept apart from the detector so that NMS alone can run on them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from onnxnms import reference
from onnxnms.inference.detections import Detections, clipped
from onnxnms.inference.network import NetworkRun, Tensors, boxes_in_photo, standard_rows
from onnxnms.spec.layouts import Head, TensorSpec
from onnxnms.spec.options import Suppression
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


class ViewCandidates:
    """The candidates in one view of a photo, with what gives them their keypoints and masks."""

    def __init__(self, head: Head, run: NetworkRun, options: Suppression) -> None:
        self._run = run
        predictions = reference.decode(head, run.tensors, run.placement.input_size)[0]
        found = reference.find_candidates(predictions, options)
        keys = np.arange(len(found.anchors)) if head.layout.box.per_class else found.anchors
        _, firsts, owners = np.unique(keys, return_index=True, return_inverse=True)
        anchors = found.anchors[firsts]
        self.keypoints = run.keypoints(_at(predictions.keypoints, anchors))
        self._coefficients = _at(predictions.mask_coefficients, anchors)
        boxes, angles = boxes_in_photo(
            found.boxes[firsts, :4], _at(predictions.angles, anchors), run.placement
        )
        self.pool = Pool(
            boxes if angles is None else np.column_stack([boxes, angles]),
            owners.astype(np.int32),
            found.classes.astype(np.min_scalar_type(predictions.scores.shape[1])),
            found.scores,
            run.placement.photo_size,
        )

    def masks(self, boxes: Array) -> Any:
        return self._run.masks(_at(self._coefficients, boxes))


class PhotoCandidates:
    """Several views of a photo, whose candidates go through one NMS."""

    def __init__(self, views: Sequence[ViewCandidates]) -> None:
        self._views = views
        pools = [view.pool for view in views]
        self._starts = np.cumsum([0, *(len(pool.boxes) for pool in pools)])
        self.pool = Pool(
            np.concatenate([pool.boxes for pool in pools]),
            np.concatenate([p.owners + at for p, at in zip(pools, self._starts, strict=False)]),
            np.concatenate([pool.classes for pool in pools]),
            np.concatenate([pool.scores for pool in pools]),
            pools[0].photo_size,
        )

    def detections(self, outputs: Tensors, **details: Any) -> Detections:
        """Each detection takes its keypoints and mask from the view that it came from."""
        found = self.pool.detections(outputs, **details)
        picked = outputs["detection_indices"][0, : len(found)]
        if points := [view.keypoints for view in self._views if view.keypoints is not None]:
            found = replace(found, keypoints=np.concatenate(points)[picked])
        masks: dict[int, Any] = {}
        for view, start, stop in zip(self._views, self._starts, self._starts[1:], strict=False):
            rows = np.flatnonzero((picked >= start) & (picked < stop))
            if (own := view.masks(picked[rows] - start)) is None:
                return found
            masks.update(zip(rows.tolist(), own, strict=True))
        return replace(found, masks=tuple(masks[row] for row in range(len(found))))


def _at(values: Array | None, rows: Array) -> Array | None:
    return None if values is None else values[rows]
