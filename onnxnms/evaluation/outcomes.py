"""What `evaluate` and `tune` return, and its tables for a terminal or a page."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from onnxnms.evaluation.objectives import OBJECTIVES, Objective, ObjectiveName
from onnxnms.evaluation.scoring import Result
from onnxnms.evaluation.search import Trial
from onnxnms.evaluation.tuning import Finalist


class TextTable(NamedTuple):
    header: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Evaluation:
    results: list[Result]  # the requested settings, then what they are compared with
    images: int
    skipped: list[str]
    trials: list[Trial]  # the sweep of a report

    def to_dict(self) -> dict[str, Any]:
        return {
            "results": [result.to_dict() for result in self.results],
            "images": self.images,
            "skipped": self.skipped,
        }

    def introduction(self) -> str:
        options = self.results[0].options
        return (
            f"{self.images} picture{'s' * (self.images != 1)}, "
            f"score threshold {options.score_threshold:g}, "
            f"at most {options.max_detections} detections"
        )

    def table(self) -> TextTable:
        names = ("ap", "ap50", "ap75", "ar100", "voc_ap")
        rows = [[r.label, *(_percent(getattr(r, name)) for name in names)] for r in self.results]
        first, second = self.results[:2]
        gains = (_percent(getattr(first, name) - getattr(second, name), "+") for name in names)
        rows.insert(2, ["difference", *gains])
        return TextTable(["settings", "AP", "AP50", "AP75", "AR@100", "VOC AP"], rows)

    def details(self) -> list[TextTable]:
        return details(*self.results[:2])


@dataclass(frozen=True)
class Tuning:
    objective: ObjectiveName
    finalists: list[Finalist]  # in the order in which they did on the photos to choose on
    trials: list[Trial]
    images: tuple[int, int]  # to choose on, and held out
    skipped: list[str]
    best: dict[str, Any]  # the keywords of `patch` for the first finalist
    command: str
    hard_command: str
    path: Path | None = None  # of the tuned model

    @property
    def hard(self) -> Finalist:
        """The best plain hard NMS."""
        return next(each for each in self.finalists if not each.gains)

    @property
    def soft(self) -> Finalist | None:
        """The best Soft-NMS, if that was searched."""
        return next((f for f in self.finalists if f.result.options.is_soft), None)

    @property
    def hard_is_as_good(self) -> bool:
        """Whether the photos that were held out fail to show a gain for Soft-NMS."""
        if self.soft is None:
            return True
        gain, objective = self.soft.gains[self.objective], OBJECTIVES[self.objective]
        return min(objective.merit(gain.low), objective.merit(gain.high)) <= 0

    def to_dict(self) -> dict[str, Any]:
        return {
            "objective": self.objective,
            "best": self.best,
            "command": self.command,
            "hard_command": self.hard_command,
            "hard_is_as_good": self.hard_is_as_good,
            "results": [each.to_dict() for each in self.finalists],
            "trials": [trial.to_dict() for trial in self.trials],
            "images": dict(zip(("chosen_on", "held_out"), self.images, strict=True)),
            "skipped": self.skipped,
            "path": self.path and str(self.path),
        }

    def introduction(self) -> str:
        return (
            f"{len(self.trials)} settings tried for {OBJECTIVES[self.objective].title} on "
            f"{self.images[0]} pictures; the best of each kind on {self.images[1]} others"
        )

    def table(self) -> TextTable:
        objective = OBJECTIVES[self.objective]
        names: Sequence[ObjectiveName] = ("ap", "recall")
        if objective.searches_threshold:
            names = (self.objective,)
        rows = []
        for each in self.finalists:
            values = {"ap": each.result.ap, "recall": each.result.ar100, self.objective: each.value}
            cells = [
                (OBJECTIVES[name].shown(values[name]), _gain(each, name, OBJECTIVES[name]))
                for name in names
            ]
            rows.append([each.result.label, *(cell for pair in cells for cell in pair)])
        titles = (title for name in names for title in (OBJECTIVES[name].title, "vs hard (95%)"))
        return TextTable(["settings", *titles], rows)

    def verdict(self) -> list[str]:
        title, lines = OBJECTIVES[self.objective].title, []
        if self.soft and self.hard_is_as_good:
            lines.append(f"Hard NMS is as good: these pictures show no sure gain in {title}.")
        elif self.soft:
            lines.append(f"Soft-NMS gives a better {title} than the best hard NMS without voting.")
        lines += ["The chosen settings:", f"  {self.command}"]
        if self.hard_is_as_good and self.hard_command != self.command:
            lines += ["The best plain hard NMS:", f"  {self.hard_command}"]
        return lines


def details(first: Result, second: Result) -> list[TextTable]:
    """AP by IoU and by class."""
    return [
        TextTable(
            [title, first.label, second.label, "difference"],
            [
                [key, _percent(ap), _percent(others[key]), _percent(ap - others[key], "+")]
                for key, ap in own.items()
            ],
        )
        for title, own, others in (
            ("IoU", first.ap_by_iou, second.ap_by_iou),
            ("class", first.ap_by_class, second.ap_by_class),
        )
    ]


def _gain(finalist: Finalist, name: str, objective: Objective) -> str:
    if name not in finalist.gains:
        return ""
    return "{} ({} to {})".format(*(objective.shown(x, "+") for x in finalist.gains[name]))


def _percent(fraction: float, sign: str = "") -> str:
    return f"{100 * fraction:{sign}.2f}"
