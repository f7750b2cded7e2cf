"""Showing a photo to a model, and taking what comes out back to the photo."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir

from onnxnms.errors import OnnxNmsError
from onnxnms.inference.detections import Detections, Mask, clipped
from onnxnms.runtime import Session
from onnxnms.runtime.feeds import make_feeds
from onnxnms.runtime.pictures import Picture
from onnxnms.runtime.preprocess import PLAIN_VIEW, Placement, View, prepare
from onnxnms.spec.layouts import ImageInput, Preprocessing
from onnxnms.spec.records import Array

Tensors = Mapping[str, Array]


class ScoredBoxes(NamedTuple):
    """n scored boxes with their extras, in pixels of the network's input."""

    boxes: Array
    scores: Array
    classes: Array
    keypoints: Array | None = None
    mask_coefficients: Array | None = None
    angles: Array | None = None


class NetworkRun(NamedTuple):
    """One run of the network."""

    tensors: Tensors  # its inputs, its outputs and the raw tensors
    outputs: Tensors  # its outputs alone
    placement: Placement
    view: View

    def detections(self, rows: ScoredBoxes, **details: Any) -> Detections:
        boxes, angles = boxes_in_photo(rows.boxes, rows.angles, self.placement)
        size = self.placement.photo_size
        return Detections(
            boxes if angles is not None else clipped(boxes, size),
            rows.scores,
            rows.classes,
            size,
            keypoints=self.keypoints(rows.keypoints),
            angles=angles,
            masks=self.masks(rows.mask_coefficients),
            **details,
        )

    def keypoints(self, points: Array | None) -> Array | None:
        if points is None:
            return None
        return np.concatenate([self.placement.to_photo(points[..., :2]), points[..., 2:]], axis=-1)

    def masks(self, coefficients: Array | None) -> tuple[Mask, ...] | None:
        if coefficients is None:
            return None
        return masks_of(coefficients, self.prototypes(coefficients.shape[1]), self.placement)

    def prototypes(self, count: int) -> Array:
        """The one output [M, h, w] that has a map for each coefficient."""
        maps = [
            tensor[0]
            for name, tensor in self.outputs.items()
            if tensor.ndim == 4 and not name.startswith("detection_")
        ]
        fitting = [each for each in maps if len(each) == count] or [
            each.transpose(2, 0, 1) for each in maps if each.shape[2] == count
        ]
        if len(fitting) != 1:
            raise OnnxNmsError(
                f"{len(fitting)} outputs hold {count} maps, and masks need one with the "
                "prototypes; export them, or remove mask_coefficients from the layout"
            )
        return np.asarray(fitting[0], np.float32)


class Network:
    def __init__(
        self,
        model: ir.Model,
        session: Session,
        image: ImageInput,
        preprocessing: Preprocessing,
        raw_names: Sequence[str] = (),
    ) -> None:
        self._model, self._image, self._preprocessing = model, image, preprocessing
        self._session = session
        self._output_names = [v.name for v in model.graph.outputs if v.name not in raw_names]

    def run(self, picture: Picture, view: View = PLAIN_VIEW) -> NetworkRun:
        tensor, placement = prepare(picture, self._image, self._preprocessing, view)
        if (batch := self._image.size_of("B") or 1) > 1:
            # Copies, because a dynamically quantised network scales a batch as a whole.
            tensor = tensor.repeat(batch, axis=0)
        feeds = make_feeds(self._model, self._image, tensor)
        tensors = feeds | self._session(feeds)
        outputs = {name: tensors[name] for name in self._output_names if name}
        return NetworkRun(tensors, outputs, placement, view)


def masks_of(coefficients: Array, prototypes: Array, placement: Placement) -> tuple[Mask, ...]:
    logits = np.tensordot(coefficients, prototypes, axes=1)
    return tuple(Mask(each, placement) for each in logits.astype(np.float32))


def standard_rows(outputs: Tensors) -> ScoredBoxes:
    """The first image's real rows in the outputs of our tail."""
    count = int(outputs["num_detections"][0, 0])
    names = {field: f"detection_{field}" for field in ScoredBoxes._fields}
    return ScoredBoxes(
        **{key: outputs[n][0, :count].copy() for key, n in names.items() if n in outputs}
    )


def boxes_in_photo(
    boxes: Array, angles: Array | None, placement: Placement
) -> tuple[Array, Array | None]:
    """Map boxes and their angles to the photo, without clipping."""
    if angles is None:
        return placement.to_photo(boxes), None
    # A stretched rectangle is a parallelogram. The rectangle with its sides' lengths stands in.
    gain_x, gain_y = placement.gain
    cos, sin = np.cos(angles), np.sin(angles)
    stretch = [np.hypot(cos / gain_x, sin / gain_y), np.hypot(sin / gain_x, cos / gain_y)]
    halves = (boxes[:, 2:] - boxes[:, :2]) / 2 * np.stack(stretch, axis=1)
    centres = placement.to_photo((boxes[:, :2] + boxes[:, 2:]) / 2)
    turned = np.arctan2(np.sign(gain_x) * sin / gain_y, cos / abs(gain_x))
    mapped = np.concatenate([centres - halves, centres + halves], axis=1)
    return mapped.astype(np.float32), turned.astype(np.float32)
