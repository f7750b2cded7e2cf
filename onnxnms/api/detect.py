"""`onnxnms.Detector`."""

from typing import Unpack

from PIL import Image

from onnxnms.errors import OnnxNmsError
from onnxnms.inference import drawing
from onnxnms.inference.comparison import Comparison
from onnxnms.inference.detections import Detections
from onnxnms.inference.loaded import DetectorKeywords, LoadedDetector
from onnxnms.inference.pipeline import Pipeline
from onnxnms.inference.settings import counterpart, describe
from onnxnms.inference.sources import PictureSource, load_picture
from onnxnms.patching.read import ModelSource


class Detector:
    """Finds objects in photos: `Detector("model.onnx")("photo.jpg")`.

    A photo is a path, a Pillow image or a uint8 RGB array [height, width, 3].
    """

    def __init__(self, model: ModelSource, **options: Unpack[DetectorKeywords]) -> None:
        """Load a patched model, or patch one in memory.

        Args:
            model: A path or an `onnx.ModelProto`.
            **options: Those of `patch` that decide the detections, which outrank a patched file's
                own; `preprocessing`, a dictionary of the steps to change; `class_names`, a list or
                a file; and `scales` and `flip`, whose views all go through one NMS.
        """
        self._loaded = LoadedDetector(model, options)
        self._pipeline = Pipeline(self._loaded)
        if options.get("flip") and self._loaded.keypoint_count:
            raise OnnxNmsError(
                "a mirrored view swaps left and right keypoints, and the model does not say "
                "which those are; drop flip"
            )

    @property
    def class_names(self) -> tuple[str, ...] | None:
        return self._loaded.class_names

    @property
    def class_count(self) -> int | None:
        """None for a model with NMS inside and no class names."""
        return self._loaded.class_count

    def __call__(self, photo: PictureSource) -> Detections:
        return self._pipeline.detect(load_picture(photo), [self._loaded.options])[0]

    def compare(self, photo: PictureSource) -> Comparison:
        """Detect with hard NMS and with Soft-NMS, at the same thresholds."""
        asked = self._loaded.options
        if not asked.is_soft:
            settings = [asked, counterpart(asked.replace(box_voting=None))]
        else:
            settings = [counterpart(asked), asked]
        hard, soft = self._pipeline.detect(load_picture(photo), settings)
        return Comparison(hard, soft, describe(settings[0]), describe(settings[1]))

    def draw(self, photo: PictureSource, found: Detections | Comparison) -> Image.Image:
        """Draw detections on their photo, or the two sides of a comparison next to each other."""
        if isinstance(found, Comparison):
            return drawing.side_by_side(load_picture(photo), found)
        return drawing.draw(load_picture(photo), found)
