"""The `onnxnms` command. Command NAME is `command` in the module NAME."""

import importlib
import io
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from onnxnms import __version__
from onnxnms.cli.output import echo_json, echo_remark, warnings_as_lines
from onnxnms.errors import OnnxNmsError, VerificationError

COMMANDS = ("patch", "verify", "inspect", "export", "detect", "eval", "tune", "bench")
FAILED_CHECK, REFUSED_INPUT, INTERRUPTED, CLOSED_PIPE = 1, 2, 130, 141


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"onnxnms.cli.{cmd_name}").command
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _failures_explained(as_json=False):  # --help and --version print here
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        unprintable_error = _failures_explained(as_json=False)
        with (
            warnings_as_lines(),
            unprintable_error,
            _failures_explained(as_json="--json" in ctx.args),
        ):
            return super().invoke(ctx)


@contextmanager
def _failures_explained(*, as_json: bool) -> Iterator[None]:
    """Click would end most of these with 1, which here means a failed check."""
    try:
        yield
    except click.UsageError as error:
        if as_json:
            echo_json({"error": error.format_message()})
        raise
    except OnnxNmsError as error:
        if as_json:
            echo_json({"error": str(error)})
        echo_remark("error", error)
        sys.exit(FAILED_CHECK if isinstance(error, VerificationError) else REFUSED_INPUT)
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except OSError as error:
        sys.stdout = io.StringIO()  # or Python would try again to write the rest, as it exits
        if isinstance(error, BrokenPipeError):
            sys.exit(CLOSED_PIPE)
        echo_remark("error", f"{error.filename or 'cannot write the output'}: {error.strerror}")
        sys.exit(REFUSED_INPUT)


@click.group(
    "onnxnms",
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="Exit status: 0 success, 1 a failed check, 2 a refused input.",
)
@click.version_option(__version__, prog_name="onnxnms")
def cli() -> None:
    """Add decoding and exact hard, linear or Gaussian (Soft-)NMS to an ONNX object detector.

    Start with `onnxnms patch MODEL.onnx`: it recognises the detector, appends the NMS, checks the
    result against a NumPy reference and writes MODEL.softnms.onnx.
    """


def main() -> None:
    # Whatever onnx-ir logs about a damaged model is said better by the error that follows.
    logging.getLogger("onnx_ir").setLevel(logging.ERROR)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # class names on a narrow code page
    cli(prog_name="onnxnms")
