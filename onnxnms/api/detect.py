"""`onnxnms.Detector`."""

from collections.abc import Iterable
from typing import Unpack

from PIL import Image

from onnxnms.errors import OnnxNmsError
from onnxnms.files import PathLike
from onnxnms.inference import drawing
from onnxnms.inference.comparison import Comparison
from onnxnms.inference.detections import Detections
from onnxnms.inference.loaded import DetectorKeywords, LoadedDetector
from onnxnms.inference.pipeline import Pipeline
from onnxnms.inference.sources import PictureSource, find_sources, load_picture
from onnxnms.inference.stream import Stream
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
                a file; `scales`, `flip`, `tiles` and `tile_size`, whose views all go through one
                NMS; and `provider` and `threads`, for onnxruntime.
        """
        self._loaded = LoadedDetector(model, options, min_size_of_photo=True)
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
        """None for a model with NMS inside that shows neither names nor a count."""
        return self._loaded.class_count

    def __call__(self, photo: PictureSource) -> Detections:
        return self._pipeline.detect(load_picture(photo), [self._loaded.options])[0]

    def compare(self, photo: PictureSource) -> Comparison:
        """Detect with hard NMS and with Soft-NMS, at the same thresholds."""
        return self._pipeline.compare(load_picture(photo))

    def draw(self, photo: PictureSource, found: Detections | Comparison) -> Image.Image:
        """Draw detections on their photo, or the two sides of a comparison next to each other."""
        if isinstance(found, Comparison):
            return drawing.side_by_side(load_picture(photo), found)
        return drawing.draw(load_picture(photo), found)

    def stream(
        self,
        sources: PathLike | Iterable[PathLike],
        *,
        output: PathLike | None = None,
        yolo: PathLike | None = None,
        compare: bool = False,
        fps: float | None = None,
    ) -> Stream:
        """Go through videos, pictures and folders: `for frame in detector.stream("clip.mp4")`.

        Args:
            sources: One path or several.
            output: Where to draw: a picture, a video or a folder. A video is written when the
                loop has run to its end.
            yolo: A folder for a YOLO label file of each frame.
            compare: Give each frame a `comparison` too, and draw that.
            fps: The frames a second of a video that is drawn from pictures; 25 if not given.

        Returns:
            An iterable of frames, each with `file`, `number` and `time`, and with `picture` and
            `detections` or, if it is broken, with `error`.
        """
        return Stream(self._pipeline, find_sources(sources), output, yolo, compare, fps)
