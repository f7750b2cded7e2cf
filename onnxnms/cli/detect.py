"""`onnxnms detect`."""

from collections import Counter
from pathlib import Path
from typing import Any

import click

from onnxnms.cli import REFUSED_INPUT, options, picture_options
from onnxnms.cli.options import PATH
from onnxnms.cli.output import echo, echo_json, echo_table
from onnxnms.cli.picture_options import progress_bar
from onnxnms.errors import OnnxNmsError, warn
from onnxnms.files import check_writable, replacing

_DRAWING_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")


@click.command(short_help="Find objects in pictures, and list or draw them.")
@click.argument("model", type=PATH)
@click.argument("pictures", nargs=-1, required=True, type=PATH)
@click.option(
    "-o",
    "--output",
    "--draw",
    metavar="FILE|DIR",
    type=PATH,
    help="Draw the detections: into a .png or .jpg file for one picture, else into a folder.",
)
@click.option(
    "--compare", is_flag=True, help="Put hard NMS beside Soft-NMS, and mark the saved boxes."
)
@options.json_option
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
    output: str | None,
    compare: bool,
    as_json: bool,
    coco: bool,
    data: str | None,
    **flags: Any,
) -> None:
    """Run MODEL on PICTURES, which are files or folders. Boxes are in each picture's own pixels.

    An unpatched model is patched in memory, and a flag outranks a patched file's own setting.
    A picture that cannot be read is reported; the others are done, and the exit status is 2.

    \b
      onnxnms detect model.onnx photo.jpg
      onnxnms detect model.onnx photo.jpg --compare -o both.png
      onnxnms detect model.onnx photos --json
    """
    from onnxnms.api.commands import CocoNumbering, find_pictures, load_picture
    from onnxnms.api.detect import Detector

    if coco and (as_json or compare):
        raise OnnxNmsError("--coco prints results alone; drop --json and --compare")
    if data and not coco:
        raise OnnxNmsError("--data gives the ids for --coco; add that, or use `onnxnms eval`")
    paths = find_pictures(pictures)
    detector = Detector(model, **picture_options.as_keywords(flags))
    numbering = CocoNumbering(data, detector.class_names, detector.class_count)
    drawings = _drawings(Path(output), paths) if output else {}

    reports: list[dict[str, Any]] = []
    unreadable = []
    for path in progress_bar(list(paths), "detecting"):
        try:
            picture = load_picture(path)
        except OnnxNmsError as error:
            unreadable.append({"file": str(path), "error": str(error)})
            echo(f"error: {error}", err=True)
            continue
        pair = detector.compare(picture) if compare else None
        found = pair.soft if pair else detector(picture)
        if found.reached_limit:
            warn(f"{path}: max_detections ({len(found)}) was reached, so there may be more")
        if not found.exact:
            warn(f"{path}: the static form ran out of candidates or rounds, so it is not exact")
        reports += numbering.results(path, found) if coco else [_report(path, found, pair)]
        if drawings:
            with replacing(drawings[path]) as temporary:
                detector.draw(picture, pair or found).save(temporary, quality=92)
            if not coco:
                reports[-1]["drawing"] = str(drawings[path])

    if coco or as_json:
        echo_json(reports if coco else {"pictures": reports, "unreadable": unreadable})
    else:
        for report in reports:
            _echo_report(report)
    if unreadable:
        context.exit(REFUSED_INPUT)


def _drawings(output: Path, paths: dict[Path, Path]) -> dict[Path, Path]:
    """Where each picture's drawing goes."""
    if output.suffix.lower() in _DRAWING_SUFFIXES and not output.is_dir():
        if len(paths) > 1:
            raise OnnxNmsError(f"{len(paths)} drawings do not fit in {output}; give a folder")
        check_writable(output, inputs=paths)
        return dict.fromkeys(paths, output)
    targets = {
        path: output / (name if name.suffix.lower() in _DRAWING_SUFFIXES else f"{name}.png")
        for path, name in paths.items()
    }
    for target, count in Counter(targets.values()).most_common(1):
        if count > 1:
            raise OnnxNmsError(
                f"{count} pictures would be drawn to {target}; give their parent folder"
            )
    sources = {path.resolve() for path in paths}
    for path, target in targets.items():
        if target.resolve() in sources:
            raise OnnxNmsError(f"drawing would destroy the picture {target}; choose another folder")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise OnnxNmsError(f"cannot create {target.parent}: {error.strerror}") from None
        check_writable(target, inputs=[path])
    return targets


def _report(path: Path, found: Any, pair: Any) -> dict[str, Any]:
    height, width = found.photo_size
    report = {
        "file": str(path),
        "width": width,
        "height": height,
        "reached_limit": found.reached_limit,
        "exact": found.exact,
        "detections": found.to_records(),
    }
    if pair:
        for record, saved in zip(report["detections"], pair.saved.tolist(), strict=True):
            record["saved"] = saved
        report["hard_detections"] = pair.hard.to_records()
    return report


def _echo_report(report: dict[str, Any]) -> None:
    records = report["detections"]
    summary = f"{report['file']}: {len(records)} found"
    if "hard_detections" in report:
        saved = sum(record["saved"] for record in records)
        summary += f", {saved} of them saved; hard NMS finds {len(report['hard_detections'])}"
    echo(summary + (f"; drawn in {report['drawing']}" if "drawing" in report else ""))
    if records:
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
