"""`onnxnms detect`."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, groupby
from typing import TYPE_CHECKING, Any

import click

from onnxnms.cli import REFUSED_INPUT, options, picture_options
from onnxnms.cli.options import PATH
from onnxnms.cli.output import echo, echo_json, echo_remark, echo_table
from onnxnms.cli.picture_options import erase_progress_bar, progress_bar
from onnxnms.errors import OnnxNmsError, listed, warn

if TYPE_CHECKING:
    from onnxnms.api.commands import Frame


@click.command(short_help="Find objects in pictures and videos, and list or draw them.")
@click.argument("model", type=PATH)
@click.argument("pictures", nargs=-1, required=True, type=PATH)
@click.option(
    "-o",
    "--output",
    "--draw",
    metavar="FILE|DIR",
    type=PATH,
    help="Draw the detections: into a .png or .jpg, a video such as .mp4, or a folder.",
)
@click.option("--fps", type=float, help="Of a video that is drawn from pictures.  [default: 25]")
@click.option(
    "--compare", is_flag=True, help="Put hard NMS beside Soft-NMS, and mark the saved boxes."
)
@options.json_option
@click.option("--jsonl", is_flag=True, help="Print a line of JSON for each frame, as it is done.")
@click.option("--yolo", metavar="DIR", type=PATH, help="Write a YOLO label file for each frame.")
@click.option("--coco", is_flag=True, help="Print COCO results.")
@click.option(
    "--data", metavar="FILE", type=PATH, help="With --coco: the instances file whose ids to use."
)
@options.suppression_options
@picture_options.model_options
@picture_options.detector_options
@click.pass_context
def command(
    context: click.Context,
    /,
    model: str,
    pictures: tuple[str, ...],
    as_json: bool,
    jsonl: bool,
    coco: bool,
    data: str | None,
    **flags: Any,
) -> None:
    """Run MODEL on PICTURES: files, videos or folders. Boxes are in each picture's own pixels.

    An unpatched model is patched in memory, and a flag outranks a patched file's own setting.
    A picture or frame that cannot be read is reported; the others are done, and the exit status
    is 2.

    \b
      onnxnms detect model.onnx photo.jpg
      onnxnms detect model.onnx photo.jpg --compare -o both.png
      onnxnms detect model.onnx clip.mp4 -o drawn.mp4 --jsonl
      onnxnms detect model.onnx photos --tiles --yolo labels
    """
    from onnxnms.api.commands import CocoNumbering
    from onnxnms.api.detect import Detector

    if as_json + jsonl + coco > 1:
        raise OnnxNmsError("--json, --jsonl and --coco each fill the output; give one of them")
    if coco and flags["compare"]:
        raise OnnxNmsError("--coco prints results alone; drop --compare")
    if data and not coco:
        raise OnnxNmsError("--data gives the ids for --coco; add that, or use `onnxnms eval`")
    for_stream = {name: flags.pop(name) for name in ("output", "yolo", "compare", "fps")}
    detector = Detector(model, **picture_options.as_keywords(flags))
    numbering = CocoNumbering(data, detector.class_names, detector.class_count)
    stream = detector.stream(pictures, **for_stream)

    broken: list[dict[str, Any]] = []
    frames = _with_remarks(progress_bar(stream, "detecting"), broken)
    if jsonl:
        for frame in frames:
            erase_progress_bar()
            click.echo(json.dumps(frame.to_record()))
    elif coco:
        found = ((each.numbered(each.file), each.detections) for each in frames)
        echo_json([row for path, own in found if own for row in numbering.results(path, own)])
    elif as_json:
        records = [frame.to_record() for frame in frames if not frame.error]
        echo_json({"pictures": records, "unreadable": broken})
    else:
        for _, of_file in groupby((each for each in frames if not each.error), lambda f: f.file):
            _echo_file(of_file)
    if broken:
        context.exit(REFUSED_INPUT)


def _with_remarks(frames: Iterable["Frame"], broken: list[dict[str, Any]]) -> Iterator["Frame"]:
    """Pass the frames on, and report the broken ones and, once for each file, the doubtful."""
    for frame in frames:
        if (found := frame.detections) is None:
            erase_progress_bar()
            echo_remark("error", frame.error)
            broken.append(frame.to_record())
        elif found.reached_limit or not found.exact:
            erase_progress_bar()
            where = f"{frame.file}{'' if frame.number is None else ', in some frames'}"
            if found.reached_limit:
                warn(f"{where}: max_detections ({len(found)}) was reached, so there may be more")
            if not found.exact:
                warn(
                    f"{where}: the static form ran out of candidates or rounds, so it is not exact"
                )
        yield frame


def _echo_file(frames: Iterator["Frame"]) -> None:
    """A table for a picture, and one line for a video."""
    first = next(frames)
    is_picture = first.number is None
    names: Counter[str] = Counter()
    count = saved = hard = 0
    for frame in [first] if is_picture else chain([first], frames):
        count += 1
        names.update(frame.detections.names if frame.detections else ())
        if pair := frame.comparison:
            saved, hard = saved + pair.saved.sum(), hard + len(pair.hard)
    summary = f"{first.file}: {names.total()} found"
    if not is_picture:
        summary += f" in {count} frame{'s' * (count > 1)}"
        summary += f" ({listed([f'{n} {name}' for name, n in names.most_common()])})" * bool(names)
    if first.comparison:
        summary += f", {saved} of them saved; hard NMS finds {hard}"
    erase_progress_bar()
    echo(summary + (f"; drawn in {first.drawing}" if first.drawing else ""))
    if is_picture and names:
        _echo_detections(first.to_record()["detections"])


def _echo_detections(records: list[dict[str, Any]]) -> None:
    angle = ["angle"] if "angle" in records[0] else []
    rows = [
        [
            record["name"],
            f"{record['score']:.3f}",
            *(f"{edge:.1f}" for edge in record["box"]),
            *(f"{record[key]:.3f}" for key in angle),
            "saved" if record.get("saved") else "",
        ]
        for record in records
    ]
    echo_table(["class", "score", "x1", "y1", "x2", "y2", *angle, ""], rows)
