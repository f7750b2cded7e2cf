"""The options: what is computed, and the form that it takes in a file."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from onnxnms.errors import OnnxNmsError, notify, warn
from onnxnms.spec.layouts.preprocessing import Side
from onnxnms.spec.methods import DECAY_PARAMETERS, METHODS, DecayParameter, MethodName
from onnxnms.spec.records import Record, added

OutputFormat = Literal["standard", "ultralytics"]
FrameFormat = Literal["bgr", "rgb", "rgba"]
UnitInterval = Annotated[float, Field(ge=0, le=1)]

# A score or coordinate this large counts as infinite: its square would overflow float32.
HUGE = 1e18
# A score this small counts as zero: runtimes flush denormal numbers, or not, as they please.
TINY = 2.0**-125

# Height and width. One number stands for a square.
Sides = Annotated[tuple[Side, Side], BeforeValidator(lambda s: (s, s) if isinstance(s, int) else s)]
ScoreThreshold = Annotated[float, Field(ge=0, lt=HUGE)]

MOST_DETECTIONS = 1_000_000
MOST_CANDIDATES = 8192  # the static form holds several matrices of this side
MOST_ROUNDS = 256
MOST_MASKS = 10_000
TENSORRT_TOP_K_LIMIT = 3840


class Suppression(Record):
    """Which detections come out of the candidates."""

    method: MethodName = "gaussian"
    sigma: float = Field(default=0.5, gt=0, lt=HUGE)
    iou_threshold: UnitInterval = 0.5
    score_threshold: ScoreThreshold = 0.25
    max_detections: int = Field(default=300, ge=1, le=MOST_DETECTIONS)
    multi_label: bool = True
    class_agnostic: bool = False
    classes: tuple[int | str, ...] | None = None
    box_voting: float | None = Field(default=None, gt=0, le=1)
    class_thresholds: dict[int | str, ScoreThreshold] | None = added(None)
    min_size: float | None = added(None, ge=0, lt=HUGE)

    def __hash__(self) -> int:
        return hash(self.model_dump_json())  # a dictionary has no hash of its own

    @classmethod
    def from_keywords(cls, keywords: Mapping[str, Any]) -> Self:
        """Check a caller's keywords, where None means not given, and warn of useless ones."""
        options = cls.checked({key: value for key, value in keywords.items() if value is not None})
        options.warn_of_unread()
        return options

    @field_validator("classes", mode="before")
    @classmethod
    def _as_tuple(cls, classes: Any) -> Any:
        if classes is None:
            return None
        several = isinstance(classes, Iterable) and not isinstance(classes, str)
        chosen = tuple(classes) if several else (classes,)
        if not chosen:
            raise ValueError("name at least one class, or leave the option out to keep all")
        return chosen

    @field_validator("class_thresholds", "min_size")
    @classmethod
    def _nothing_is_off(cls, value: Any) -> Any:
        return value or None

    @field_validator("box_voting", mode="before")
    @classmethod
    def _not_a_switch(cls, overlap: Any) -> Any:
        if overlap is True:
            raise ValueError("give the IoU from which a candidate votes, such as 0.8")
        return None if overlap is False else overlap

    @property
    def decay_parameter(self) -> DecayParameter:
        """The name of the one number that shapes this method's decay."""
        return METHODS[self.method].parameter

    @property
    def is_soft(self) -> bool:
        return METHODS[self.method].is_soft

    def as_keywords(self) -> dict[str, Any]:
        """The fewest keywords with which `patch` gives this suppression, whatever the host's."""
        always = ("method", self.decay_parameter, "score_threshold", "max_detections")
        unusual = self._unusual(Suppression.model_fields)
        unread = set(DECAY_PARAMETERS) - {self.decay_parameter}
        return {name: getattr(self, name) for name in (*always, *unusual) if name not in unread}

    def _unusual(self, names: Iterable[str]) -> list[str]:
        fields = type(self).model_fields
        return [name for name in names if getattr(self, name) != fields[name].default]

    def is_given(self, name: str) -> bool:
        return name in self.model_fields_set

    def warn_of_unread(self) -> None:
        for name in DECAY_PARAMETERS:
            if self.is_given(name) and name != self.decay_parameter:
                notify(
                    f"{name} has no effect: the {self.method} method reads only "
                    f"{self.decay_parameter}"
                )

    def class_indices(
        self, count: int | None, names: Sequence[str] | None = None
    ) -> tuple[int, ...] | None:
        """Return `classes` as sorted indices, or None if all classes are candidates."""
        if self.classes is None:
            return None
        found = (_class_indices("classes", wanted, count, names or ()) for wanted in self.classes)
        return tuple(sorted(set().union(*found)))

    def thresholds_by_index(
        self, count: int | None = None, names: Sequence[str] | None = None
    ) -> dict[int, float]:
        """Return `class_thresholds`, by rising index."""
        found: dict[int, float] = {}
        for wanted, threshold in (self.class_thresholds or {}).items():
            for index in _class_indices("class_thresholds", wanted, count, names or ()):
                if found.setdefault(index, threshold) != threshold:
                    raise OnnxNmsError(f"class_thresholds gives class {index} twice; drop one")
        return dict(sorted(found.items()))

    def with_indices(self, count: int | None, names: Sequence[str] | None) -> Self:
        """Return the same options, with every class given by its index."""
        return self.replace(
            classes=self.class_indices(count, names),
            class_thresholds=self.thresholds_by_index(count, names),
        )


