"""The figures that are reported: COCO's, from faster-coco-eval."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from onnxnms.errors import require
from onnxnms.evaluation.labels import Labels
from onnxnms.evaluation.matching import (
    IOUS,
    MOST_PER_CATEGORY,
    among_overlapping,
    by_voc_rule,
    gather,
    match,
)
from onnxnms.evaluation.objectives import OBJECTIVES, voc_average_precision
from onnxnms.evaluation.photos import Guesses
from onnxnms.inference.settings import describe
from onnxnms.spec.options import Options
from onnxnms.spec.records import Array

_AREA_RANGE = [0, 1e10]
_OUT_OF_RANGE = -1.0  # COCO ignores a label of this area without taking it for a crowd


class Overlapping(NamedTuple):
    """The figures for the objects that overlap another of their class."""

    objects: int
    ap: float
    ar100: float


@dataclass(frozen=True, eq=False)
class Result:
    """How one setting scored. Every figure is a fraction."""

    label: str
    options: Options
    ap: float
    ap50: float
    ap75: float
    ar100: float
    voc_ap: float
    ap_by_iou: dict[str, float]
    ap_by_class: dict[str, float]  # of the categories that have an object
    precision: Array  # [IoU, recall], the mean of those categories
    overlapping: Overlapping | None  # None where no object does
    guesses: Sequence[Guesses] = field(repr=False)  # of each photo

    def to_dict(self) -> dict[str, Any]:
        figures = ("ap", "ap50", "ap75", "ar100", "voc_ap", "ap_by_iou", "ap_by_class")
        return {
            "label": self.label,
            **self.options.as_keywords(),
            **{name: getattr(self, name) for name in figures},
            "overlapping": self.overlapping and self.overlapping._asdict(),
        }


def score(
    labels: Sequence[Labels],
    guesses: Sequence[Guesses],
    names: Sequence[str],
    options: Options,
    label: str = "",
) -> Result:
    precision, recall = _coco_curves(labels, guesses, len(names))
    present = np.flatnonzero(recall[0] >= 0).tolist()
    precision = precision[:, :, present]
    by_iou, by_class = precision.mean(axis=(1, 2)).tolist(), precision.mean(axis=(0, 1)).tolist()
    return Result(
        label or describe(options),
        options,
        ap=float(precision.mean()),
        ap50=by_iou[0],
        ap75=by_iou[5],
        ar100=float(recall[:, present].mean()),
        voc_ap=voc_average_precision(
            gather(labels, list(map(by_voc_rule, labels, guesses)), len(names))
        ),
        ap_by_iou={f"{iou:.2f}": ap for iou, ap in zip(IOUS, by_iou, strict=True)},
        ap_by_class={names[index]: ap for index, ap in zip(present, by_class, strict=True)},
        precision=precision.mean(axis=2),
        overlapping=_overlapping(labels, guesses, len(names)),
        guesses=guesses,
    )


def _overlapping(
    labels: Sequence[Labels], guesses: Sequence[Guesses], category_count: int
) -> Overlapping | None:
    narrowed, own = zip(*map(among_overlapping, labels, guesses), strict=True)
    matches = match(narrowed, own, category_count)
    if not (count := int(matches.objects.sum())):
        return None
    return Overlapping(count, OBJECTIVES["ap"].of(matches), OBJECTIVES["recall"].of(matches))


def _coco_curves(
    labels: Sequence[Labels], guesses: Sequence[Guesses], category_count: int
) -> tuple[Array, Array]:
    """Precision [IoU, recall, category] and recall [IoU, category], -1 where nothing is to find."""
    # One category at a time, since the library wants a dictionary for each detection.
    library = require("faster_coco_eval", "eval")
    truth, found = _table(labels), _table(guesses)
    precision = np.full((len(IOUS), 101, category_count), -1.0)
    recall = np.full((len(IOUS), category_count), -1.0)
    for category in np.unique(truth["categories"][~truth["ignored"]]).tolist():
        sides = [_annotations(table, category) for table in (truth, found)]
        photos = sorted({each["image_id"] for side in sides for each in side})
        common = {"images": [{"id": photo} for photo in photos], "categories": [{"id": 1}]}
        evaluator = library.COCOeval_faster(
            *(library.COCO(common | {"annotations": side}) for side in sides), "bbox"
        )
        evaluator.params.areaRng, evaluator.params.areaRngLbl = [_AREA_RANGE], ["all"]
        evaluator.params.maxDets = [MOST_PER_CATEGORY]
        evaluator.evaluate()
        evaluator.accumulate()
        precision[..., category] = evaluator.eval["precision"][:, :, 0, 0, 0]
        recall[:, category] = evaluator.eval["recall"][:, 0, 0, 0]
    return precision, recall


def _table(photos: Sequence[Labels] | Sequence[Guesses]) -> dict[str, Array]:
    columns = zip(photos[0]._fields, zip(*photos, strict=True), strict=True)
    numbers = np.repeat(np.arange(len(photos)) + 1, [len(each.boxes) for each in photos])
    return {name: np.concatenate(parts) for name, parts in columns} | {"photos": numbers}


def _annotations(table: dict[str, Array], category: int) -> list[dict[str, Any]]:
    rows = np.flatnonzero(table["categories"] == category)
    boxes = table["boxes"][rows].astype(np.float64)
    boxes[:, 2:] -= boxes[:, :2]
    columns = {"id": rows + 1, "image_id": table["photos"][rows], "bbox": boxes}
    if "scores" in table:
        columns |= {"score": table["scores"][rows], "area": np.ones(len(rows))}
    else:
        areas = np.where(table["ignored"][rows], _OUT_OF_RANGE, 1.0)
        columns |= {"iscrowd": table["crowds"][rows].astype(int), "area": areas}
    values = zip(*(column.tolist() for column in columns.values()), strict=True)
    return [dict(zip(columns, row, strict=True), category_id=1) for row in values]
