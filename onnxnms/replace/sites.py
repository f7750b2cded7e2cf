"""An NMS node inside a host: what it says of itself, and how it is wired to the rest."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, NamedTuple

from onnxnms.spec.manifest import SiteBoxCoding
from onnxnms.spec.methods import MethodName
from onnxnms.spec.records import Record

if TYPE_CHECKING:
    import onnx_ir as ir

MMCV_SOFT_NMS = "mmcv::SoftNonMaxSuppression"
STANDARD_NMS = "NonMaxSuppression"


class Site(Record):
    """The settings are the host's, from the node and the filters and caps around it.

    None means that it has no such setting, or none that is a constant.
    """

    name: str
    operator: str = STANDARD_NMS
    place: str = "the main graph"
    # proposal: layers with weights follow, and decide. unclear: another NMS follows at once.
    role: Literal["final", "proposal", "unclear"] = "final"
    method: MethodName = "hard"
    sigma: float | None = None
    iou_threshold: float | None = None
    score_threshold: float | None = None
    max_candidates: int | None = None  # a TopK before the node, perhaps one for each level
    max_per_class: int | None = None
    max_detections: int | None = None

    def describe(self) -> str:
        settings = {
            "sigma {:g}": self.sigma,
            "IoU {:g}": self.iou_threshold,
            "score above {:g}": self.score_threshold,
            "the best {} enter": self.max_candidates,
            "{} per class": self.max_per_class,
            "at most {} leave": self.max_detections,
        }
        known = [text.format(value) for text, value in settings.items() if value is not None]
        kind = self.method if self.operator == STANDARD_NMS else self.operator
        return f"{self.name} in {self.place}: {', '.join([self.role, kind, *known])}"


class Use(NamedTuple):
    """One input of one node."""

    node: ir.Node
    slot: int


class Limit(NamedTuple):
    """A constant by which the host filters scores or caps rows."""

    node: ir.Node
    value: float
    uses: tuple[Use, ...]  # where the constant is read
    dtype: ir.DataType
    shape: tuple[int, ...]


class Filter(NamedTuple):
    """A threshold on scores."""

    scores: ir.Value
    limit: Limit
    # Every candidate's own score has passed it. Other filters test something related, such as
    # the objectness or an anchor's best score; they too defeat a lower threshold.
    is_passed: bool = False


class Reader(NamedTuple):
    """A gather that looks up the picks' scores in a tensor that NMS never touched.

    That tensor and the node's scores are both views of `root`: its elements, only moved.
    """

    gather: ir.Node
    root: ir.Value
    dtype: ir.DataType | None  # the root's
    to_site: tuple[ir.Value, ...]  # the views from the root to the node's scores
    to_gather: tuple[ir.Node, ...]  # the nodes from the root to the gather's data, in order


@dataclass(frozen=True)
class Wiring:
    """What must change around a node for the host's outputs to carry decayed scores."""

    site: Site
    node: ir.Node
    boxes: ir.Value  # without the shift by class
    scores: ir.Value
    labels: ir.Value | None  # the classes that the boxes were shifted by
    box_coding: SiteBoxCoding
    has_class_axis: bool  # the host reads each pick's class from the node
    class_count: int | None  # the length of that axis, if it is fixed
    best_class_only: bool  # the labels come from an ArgMax
    one_image: bool
    own_cap: int | None  # the node's limit for each class that it sees
    open_settings: dict[str, ir.Value]  # the options that the node takes at run time
    readers: tuple[Reader, ...]
    reaches_outputs: bool
    filters_before: tuple[Filter, ...]
    filters_after: tuple[Filter, ...]
    caps: tuple[Limit, ...]  # on the picks
    fixed_rows: int | None  # the count that the outputs are padded to
    background: int | None  # a class whose picks the host drops
    drops_picks: bool  # it drops picks for some other reason
    resorts: tuple[ir.Node, ...]  # TopK nodes that sort the detections by class
