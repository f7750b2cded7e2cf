"""Layouts against their rivals, on photos."""

import numpy as np
import onnx
import pytest

import onnxnms
from onnxnms import OnnxNmsError, OnnxNmsWarning
from onnxnms.patching.read import read_model
from onnxnms.recognition import recognise
from onnxnms.recognition.rivals import with_scaled_priors
from onnxnms.spec.layouts import Layout
from tests.hosts import DEMO, DEMO_PICTURE
from tests.recognition import edits, hosts
from tests.recognition import wild_hosts as wild
from tests.shared import ROOT, model_path, photo_path

pytestmark = pytest.mark.filterwarnings("error::onnxnms.OnnxNmsWarning")


def steered(coding):
    """Two pictures, since one has too few neighbours to count."""
    return [wild.steering(coding)] * 2


def test_photos_settle_a_tie_for_yolov5_without_a_warning():
    host = read_model(wild.steerable_maps())
    found = recognise(host, anchors=hosts.ANCHORS, images=steered("yolo_anchors"))
    assert found.head.layout.family == "yolov5_maps"
    assert found.evidence[1] == "on 2 photos, no rival decoding fits clearly better"


def test_photos_settle_a_tie_for_darknet_and_say_so():
    with pytest.warns(OnnxNmsWarning, match="the photos show YOLOv3.*--layout darknet"):
        found = onnxnms.inspect(
            wild.steerable_maps(), steered("darknet"), anchors=hosts.ANCHORS, strict=True
        )
    assert found.layout.box.coding == "darknet"


def test_every_command_names_the_better_rival_and_refuses_if_strict(run_cli, tmp_path):
    host, photo, patched = (tmp_path / name for name in ("m.onnx", "a.npy", "out.onnx"))
    onnx.save(wild.steerable_maps(), host)
    np.save(photo, wild.steering("darknet"))
    wrong = ("--layout", "yolov5_maps", "--anchors", str(hosts.ANCHORS))
    patch = ("patch", host, photo, photo, *wrong, "--max-detections", 5, "-o", patched)
    assert run_cli(*patch, "--strict").exit_code == 2
    assert not patched.exists()
    for command in (patch, ("inspect", patched, photo, photo), ("verify", patched, photo, photo)):
        result = run_cli(*command)
        assert result.exit_code == 0
        assert "may be wrong" in result.stderr
        assert "(--layout darknet)" in result.stderr
    assert run_cli(*command, "--strict").exit_code == 2
    assert run_cli("inspect", host, photo, photo, *wrong, "--strict").exit_code == 2


def test_assumed_priors_draw_a_warning_that_an_empty_photo_does_not_lift():
    for photos in ((), [np.zeros_like(hosts.lit_picture())]):
        with pytest.raises(OnnxNmsError, match=r"priors are assumed.*a photo"):
            onnxnms.inspect(wild.ssd(), photos, strict=True)


def test_the_demo_passes_whole_and_cut_but_not_with_other_units():
    assert "no rival" in onnxnms.inspect(DEMO, DEMO_PICTURE).evidence[1]
    model = onnx.load(DEMO)
    maps = edits.last_convolutions(model)
    cut = edits.cut_at(model, maps)
    layout = Layout(
        axes="BCHW",
        box={"tensors": maps, "channels": (0, 4), "coding": "distances"},
        scores={"tensors": maps, "channels": (4, 7), "activation": "sigmoid"},
        grid={"strides": (8, 16), "offset": 0.5},
    )
    assert "no rival" in onnxnms.inspect(cut, DEMO_PICTURE, layout=layout).evidence[1]
    wrong = layout.replace(box=layout.box.replace(units="pixels"))
    with pytest.warns(OnnxNmsWarning, match="neighbouring anchors differ.*coding distances;"):
        onnxnms.inspect(cut, DEMO_PICTURE, layout=wrong)


def test_a_missing_photo_is_an_error():
    with pytest.raises(OnnxNmsError, match="cannot read"):
        onnxnms.inspect(DEMO, "missing.jpg")


@pytest.mark.parametrize("name", ["faceboxes", "yolo_fastest_v2"])
def test_a_photo_confirms_real_priors_and_objects_to_scaled_ones(name):
    """YOLO's priors scale only the size, which shows where the picture's edge cuts an object."""
    model, photo = read_model(model_path(name)), photo_path(240250)
    example = ROOT / "models" / "layouts" / f"{name}.toml"
    right = recognise(model, layout=example if example.exists() else None, images=photo)
    for factor in (0.5, 2):
        with pytest.warns(OnnxNmsWarning, match=f"with priors {1 / factor:g} times as large"):
            recognise(model, layout=with_scaled_priors(right.head.layout, factor), images=photo)


def test_a_few_neighbours_in_a_crowd_of_tiny_faces_are_no_objection():
    onnxnms.inspect(model_path("ultraface_rfb_320_undecoded"), photo_path(572620), strict=True)
