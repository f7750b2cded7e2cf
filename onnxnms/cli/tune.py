"""`onnxnms tune`."""

from typing import Any

import click

from onnxnms.cli import options, picture_options
from onnxnms.cli.label_options import label_options
from onnxnms.cli.options import PATH
from onnxnms.cli.output import echo, echo_json, echo_lines, echo_table
from onnxnms.cli.picture_options import progress_bar


@click.command(short_help="Find the best NMS settings for your labelled pictures.")
@click.argument("model", type=PATH)
@label_options
@click.option(
    "--objective",
    type=click.Choice(["ap", "recall", "f1", "count"], case_sensitive=False),
    default="ap",
    show_default=True,
    help="What to optimise: AP, AR@100, F1 at IoU 0.5, or the error of each picture's counts.",
)
@click.option(
    "--holdout",
    type=float,
    help="Keep this share of the pictures out of the choice.  [default: cross-validate on all]",
)
@click.option("--seed", default=0, show_default=True, help="Of the folds and the bootstrap.")
@click.option("-o", "--output", metavar="FILE", type=PATH, help="Write the tuned model.")
@options.json_option
@options.suppression_options
@picture_options.model_options
def command(model: str, as_json: bool, **flags: Any) -> None:
    """Search method, sigma, IoU threshold and box voting for MODEL, running it once a picture.

    A robust setting is kept unless the pictures clearly favour another, and the choice is compared
    with the best hard NMS by cross-validation. A setting that you give is not searched.

    \b
      onnxnms tune model.onnx --data instances.json --images val2017
      onnxnms tune model.onnx --data data.yaml --objective f1 -o tuned.onnx
    """
    from onnxnms.api.tune import tune

    tuning = tune(model, progress=progress_bar, **picture_options.as_keywords(flags))
    if as_json:
        echo_json(tuning.to_dict())
        return
    echo_lines([tuning.origin, tuning.introduction()])
    for table in tuning.tables():
        echo()
        echo_table(*table)
    echo_lines(["", *tuning.verdict()])
    for path in filter(None, (flags["report"], tuning.path)):
        echo(f"wrote {path}")


picture_options.with_defaults(
    command,
    **dict.fromkeys(("method", "sigma", "iou_threshold", "box_voting"), "searched"),
    score_threshold="0.001, or searched for f1 and count",
    max_detections="100, or the model's for f1 and count",
)
