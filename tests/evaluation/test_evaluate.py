import json
import sys

import pytest

import onnxnms
from onnxnms import OnnxNmsError, OnnxNmsWarning
from onnxnms.inference.network import Network
from tests.evaluation.datasets import write_json, write_voc, write_yolo
from tests.hosts import DEMO
from tests.shared import model_path, shared

library = pytest.importorskip("faster_coco_eval")
FIGURES = ("ap", "ap50", "ap75", "ar100", "voc_ap")


def figures(result):
    return [getattr(result, name) for name in FIGURES]


@pytest.fixture(scope="module")
def evaluation(scenes):
    return onnxnms.evaluate(DEMO, data=scenes)


def test_yolox_nano_scores_its_known_figures():
    """From an independent NumPy pipeline, as AP, AP50 and AR@100."""
    labels = shared("coco", "instances.json")
    soft, hard = onnxnms.evaluate(model_path("yolox_nano"), data=labels).results
    assert [soft.ap, soft.ap50, soft.ar100] == pytest.approx([0.278, 0.425, 0.422], abs=0.005)
    assert [hard.ap, hard.ap50, hard.ar100] == pytest.approx([0.279, 0.434, 0.397], abs=0.005)


@pytest.mark.filterwarnings("ignore:classes are matched by order")
@pytest.mark.parametrize("write", [write_yolo, write_voc])
def test_the_same_labels_score_the_same_in_every_format(evaluation, scenes, tmp_path, write):
    folder = write(tmp_path / "labels", json.loads(scenes.read_text()))
    other = onnxnms.evaluate(DEMO, data=folder, images=scenes.parent / "images")
    for result, expected in zip(other.results, evaluation.results, strict=True):
        assert figures(result) == pytest.approx(figures(expected), abs=1e-9)


def test_the_figures_are_those_of_the_librarys_own_summary(evaluation, scenes, run_cli):
    flags = ("--score-threshold", 0.001, "--max-detections", 100, "--coco", "--data", scenes)
    results = json.loads(run_cli("detect", DEMO, scenes.parent / "images", *flags).stdout)
    instances = json.loads(scenes.read_text())
    for number, annotation in enumerate(instances["annotations"], 1):
        annotation["id"] = number
    truth = library.COCO(instances)
    evaluator = library.COCOeval_faster(truth, truth.loadRes(results), "bbox")
    evaluator.run()
    soft, hard = evaluation.results
    assert figures(soft)[:4] == pytest.approx(evaluator.stats[[0, 1, 2, 8]].tolist(), abs=1e-3)
    assert soft.ap > hard.ap + 0.05 > 0.7


def test_json_lists_the_requested_settings_first(run_cli, scenes, monkeypatch):
    runs, run = [], Network.run
    monkeypatch.setattr(Network, "run", lambda *args: runs.append(1) or run(*args))
    flags = ("--method", "linear", "--iou-threshold", 0.6, "--json")
    result = run_cli("eval", DEMO, "--data", scenes, *flags)
    first, second = json.loads(result.stdout)["results"]
    assert [(each["method"], each["iou_threshold"]) for each in (first, second)] == [
        ("linear", 0.6),
        ("hard", 0.6),
    ]
    assert all(0.5 < first[name] <= 1 for name in FIGURES)
    assert list(first["ap_by_class"]) == ["circle", "square", "triangle"]
    assert (len(runs), result.stderr) == (60, "")


def test_a_baked_threshold_is_measured_and_warned_of(evaluation, scenes):
    with pytest.warns(OnnxNmsWarning, match="baked score threshold 0.6 would lower its AP from"):
        asked, _, baked = onnxnms.evaluate(
            onnxnms.patch(DEMO, score_threshold=0.6), data=scenes
        ).results
    assert figures(asked) == figures(evaluation.results[0])
    assert baked.ap < asked.ap - 0.05


def test_a_static_form_that_runs_out_is_warned_of(scenes):
    static = onnxnms.patch(DEMO, static=True, batch_size=1, max_candidates=8, score_threshold=0.001)
    with pytest.warns(OnnxNmsWarning, match="ran out"):
        capped, hard = onnxnms.evaluate(static, data=scenes).results
    assert capped.ap < hard.ap


