"""What a caller asks of `patch`, checked before any file is read."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from onnxnms.errors import notify, strictly, warn
from onnxnms.spec.class_names import ClassNames
from onnxnms.spec.options import Options, Sides
from onnxnms.spec.records import Record

MOST_IMAGES = 4096
BatchSize = Annotated[int, Field(ge=1, le=MOST_IMAGES)]


class Request(Record):
    """The options, which a patched file records, and the keywords that concern only its host."""

    options: Options
    layout: Any = None  # these three are checked by the rooms that read them
    anchors: Any = None
    nms_node: Any = None
    batch_size: BatchSize | None = None
    input_size: Sides | None = None
    tail_only: bool = False
    class_names: ClassNames | None = None
    preprocessing: dict[str, Any] = {}  # the steps to change
    strict: bool = False

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        given = {key: value for key, value in keywords.items() if value is not None}
        own = {key: given.pop(key) for key in cls.model_fields if key in given and key != "options"}
        request = cls.checked(own | {"options": Options.checked(given)})
        with strictly(request.strict):
            request._warn_of_oddities()
        return request

    def _warn_of_oddities(self) -> None:
        if not self.options.replace_nms:  # there, the method may be the host's
            self.options.warn_of_unread()
        if self.tail_only and self.options.keep_raw:
            notify("keep_raw has no effect with tail_only: the raw tensors are the tail's inputs")
        highest = {
            "score_threshold": self.options.score_threshold,
            "one of class_thresholds": max((self.options.class_thresholds or {0: 0}).values()),
        }
        for name in (name for name, threshold in highest.items() if threshold >= 1):
            warn(f"{name} is 1 or more, which no probability exceeds; 25% is written 0.25")

    @model_validator(mode="after")
    def _one_job(self) -> Self:
        if self.tail_only and (self.options.frame or self.options.masks):
            raise ValueError("frame and masks need the detector, which tail_only leaves out")
        if self.tail_only and self.options.sparse_head:
            raise ValueError("sparse_head edits the detector, which tail_only leaves out")
        if not self.options.replace_nms:
            if self.nms_node:
                raise ValueError("nms_node chooses the node for replace_nms; add replace_nms")
            return self
        for name in ("layout", "anchors", "batch_size", "input_size", "tail_only"):
            if getattr(self, name) is not None and getattr(self, name) is not False:
                raise ValueError(f"{name} goes with raw outputs, not with replace_nms; drop one")
        return self

    @property
    def sizes(self) -> dict[str, int]:
        """The sizes to fix, by the letter of their axis."""
        height, width = self.input_size or (None, None)
        sizes = {"B": self.batch_size, "H": height, "W": width}
        return {axis: size for axis, size in sizes.items() if size is not None}
