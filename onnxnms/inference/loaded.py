"""The model that photos are shown to, with what the caller asked of it."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import onnx_ir as ir
from pydantic import Field

from onnxnms.errors import OnnxNmsError, warn
from onnxnms.files import PathLike
from onnxnms.inference.tiles import tiling
from onnxnms.patching.frame import without_frame
from onnxnms.patching.read import ModelSource, read_model
from onnxnms.replace.read import find_reading
from onnxnms.runtime.pictures import MOST_PIXELS, Picture
from onnxnms.runtime.preprocess import PLAIN_VIEW, View, input_size
from onnxnms.spec.class_names import ClassNames
from onnxnms.spec.keywords import SuppressionKeywords
from onnxnms.spec.layouts import Preprocessing
from onnxnms.spec.manifest import Manifest
from onnxnms.spec.methods import DECAY_PARAMETERS
from onnxnms.spec.options import Options, Suppression
from onnxnms.spec.overrides import changed_preprocessing, check_class_count
from onnxnms.spec.records import Record
from onnxnms.workflows.patch import patch_model

MOST_THREADS = 1024
SMALLEST_TILE = 32
# These change what a file offers, not what it finds.
_PLAIN_FORM = {
    "output_format": "standard",
    "keep_raw": False,
    "tunable": False,
    "sparse_head": False,
}


class ModelKeywords(SuppressionKeywords, total=False):
    """How to read a model and feed it photos. None means not given."""

    layout: PathLike | None
    anchors: Any
    preprocessing: Mapping[str, Any] | None
    class_names: Sequence[str] | PathLike | None
    provider: str | None
    threads: int | None


class DetectorKeywords(ModelKeywords, total=False):
    """With those that `tune` cannot take."""

    replace_nms: bool | None
    nms_node: str | Sequence[str] | None
    scales: Sequence[float] | None
    flip: bool | None
    tiles: bool | None
    tile_size: int | None


class _PhotoKeywords(Record):
    """The keywords that `patch` does not know."""

    scales: tuple[Annotated[float, Field(ge=0.1, le=4)], ...] = Field(
        (1.0,), min_length=1, max_length=16
    )
    flip: bool = False
    tiles: bool = False
    tile_size: int | None = Field(None, ge=SMALLEST_TILE, le=MOST_PIXELS)
    preprocessing: dict[str, Any] = {}
    class_names: ClassNames | None = None
    provider: str | None = None
    threads: int | None = Field(None, ge=1, le=MOST_THREADS)


class LoadedDetector:
    """A patched model, from its file or made in memory, without `frame` and `masks`.

    A keyword outranks `defaults`, and these outrank a patched file's own options.
    `min_size_of_photo` says that the keyword `min_size` counts the photo's pixels.
    """

    def __init__(
        self,
        model: ModelSource,
        keywords: Mapping[str, Any],
        defaults: Mapping[str, Any] = {},
        *,
        min_size_of_photo: bool = False,
    ) -> None:
        given = {key: value for key, value in keywords.items() if value is not None}
        for_photos = _PhotoKeywords.checked(_take(given, *_PhotoKeywords.model_fields))
        self.host_keywords = _take(given, "layout", "anchors", "replace_nms", "nms_node")
        asked = Suppression.checked(given).model_dump(exclude_unset=True)
        wanted = {**defaults, **asked}

        source = read_model(model)
        self.earlier = earlier = Manifest.from_metadata(source.metadata_props)
        # Views, tiles and other settings need the network's own input and its raw tensors.
        source = without_frame(source)
        self.is_as_shipped = earlier is not None and self.host_keywords.keys() <= {"replace_nms"}
        self.model = source if self.is_as_shipped else self._patched(source, earlier, wanted)
        manifest = Manifest.from_metadata(self.model.metadata_props)
        if manifest is None or manifest.kind == "tail":
            raise OnnxNmsError("this model is decoding and NMS alone; give the detector's file")
        if manifest.image is None:
            raise OnnxNmsError("no input of this model takes a picture; give the whole detector")
        self.manifest, self.image = manifest, manifest.image
        self.is_replaced = manifest.kind == "replaced"

        own_names = manifest.layout.class_names if manifest.layout else manifest.class_names
        self.class_names, self.class_count = self._classes(for_photos.class_names or own_names)
        own_options = manifest.options.replace(**_PLAIN_FORM)
        self.own_options = own_options.with_indices(self.class_count, own_names)
        options = self.own_options.replace(**wanted)
        self.options = options.with_indices(self.class_count, self.class_names)
        Suppression.checked(asked | {"method": self.options.method}).warn_of_unread()
        self.preprocessing = self._preprocessing(for_photos.preprocessing)
        self.views = self._views(for_photos)
        self.tile_size = self._tile_size(for_photos)
        self.provider, self.threads = for_photos.provider, for_photos.threads
        # Otherwise it is in the pixels of the network's input, as a file without a frame has it.
        self.min_size_is_of_photo = bool(earlier and earlier.options.frame) or (
            min_size_of_photo and "min_size" in asked
        )
        if self.is_replaced and not self.has_one_view:
            raise OnnxNmsError(
                "scales, flip and tiles need the candidates, which a model with NMS inside keeps "
                "to itself; export it without NMS"
            )
        self.reading = None  # where a host whose NMS was replaced puts its detections
        if self.is_replaced:
            self.reading = find_reading(self.model, manifest, self.preprocessing)
            self.class_count = self.class_count or self.reading.class_count

    @property
    def has_one_view(self) -> bool:
        """Whether each photo is shown once, whole and as it is."""
        return self.views == [PLAIN_VIEW] and self.tile_size is None

    @property
    def keypoint_count(self) -> int:
        return self.manifest.head.keypoint_count if self.manifest.layout else 0

    @property
    def is_rotated(self) -> bool:
        return bool(self.manifest.layout and self.manifest.layout.angles)

    def views_of(self, picture: Picture) -> list[View]:
        """Each view of each tile. A picture that needs too many tiles is refused."""
        if self.tile_size is None:
            return self.views
        tiles = tiling(picture.shape[:2], self.tile_size).tiles
        return [view._replace(tile=tile) for tile in tiles for view in self.views]

    def replaced_with(self, options: Options) -> ir.Model:
        """The host with other options at the same NMS nodes."""
        nodes = [site.node for site in self.manifest.sites]
        keywords: dict[str, Any] = {"replace_nms": True, "nms_node": nodes, **options.as_keywords()}
        return patch_model(self.model, **keywords).model

    def _patched(
        self, source: ir.Model, earlier: Manifest | None, wanted: Mapping[str, Any]
    ) -> ir.Model:
        keywords = (earlier.options.as_keywords() if earlier else {}) | dict(wanted)
        _take(keywords, "classes", "class_thresholds")  # they wait for the class names
        for unread in set(DECAY_PARAMETERS) - {Suppression.checked(keywords).decay_parameter}:
            keywords.pop(unread, None)  # warned of once, later
        if earlier and earlier.options.sparse_head:  # it can mend a quantised head's scores
            keywords["sparse_head"] = True
        return patch_model(source, **keywords, **self.host_keywords).model

    def _classes(self, names: tuple[str, ...] | None) -> tuple[tuple[str, ...] | None, int | None]:
        if self.is_replaced:
            return names, len(names) if names else None
        count = self.manifest.head.class_count
        check_class_count(names, count)
        return names, count

    def _preprocessing(self, changes: Mapping[str, Any]) -> Preprocessing:
        changes = {key: value for key, value in changes.items() if value is not None}
        known = self.manifest.preprocessing
        if known is None and not changes.keys() - {"height", "width"}:
            warn(
                "the model's preprocessing is not known, so it is fed a letterboxed RGB picture "
                "divided by 255; if that is wrong, give --resize, --channel-order, --mean and --std"
            )
        return changed_preprocessing(known, changes, self.image) or Preprocessing()

    def _views(self, for_photos: _PhotoKeywords) -> list[View]:
        sides = (False, True) if for_photos.flip else (False,)
        views = [View(scale, side) for scale in dict.fromkeys(for_photos.scales) for side in sides]
        if max(for_photos.scales) > 1 and (self.image.size_of("H") or self.image.size_of("W")):
            raise OnnxNmsError(
                "the model's input has a fixed size, so a photo can only be shown smaller; "
                "give scales up to 1, or export it with a dynamic size"
            )
        return views

    def _tile_size(self, for_photos: _PhotoKeywords) -> tuple[int, int] | None:
        """The height and width of the smallest tiles, which have the input's shape."""
        if not for_photos.tiles and for_photos.tile_size is None:
            return None
        height, width = input_size(self.image, self.preprocessing)
        scale = (for_photos.tile_size or max(height, width)) / max(height, width)
        return max(1, round(height * scale)), max(1, round(width * scale))


def _take(keywords: dict[str, Any], *names: str) -> dict[str, Any]:
    return {name: keywords.pop(name) for name in names if name in keywords}
