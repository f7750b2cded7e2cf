"""The detections in the outputs of a host whose own NMS was replaced."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from onnxnms.errors import OnnxNmsError
from onnxnms.inference.detections import Detections, Mask
from onnxnms.inference.loaded import LoadedDetector
from onnxnms.inference.network import NetworkRun, ScoredBoxes
from onnxnms.runtime.preprocess import Placement
from onnxnms.spec.options import Options
from onnxnms.spec.records import Array


class HostReader:
    """One serves every setting, since none changes where the host puts what."""

    def __init__(self, loaded: LoadedDetector) -> None:
        assert loaded.reading is not None
        self._reading = loaded.reading

    def with_settings(self, model: ir.Model, options: Options) -> ir.Model:
        """Give defaults to the inputs that the host's NMS read, as other nodes may read them."""
        model = model.clone()
        for value in model.graph.inputs:
            if value.dtype and (option := self._reading.setting_inputs.get(value.name or "")):
                shape = (1,) * len(value.shape or ())
                number = np.full(shape, getattr(options, option), value.dtype.numpy())
                value.const_value = ir.tensor(number, name=value.name)
                model.graph.register_initializer(value)
        return model

    def detections(
        self, run: NetworkRun, options: Options, class_names: Sequence[str] | None
    ) -> Detections:
        rows = self._reading.rows(run.outputs)
        found = self._scored_boxes(run, rows)
        if class_names and (found.classes >= len(class_names)).any():
            raise OnnxNmsError(
                f"the model found class {found.classes.max()}, but has {len(class_names)} names; "
                "name every class from 0, a background too, with class_names"
            )
        is_full = len(rows) >= options.max_detections
        detections = run.detections(found, class_names=class_names, reached_limit=is_full)
        if (masks := self._reading.masks) is None:
            return detections
        maps = masks.maps(run.outputs, rows)
        placements = [
            _over_box(run.placement, box) if masks.spans_box else run.placement
            for box in found.boxes
        ]
        return dataclasses.replace(detections, masks=tuple(map(Mask, maps, placements)))

    def _scored_boxes(self, run: NetworkRun, rows: Array) -> ScoredBoxes:
        reading, size = self._reading, run.placement.input_size[::-1]
        to_pixels = np.divide(size, reading.extent or size, dtype=np.float32)  # [2]: x and y
        boxes = reading.boxes.corners(reading.boxes.columns.at(run.outputs, rows))
        classes = reading.classes.at(run.outputs, rows) if reading.classes else rows * 0
        keypoints = None
        if reading.keypoints:
            keypoints = reading.keypoints.points(run.outputs, rows)
            keypoints[..., :2] *= to_pixels
        return ScoredBoxes(
            (boxes * np.tile(to_pixels, 2)).astype(np.float32),
            reading.scores.at(run.outputs, rows).ravel(),
            classes.ravel().astype(np.int32),
            keypoints,
            reading.coefficients.at(run.outputs, rows) if reading.coefficients else None,
        )


def _over_box(placement: Placement, box: Array) -> Placement:
    """Where the photo lies if a box of the network's input were the whole of it."""
    scale = placement.input_size[::-1] / np.maximum(box[2:] - box[:2], 1e-3)
    gain, shift = scale * placement.gain, scale * (placement.shift - box[:2])
    return placement._replace(gain=(gain[0], gain[1]), shift=(shift[0], shift[1]))
