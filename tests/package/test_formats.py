"""Files that earlier versions wrote keep working. Never remake them."""

import json
from pathlib import Path

import onnx

import onnxnms
from onnxnms.spec.manifest import FORMAT_VERSION
from tests.hosts import DEMO, DEMO_PICTURE, metadata, names, noise, run
from tests.patching.checks import OUTPUTS, assert_detections

FORMATS = Path(__file__).parent / "formats"
# tests.hosts.toy_host with an open batch, patched with tunable, keep_raw and sigma 0.4.
FORMAT_1 = FORMATS / "format_1.onnx"
# The demo, patched with sparse_head, frame, min_size and class_thresholds.
FORMAT_2 = FORMATS / "format_2.onnx"


def test_every_format_has_its_file():
    manifests = [
        json.loads(metadata(onnx.load(path))["onnxnms"]) for path in FORMATS.glob("*.onnx")
    ]
    assert {each["format_version"] for each in manifests} == set(range(1, FORMAT_VERSION + 1))


def test_format_1_verifies():
    report = onnxnms.verify(FORMAT_1)
    assert report.ok, report.problems
    assert report.decayed > 0


def test_format_1_is_patched_again():
    picture = noise(1, 3, 32, 32)
    raw = run(FORMAT_1, images=picture)
    again = onnxnms.patch(FORMAT_1, method="linear")
    assert (names(again.graph.input), names(again.graph.output)) == (["images"], OUTPUTS)
    assert_detections(
        run(again, images=picture), raw["boxes"][0], raw["scores"][0], method="linear"
    )


def test_format_2_verifies_detects_and_is_patched_again():
    assert onnxnms.verify(FORMAT_2, original=DEMO).problems == ()
    assert len(onnxnms.Detector(FORMAT_2)(DEMO_PICTURE)) == 6
    again = onnxnms.patch(FORMAT_2)
    assert names(again.graph.input) == ["images"]
    assert json.loads(metadata(again)["onnxnms"])["format_version"] == 1