def test_flip_and_scales_are_scored(evaluation, scenes):
    views = {"flip": True, "scales": (1, 0.9), "preprocessing": {"pad_value": 245}}
    result = onnxnms.evaluate(DEMO, data=scenes, **views).results[0]
    assert result.ap != evaluation.results[0].ap
    assert result.ap > evaluation.results[0].ap - 0.05


def test_unusable_pictures_are_left_out_with_their_labels(scenes, tmp_path):
    instances = json.loads(scenes.read_text())
    instances["images"][0]["file_name"] = "gone" * 100
    instances["images"][1]["width"] = 320
    labels = write_json(tmp_path / "labels.json", instances)
    with pytest.warns(OnnxNmsWarning, match="2 of 60 pictures are left out"):
        evaluation = onnxnms.evaluate(DEMO, data=labels, images=scenes.parent / "images")
    assert evaluation.images == 58
    assert "labelled as 320x160" in evaluation.skipped[1]
    with pytest.raises(OnnxNmsError, match="no labelled picture could be used"):
        onnxnms.evaluate(DEMO, data=labels)


def test_the_report_holds_warnings_pictures_plots_and_plain_names(run_cli, tmp_path):
    pytest.importorskip("matplotlib")
    odd = "<script>$\\oops$ \x1b[1m\u202e円"
    instances = json.loads(DEMO.with_suffix(".json").read_text())
    instances["categories"][0]["name"] = odd
    instances["images"].append({"id": 99, "file_name": "gone.png"})
    (tmp_path / "names.txt").write_text(f"{odd}\nsquare\ntriangle\n", encoding="utf-8")
    labels = ("--data", write_json(tmp_path / "labels.json", instances), "--images", DEMO.parent)
    flags = ("--class-names", tmp_path / "names.txt", "--report", tmp_path / "report.html")
    result = run_cli("eval", DEMO, *labels, *flags, "--details")
    assert (result.exit_code, result.stderr.count("warning")) == (0, 1)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;$\\oops$ \\x1b[1m\\u202e円" in page
    assert page.replace("\n", "").isprintable()
    assert "<li>1 of 2 pictures are left out" in page
    assert "<figcaption>hard, t 0.5: 5 of 6 found, 0 false" in page
    assert "<script>" not in page
    assert "data:image/png" in page

    refused = run_cli("eval", DEMO, *labels)
    assert (refused.exit_code, "no class for" in refused.stderr) == (2, True)
    refused = run_cli("eval", DEMO, *labels, "--classes", "circle,square")
    assert (refused.exit_code, "no category 'circle'" in refused.stderr) == (2, True)


def test_classes_that_are_not_listed_take_no_rows(scenes, tmp_path):
    instances = json.loads(scenes.read_text())
    instances["categories"] = instances["categories"][:1]
    instances["annotations"] = [a for a in instances["annotations"] if a["category_id"] == 1]
    given = {"data": write_json(tmp_path / "circles.json", instances), "max_detections": 3}
    given["images"] = scenes.parent / "images"
    evaluation = onnxnms.evaluate(DEMO, **given)
    expected = onnxnms.evaluate(DEMO, **given | {"data": scenes}, classes="circle")
    assert figures(evaluation.results[0]) == figures(expected.results[0])
    assert evaluation.origin.endswith("Scored: 1 of the model's 3 classes (circle)")


def test_a_missing_extra_is_named(run_cli, scenes, monkeypatch):
    monkeypatch.setitem(sys.modules, "faster_coco_eval", None)
    result = run_cli("eval", DEMO, "--data", scenes)
    assert (result.exit_code, "[eval]" in result.stderr) == (2, True)


def test_a_host_with_nms_inside_is_scored_but_not_tuned(tmp_path):
    instances = json.loads(shared("coco", "instances.json").read_text())
    instances["images"] = instances["images"][:4]
    kept = {image["id"] for image in instances["images"]}
    instances["annotations"] = [a for a in instances["annotations"] if a["image_id"] in kept]
    given = {
        "data": write_json(tmp_path / "few.json", instances),
        "images": shared("coco", "images"),
        "class_names": [each["name"] for each in instances["categories"]],
    }
    patched = onnxnms.patch(model_path("picodet_xs_320_nms"), replace_nms=True, score_threshold=0)
    soft, hard = onnxnms.evaluate(patched, **given).results
    assert min(soft.ap, hard.ap) > 0.15
    assert soft.ap != hard.ap
    with pytest.raises(OnnxNmsError, match="NMS inside"):
        onnxnms.tune(patched, **given)
