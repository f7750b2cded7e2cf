"""What one run of a model with `frame` or `masks` must have computed.

The network's input is held to `runtime.preprocess`, which `detect` uses, and the finished outputs
to the plain ones of the same run.
"""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from onnxnms.reference.frame import mask_logits
from onnxnms.runtime.feeds import size_and_scale_feeds
from onnxnms.runtime.preprocess import Placement, input_size, prepare
from onnxnms.spec.manifest import FRAME_INPUT, MIN_SIZE_VALUE, Manifest
from onnxnms.spec.outputs import OUTPUTS, output_shapes
from onnxnms.spec.records import Array
from onnxnms.verification.precision import FLOAT32, Precision
from onnxnms.verification.replay import Mismatch


class FrameChecks:
    def __init__(self, plain: ir.Model, manifest: Manifest, precision: Precision) -> None:
        assert manifest.frame is not None
        assert manifest.image is not None
        self.plain, self.manifest, self.precision = plain, manifest, precision
        self.record, self.image, self.options = manifest.frame, manifest.image, manifest.options
        self.shapes = output_shapes(manifest.head, self.options)
        # The inputs of the plain model that are now computed, each with its name there.
        self.old_names = {
            spec.name: self.record.renamed.get(spec.name, spec.name)
            for spec in self.record.inputs.values()
        }
        self.finished = [*self.record.outputs, *["detection_masks"] * self.options.masks]
        scaled = [MIN_SIZE_VALUE] * bool(self.options.frame and self.options.min_size)
        self.computed = [*self.old_names, *scaled]

    def input_size(self, tensors: Mapping[str, Array]) -> tuple[int, int]:
        if self.options.frame and self.manifest.preprocessing:
            return input_size(self.image, self.manifest.preprocessing)
        lengths = dict(zip(self.image.axes, tensors[self.image.name].shape, strict=True))
        return lengths["H"], lengths["W"]

    def fault(self, tensors: Mapping[str, Array]) -> str | None:
        """`tensors` holds one run's inputs, its outputs, and the plain model's."""
        try:
            for number, scores in enumerate(tensors["detection_scores"]):
                placement = self._check_input(tensors, number) if self.options.frame else None
                rows = {name: tensors[name][number] for name in self.finished}
                for name, values in rows.items():
                    if values.shape != self.shapes[name] or (values[scores == 0] != 0).any():
                        raise Mismatch(f"{name} is not {list(self.shapes[name])}, padded with 0")
                count = int(np.count_nonzero(scores))
                if placement:
                    self._check_mapped(tensors, number, count, placement)
                if self.options.masks:
                    self._check_masks(tensors, number, count, placement)
        except Mismatch as mismatch:
            return str(mismatch)
        return None

    def _check_input(self, tensors: Mapping[str, Array], number: int) -> Placement:
        steps, colours, frame = (
            self.manifest.preprocessing,
            self.options.frame,
            tensors[FRAME_INPUT],
        )
        assert steps is not None
        assert colours is not None
        picture = frame[number][..., [colours.index(colour) for colour in "rgb"]]
        wanted, placement = prepare(picture, self.image, steps)
        fed = {old: tensors[name] for name, old in self.old_names.items()}
        found = fed.pop(self.image.name)
        found = found[number : number + 1] if "B" in self.image.axes else found
        if found.shape != wanted.shape:
            raise Mismatch(f"the network is fed {list(found.shape)}, not {list(wanted.shape)}")
        # One grey level, since resizing may round or truncate, and what the rounding of a
        # position moves a pixel between black and white.
        levels = 1 + 255 * 4 * FLOAT32.rounding * max(frame.shape[1:3])
        allowed = levels + 255 * 4 * self.precision.rounding
        if self.image.dtype != "uint8":
            step = max(float(np.finfo(self.image.dtype).eps), 2 * self.precision.rounding)
            allowed = allowed / min(steps.std) + 2 * step * np.abs(wanted)
        _require_close("the network's input", found, wanted, allowed)

        neutral = size_and_scale_feeds(self.plain, placement.input_size)
        for name, values in fed.items():
            _require_close(
                f"the input {name!r}", values, np.broadcast_to(neutral[name], values.shape), 0
            )
        gain = self._gain(placement)
        if MIN_SIZE_VALUE in tensors:
            least = gain[:, None] * self.options.min_size
            _require_close(
                "min_size", tensors[MIN_SIZE_VALUE], least, 4 * self.precision.rounding * least
            )
        return placement

    def _gain(self, placement: Placement) -> Array:
        """For rotated boxes, that of the frame's longer side on both axes."""
        gain = np.array(placement.gain)
        if self.manifest.head.layout.angles:
            return np.full(2, max(gain * placement.photo_size[::-1]) / max(placement.photo_size))
        return gain

    def _check_mapped(
        self, tensors: Mapping[str, Array], number: int, count: int, placement: Placement
    ) -> None:
        for name, inner in self.record.outputs.items():
            plain = tensors[inner][number, :count].astype(np.float64)
            if OUTPUTS[name].geometry == "points":
                wanted = np.concatenate([placement.to_photo(plain[..., :2]), plain[..., 2:]], -1)
            elif self.manifest.head.layout.angles:
                centre = placement.to_photo((plain[:, :2] + plain[:, 2:]) / 2)
                half = (plain[:, 2:] - plain[:, :2]) / 2 / self._gain(placement)
                wanted = np.hstack([centre - half, centre + half])
            else:
                wanted = placement.to_photo(plain).clip(0, placement.photo_size[::-1] * 2)
            reach = np.abs(plain).max(axis=-1, keepdims=True) + max(placement.input_size)
            allowed = 8 * self.precision.rounding * reach / min(placement.gain)
            _require_close(name, tensors[name][number, :count], wanted, allowed)

    def _check_masks(
        self, tensors: Mapping[str, Array], number: int, count: int, placement: Placement | None
    ) -> None:
        prototypes = tensors[self.record.prototypes or ""][number].astype(np.float64)
        if self.record.prototype_axes == "BHWC":
            prototypes = prototypes.transpose(2, 0, 1)
        boxes = tensors["detection_boxes"][number, :count]
        if placement:
            boxes = boxes * np.tile(placement.gain, 2) + np.tile(placement.shift, 2)
        peaks = np.abs(prototypes).max(axis=(1, 2))
        for row, box in enumerate(boxes):
            coefficients = tensors["detection_mask_coefficients"][number, row]
            logits = mask_logits(coefficients, prototypes, box, self.input_size(tensors))
            # The rounding of the sum, and of a position among the cells along either axis. The
            # sigmoid's slope is at most a quarter.
            maps = np.tensordot(coefficients, prototypes, axes=1)
            rise = sum(maps.shape[k] * np.abs(np.diff(maps, axis=k)).max(initial=0) for k in (0, 1))
            summed = self.precision.sum_error(len(peaks) + 4) * (np.abs(coefficients) @ peaks)
            allowed = (
                self.precision.sigmoid_error + (summed + 8 * self.precision.rounding * rise) / 4
            )
            wanted = (1 + np.tanh(logits / 2)) / 2
            _require_close(f"mask {row}", tensors["detection_masks"][number, row], wanted, allowed)


def _require_close(what: str, found: Array, wanted: Array, allowed: Array | float) -> None:
    with np.errstate(invalid="ignore"):
        gaps = np.abs(np.subtract(found, wanted, dtype=np.float64))
        is_wrong = np.isfinite(wanted) & ~(gaps <= allowed)
    if is_wrong.any():
        raise Mismatch(f"{what} differs from the reference, by up to {gaps[is_wrong].max():.3g}")
