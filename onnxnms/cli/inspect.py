"""`onnxnms inspect`."""

import click

from onnxnms.cli import options
from onnxnms.cli.options import PATH
from onnxnms.cli.output import echo_outcome


@click.command(short_help="Say what a model is, and which command to run next.")
@click.argument("model", type=PATH)
@options.layout_options
@click.option(
    "--write-layout",
    metavar="FILE",
    type=PATH,
    help="Write the layout as TOML or, if none is recognised, a draft to edit.",
)
@options.json_option
def command(
    model: str, layout: str | None, anchors: str | None, write_layout: str | None, as_json: bool
) -> None:
    """Show the inputs, outputs, layout, classes and NMS nodes of MODEL, or how it was patched.

    With --layout, it tries that layout and warns of whatever in the model contradicts it.

    \b
      onnxnms inspect yolov8n.onnx
      onnxnms inspect unknown.onnx --write-layout layout.toml
      onnxnms inspect unknown.onnx --layout layout.toml
    """
    from onnxnms.api.inspect import inspect

    echo_outcome(inspect(model, layout=layout, anchors=anchors, write_layout=write_layout), as_json)