class Options(Suppression):
    """The suppression, and how a graph offers it."""

    output_format: OutputFormat = "standard"
    keep_raw: bool = False
    tunable: bool = False
    static: bool = False
    max_candidates: int = Field(default=256, ge=1, le=MOST_CANDIDATES)
    rounds: int = Field(default=8, ge=1, le=MOST_ROUNDS)
    replace_nms: bool = False
    frame: FrameFormat | None = added(None)
    frame_size: Sides | None = added(None)
    masks: bool = added(False)
    sparse_head: bool = added(False)

    @field_validator("frame", mode="before")
    @classmethod
    def _any_case(cls, frame: Any) -> Any:
        return frame.lower() if isinstance(frame, str) else frame

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if self.replace_nms and self.output_format != "standard":
            raise ValueError("replace_nms keeps the host's own outputs; drop output_format")
        if self.replace_nms and self.static:
            raise ValueError(
                "a host with NMS inside has dynamic shapes, so it cannot be static; "
                "export it without NMS and drop replace_nms"
            )
        if self.sparse_head and self.replace_nms:
            raise ValueError(
                "sparse_head needs a head that ends in raw outputs; "
                "export the detector without NMS and drop replace_nms"
            )
        if self.sparse_head and self.keep_raw:
            raise ValueError("sparse_head never computes the outputs of keep_raw; drop one of them")
        return self

    @model_validator(mode="after")
    def _frame_and_masks_fit(self) -> Self:
        if self.replace_nms and (self.frame or self.masks):
            raise ValueError(
                "replace_nms keeps the host's own inputs and outputs, so it takes neither frame "
                "nor masks; export the detector without NMS"
            )
        if self.frame_size and not self.frame:
            raise ValueError("frame_size is the size of a frame; add frame, such as bgr")
        if self.frame and self.static and not self.frame_size:
            raise ValueError("static needs fixed sizes; give frame_size, such as 1080x1920")
        if self.frame and self.output_format == "ultralytics":
            raise ValueError("Ultralytics prepares its own pictures; drop frame or output_format")
        if self.masks and self.max_detections > MOST_MASKS:
            raise ValueError(f"masks allows max_detections up to {MOST_MASKS}; lower it")
        return self

    def without_frame(self) -> Self:
        """The options of the plain model, around which `frame` and `masks` are built."""
        return self.replace(frame=None, frame_size=None, masks=False)

    @property
    def tunable_inputs(self) -> tuple[str, ...]:
        """The options that are inputs of the graph, under their own names."""
        return ("score_threshold", self.decay_parameter) if self.tunable else ()

    def form_keywords(self) -> dict[str, Any]:
        """The options beyond the suppression that differ from their defaults."""
        names = (name for name in Options.model_fields if name not in Suppression.model_fields)
        return {name: getattr(self, name) for name in self._unusual(names)}

    @property
    def cache_key(self) -> str:
        """Equal for options that give the same graph."""
        return repr(self.as_keywords() | self.form_keywords())

    def warn_of_unread(self) -> None:
        super().warn_of_unread()
        for name in ("max_candidates", "rounds"):
            if self.is_given(name) and not self.static:
                notify(f"{name} has no effect without static: the default form has no such cap")
        if self.static and self.max_candidates + 1 >= TENSORRT_TOP_K_LIMIT:
            warn(
                f"max_candidates {self.max_candidates} needs a TopK of one more, and TensorRT "
                f"refuses one of {TENSORRT_TOP_K_LIMIT} or more"
            )


def _class_indices(
    option: str, wanted: int | str, count: int | None, names: Sequence[str]
) -> set[int]:
    if isinstance(wanted, str):
        exact = {index for index, name in enumerate(names) if name == wanted}
        folded = wanted.strip().casefold()
        loose = {index for index, name in enumerate(names) if name.casefold() == folded}
        if exact or loose:
            return exact or loose
        if not folded.removeprefix("-").isdecimal():
            known = ", ".join(map(repr, names[:8])) + (", ..." if len(names) > 8 else "")
            remedy = f"its classes are {known}" if names else "it has no names, so give an index"
            raise OnnxNmsError(f"{option}: the model has no class {wanted!r}; {remedy}")
        wanted = int(folded)
    if wanted < 0 or (count is not None and wanted >= count):
        remedy = "count from 0" if count is None else f"give an index from 0 to {count - 1}"
        raise OnnxNmsError(f"{option}: there is no class {wanted}; {remedy}")
    return {wanted}
