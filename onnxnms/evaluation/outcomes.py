"""What `evaluate` and `tune` return, and its tables for a terminal or a page."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from onnxnms.evaluation.objectives import OBJECTIVES, Objective, ObjectiveName, reported_with
from onnxnms.evaluation.scoring import Result
from onnxnms.evaluation.search import Trial
from onnxnms.evaluation.tuning import Finalist, Finding, photos_needed


class TextTable(NamedTuple):
    header: list[str]
    rows: list[list[str]]


@dataclass(frozen=True)
class Evaluation:
    results: list[Result]  # the requested settings, then what they are compared with
    images: int
    skipped: list[str]
    trials: list[Trial]  # the sweep of a report
    split: str | None
    origin: str  # which labels and classes were scored, in words

    def to_dict(self) -> dict[str, Any]:
        return {
            "results": [result.to_dict() for result in self.results],
            "images": self.images,
            "skipped": self.skipped,
            "split": self.split,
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

    def tables(self) -> list[TextTable]:
        return [self.table(), *_overlapping(self.results)]

    def details(self) -> list[TextTable]:
        return details(*self.results[:2])


@dataclass(frozen=True)
class Tuning:
    objective: ObjectiveName
    finalists: list[Finalist]  # the chosen one first
    trials: list[Trial]
    images: tuple[int, int]  # to choose on, and to judge by; cross-validation uses all for both
    skipped: list[str]
    best: dict[str, Any]  # the keywords of `patch` for the first finalist
    command: str
    hard_command: str
    value: float  # of the objective, with `best` run on the pictures that judge
    folds: int | None  # None where pictures were held out instead
    split: str | None
    origin: str
    path: Path | None = None  # of the tuned model

    @property
    def hard(self) -> Finalist:
        """The best plain hard NMS."""
        return next(each for each in self.finalists if not each.gains)

    @property
    def soft(self) -> Finalist | None:
        """The choice of Soft-NMS, if that was searched."""
        return next((f for f in self.finalists if f.result.options.is_soft), None)

    @property
    def hard_is_as_good(self) -> bool:
        """Whether the photos show that Soft-NMS adds nothing. False too if they cannot tell."""
        if self.soft is None or self.soft.finding == "no_gain":
            return True
        return self.rival is not self.soft

    @property
    def finding(self) -> Finding:
        """What the photos say of `rival`, against the best plain hard NMS."""
        return self.rival.finding

    @property
    def images_needed(self) -> int | None:
        """About how many would have to judge, where there are too few to tell."""
        if self.finding != "too_few":
            return None
        objective = OBJECTIVES[self.objective]
        gain = self.rival.gains[self.objective].merits(objective)
        return photos_needed(gain, objective.least_gain(self.hard.value), self.images[1])

    def to_dict(self) -> dict[str, Any]:
        return {
            "objective": self.objective,
            "best": self.best,
            "command": self.command,
            "hard_command": self.hard_command,
            "hard_is_as_good": self.hard_is_as_good,
            "finding": self.finding,
            "images_needed": self.images_needed,
            "value": self.value,
            "folds": self.folds,
            "results": [each.to_dict() for each in self.finalists],
            "trials": [trial.to_dict() for trial in self.trials],
            "images": dict(zip(("chosen_on", "held_out"), self.images, strict=True)),
            "skipped": self.skipped,
            "split": self.split,
            "path": self.path and str(self.path),
        }

    def introduction(self) -> str:
        tried = f"{len(self.trials)} settings tried for {OBJECTIVES[self.objective].title}"
        judged = f"the choice of each kind on {self.images[1]} others"
        if self.folds:
            judged = f"the choice of each kind by {self.folds}-fold cross-validation"
        return f"{tried} on {self.images[0]} pictures; {judged}"

    def table(self) -> TextTable:
        names, rows = reported_with(self.objective), []
        for each in self.finalists:
            values = {"ap": each.result.ap, "recall": each.result.ar100, self.objective: each.value}
            cells = [
                (OBJECTIVES[name].shown(values[name]), _gain(each, name, OBJECTIVES[name]))
                for name in names
            ]
            rows.append([each.result.label, *(cell for pair in cells for cell in pair)])
        titles = (title for name in names for title in (OBJECTIVES[name].title, "vs hard (95%)"))
        return TextTable(["settings", *titles], rows)

    def tables(self) -> list[TextTable]:
        return [self.table(), *_overlapping([each.result for each in self.finalists])]

    def verdict(self) -> list[str]:
        objective = OBJECTIVES[self.objective]
        figure = f"{objective.title} {objective.shown(self.value)} on {self.images[1]} pictures"
        lines = [self._finding(), f"The chosen settings ({figure}):", f"  {self.command}"]
        if self.finding != "gain" and self.hard_command != self.command:
            lines += ["The best plain hard NMS:", f"  {self.hard_command}"]
        return lines

    @property
    def rival(self) -> Finalist:
        """What `finding` is about: the choice or, if that is the yardstick, its first rival."""
        return next((each for each in self.finalists if each.gains), self.hard)

    def _finding(self) -> str:
        title, options = OBJECTIVES[self.objective].title, self.rival.result.options
        is_chosen = self.rival is self.finalists[0] and bool(self.rival.gains)
        if self.finding == "no_gain" and is_chosen:
            return f"No gain in {title} over the best hard NMS, but what you gave is kept."
        if self.finding == "no_gain":
            return f"No gain in {title}: hard NMS is as good, so it is chosen."
        kind = "Soft-NMS" if options.is_soft else "this hard NMS"
        claim = f"{kind}{' with box voting' * bool(options.box_voting)} gives a better {title}"
        start = "Hard NMS is as good as Soft-NMS. " * bool(self.soft and self.hard_is_as_good)
        if self.finding == "gain":
            return f"{start}A gain: {claim} than the best plain hard NMS."
        return (
            f"{start}Too few pictures to tell whether {claim} than the best plain hard NMS; about "
            f"{self.images_needed:,} would tell. {'It' if is_chosen else 'Hard NMS'} is chosen "
            "meanwhile."
        )


def _overlapping(results: Sequence[Result]) -> list[TextTable]:
    own = [(each.label, each.overlapping) for each in results if each.overlapping]
    if not own:
        return []
    header = [f"the {own[0][1].objects} objects that overlap their class", "AP", "AR@100"]
    return [TextTable(header, [[label, _percent(x.ap), _percent(x.ar100)] for label, x in own])]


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
