"""The flags that commands share. Each has its keyword's name, and is None when not given."""

import re
from collections.abc import Callable
from typing import Any, TypeVar, get_args

import click

from onnxnms.spec.methods import MethodName
from onnxnms.spec.options import FrameFormat, Options, OutputFormat

Function = TypeVar("Function", bound=Callable[..., Any])
PATH = click.Path(readable=False)  # whatever reads or writes it has the better message


def together(*decorators: Callable[[Any], Any]) -> Callable[[Function], Function]:
    """Combine options into one decorator that lists them in this order."""

    def decorate(function: Function) -> Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def switch(flag: str, text: str) -> Callable[[Function], Function]:
    return click.option(flag, is_flag=True, default=None, help=text)


def _setting(flag: str, kind: Any, text: str) -> Callable[[Function], Function]:
    """A flag for a field of `Options`, which holds its default and checks its range."""
    default = Options.model_fields[flag.removeprefix("--").replace("-", "_")].default
    return click.option(flag, type=kind, help=f"{text}  [default: {default or 'off'}]")


def none_if_empty(_: click.Context, __: click.Parameter, values: tuple[str, ...]) -> Any:
    return values or None


def _split_classes(_: click.Context, __: click.Parameter, lists: tuple[str, ...]) -> Any:
    names = [name.strip() for listed in lists for name in listed.split(",")]
    return tuple(filter(None, names)) if lists else None


def _split_thresholds(context: click.Context, flag: click.Parameter, lists: tuple[str, ...]) -> Any:
    thresholds: dict[str, float] = {}
    for entry in _split_classes(context, flag, lists) or ():
        name, _, number = (part.strip() for part in entry.rpartition("="))
        if not name:
            raise click.BadParameter(f"give CLASS=THRESHOLD, such as person=0.4, not {entry!r}")
        if name in thresholds:
            raise click.BadParameter(f"{name} is given twice")
        thresholds[name] = click.FLOAT.convert(number, flag, context)
    return thresholds or None


def _parse_size(_: click.Context, __: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    if not (sides := re.fullmatch(r"\s*(\d{1,9})\s*(?:[xX×,]\s*(\d{1,9})\s*)?", text)):
        raise click.BadParameter(f"give one side or HEIGHTxWIDTH, such as 480x640, not {text!r}")
    return int(sides[1]), int(sides[2] or sides[1])


suppression_options = together(
    _setting(
        "--method",
        click.Choice(get_args(MethodName), case_sensitive=False),
        "How a box lowers the scores of those that it overlaps.",
    ),
    _setting("--sigma", float, "Gaussian: a score is multiplied by exp(-IoU^2 / sigma)."),
    _setting("--iou-threshold", float, "Hard and linear: the overlap above which a score falls."),
    _setting("--score-threshold", float, "Keep what scores above this, before and after decay."),
    _setting("--max-detections", int, "The most detections in one image."),
    click.option(
        "--multi-label/--no-multi-label",
        default=None,
        help="Let an anchor give several classes, or only its best.  [default: several]",
    ),
    switch("--class-agnostic", "Let boxes of different classes decay each other."),
    click.option(
        "--classes",
        metavar="LIST",
        multiple=True,
        callback=_split_classes,
        help="Keep only these classes: indices or names, with commas between.  [default: all]",
    ),
    _setting(
        "--box-voting",
        float,
        "Move each undecayed box to the mean of the candidates that overlap it by this IoU.",
    ),
    click.option(
        "--class-thresholds",
        metavar="LIST",
        multiple=True,
        callback=_split_thresholds,
        help="Score thresholds of single classes, such as person=0.4,car=0.2.",
    ),
    _setting("--min-size", float, "Leave out boxes narrower or lower than this many pixels."),
)

form_options = together(
    _setting(
        "--output-format",
        click.Choice(get_args(OutputFormat), case_sensitive=False),
        "With ultralytics, the first output holds rows that YOLO(file) reads.",
    ),
    switch("--tunable", "Make the score threshold and sigma or the IoU threshold optional inputs."),
    switch("--static", "Build the form with constant shapes and no Loop, for edge runtimes."),
    _setting("--max-candidates", int, "Static: the most candidates in one image."),
    _setting("--rounds", int, "Static: the rounds of suppression."),
)

frame_options = together(
    click.option(
        "--frame",
        type=click.Choice(get_args(FrameFormat), case_sensitive=False),
        help="Take a uint8 camera frame of any size, and give results in its pixels.",
    ),
    click.option(
        "--frame-size",
        metavar="HxW",
        callback=_parse_size,
        help="Fix the frame's size, such as 1080x1920, as --static needs.",
    ),
    switch("--masks", "Add finished masks, each a crop that spans its box."),
)

sparse_head_option = switch(
    "--sparse-head", "Compute boxes, keypoints and masks only at the candidates, which is faster."
)

layout_options = together(
    click.option(
        "--layout",
        metavar="FAMILY|FILE",
        help="A family's name or a TOML file that describes the head.  [default: recognised]",
    ),
    click.option(
        "--anchors",
        metavar="SIZES",
        help="For undecoded YOLOv5 and v7 maps: widths and heights in pixels, finest level "
        "first, such as '10,13,16,30,33,23; 30,61,62,45,59,119; ...'.",
    ),
)

batch_size_option = click.option("--batch-size", type=int, help="Fix an open batch size.")
input_size_option = click.option(
    "--input-size",
    metavar="HxW",
    callback=_parse_size,
    help="Fix an open picture size, such as 640 or 480x640.",
)
provider_option = click.option(
    "--provider", metavar="NAME", help="An onnxruntime provider, such as cuda."
)
strict_option = switch(
    "--strict", "Refuse where there would be a warning that the result may be wrong."
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
