"""The keywords that the public functions share, for type checkers. None means not given."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

from onnxnms.files import PathLike
from onnxnms.spec.methods import MethodName
from onnxnms.spec.options import FrameFormat, OutputFormat


class SuppressionKeywords(TypedDict, total=False):
    """The fields of `Suppression`."""

    method: MethodName | None
    sigma: float | None
    iou_threshold: float | None
    score_threshold: float | None
    max_detections: int | None
    multi_label: bool | None
    class_agnostic: bool | None
    classes: int | str | Sequence[int | str] | None
    box_voting: float | None
    class_thresholds: Mapping[str, float] | Mapping[int, float] | None
    min_size: float | None


class GraphKeywords(SuppressionKeywords, total=False):
    """With the fields of `Options` that need no host."""

    output_format: OutputFormat | None
    tunable: bool | None
    static: bool | None
    max_candidates: int | None
    rounds: int | None


class OptionKeywords(GraphKeywords, total=False):
    """The fields of `Options`."""

    keep_raw: bool | None
    sparse_head: bool | None
    replace_nms: bool | None
    frame: FrameFormat | None
    frame_size: int | tuple[int, int] | None
    masks: bool | None


class PatchKeywords(OptionKeywords, total=False):
    """With those that concern the host."""

    layout: PathLike | None
    anchors: str | Sequence[Sequence[float]] | Sequence[Sequence[Sequence[float]]] | None
    nms_node: str | Sequence[str] | None
    batch_size: int | None
    input_size: int | tuple[int, int] | None
    tail_only: bool | None
    class_names: Sequence[str] | PathLike | None
    preprocessing: Mapping[str, Any] | None
    strict: bool | None
