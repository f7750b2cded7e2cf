"""`onnxnms bench`."""

from typing import Any

import click

from onnxnms.cli import options
from onnxnms.cli.options import (
    PATH,
)
from onnxnms.cli.output import echo_json, echo_sections


@click.command("bench", short_help="Time the added NMS beside the detector.")
@click.argument("model", type=PATH)
@click.argument("images", nargs=-1, type=PATH)
@click.option("--runs", type=int, help="Timed runs in all, three or more an input.  [default: 20]")
@click.option("--threads", type=int, help="Threads for onnxruntime.  [default: its own choice]")
@options.provider_option
@options.suppression_options
@options.form_options
@options.layout_options
@options.batch_size_option
@options.input_size_option
@options.switch("--replace-nms", "Time a model that has NMS inside against itself with Soft-NMS.")
@options.json_option
def command(model: str, images: tuple[str, ...], as_json: bool, **keywords: Any) -> None:
    """Show what decoding and NMS cost beside the detector in MODEL, on this machine.

    The cost grows with what is found, so give your own IMAGES: pictures, folders, or .npy or .npz
    inputs. An unpatched MODEL, or one with options, is first patched in memory.
    """
    from onnxnms.api.commands import bench

    cost = bench(model, images, **keywords)
    if as_json:
        echo_json(cost._asdict())
        return
    found = "" if cost.detections is None else f", with {cost.detections:.3g} detections a run"
    tail = f"{cost.tail_ms:.3f} ms, {cost.tail_percent:.1f}% of the detector"
    slowest = [f"{cost.slowest_tail_ms:.3f} ms on the slowest input"] if cost.inputs > 1 else []
    echo_sections(
        [
            ("Detector", [f"{cost.detector_ms:.3f} ms"]),
            ("Added", [tail, *slowest]),
            ("Timed on", [f"{cost.inputs} input{'s' * (cost.inputs > 1)}{found}"]),
        ]
    )
