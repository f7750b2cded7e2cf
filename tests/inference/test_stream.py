import json
import shutil
import sys
import weakref

import numpy as np
import pytest
from PIL import Image

import onnxnms
from onnxnms import OnnxNmsError, OnnxNmsWarning
from onnxnms.inference.detections import Detections
from onnxnms.runtime import pictures
from tests.hosts import DEMO, DEMO_PICTURE
from tests.inference.videos import STEP, moving_scene, read_video, wipe_frame, write_video


@pytest.fixture(scope="module")
def patched(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "demo.onnx"
    path.write_bytes(onnxnms.patch(DEMO).SerializeToString())
    return path


@pytest.fixture
def clip(tmp_path):
    return write_video(tmp_path / "my clïp.MP4", moving_scene(6))


def difference(first, second):
    return np.abs(np.asarray(first, float) - second).mean()


def test_a_video_gives_a_line_a_label_file_and_a_drawing_for_each_frame(
    run_cli, patched, demo, clip, tmp_path
):
    outputs = ("-o", tmp_path / "drawn.mp4", "--yolo", tmp_path / "labels")
    result = run_cli("detect", patched, clip, "--jsonl", "--threads", 1, *outputs)
    assert (result.exit_code, result.stderr) == (0, "")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(line["frame"], line["time"]) for line in lines] == [(n, n / 10) for n in range(6)]
    lefts = [min(each["box"][0] for each in line["detections"]) for line in lines]
    assert np.diff(lefts) == pytest.approx([STEP] * 5, abs=2)
    labels = sorted((tmp_path / "labels").iterdir())
    assert [path.name for path in labels] == [f"my clïp_00000{n}.txt" for n in range(6)]
    assert len(labels[5].read_text().splitlines()) == len(lines[5]["detections"])

    times, drawn = read_video(tmp_path / "drawn.mp4")
    assert times == [n / 10 for n in range(6)]
    last = read_video(clip)[1][5]
    assert difference(demo.draw(last, demo(last)), drawn[5]) < difference(last, drawn[5]) / 2


def test_a_video_is_summed_up_in_one_line_with_one_warning(run_cli, patched, clip):
    result = run_cli("detect", patched, clip, "--max-detections", 2)
    assert result.stdout.startswith(f"{clip}: 12 found in 6 frames (")
    assert len(result.stdout.splitlines()) == len(result.stderr.splitlines()) == 1


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".avi", ".webm"])
def test_odd_sides_uneven_times_and_colours_are_kept(demo, tmp_path, suffix):
    green = [np.full((217, 333, 3), (40, 200, 90), np.uint8)] * 3
    source = write_video(tmp_path / "in.mkv", green, stamps=[0, 1, 5])
    list(demo.stream(source, output=tmp_path / f"out{suffix}"))
    times, drawn = read_video(tmp_path / f"out{suffix}")
    assert [each.shape for each in drawn] == [(217, 333, 3)] * 3
    assert np.median(drawn[2], axis=(0, 1)) == pytest.approx((40, 200, 90), abs=4)
    assert times == [0, 0.1, 0.5]


def test_a_video_that_is_stored_on_its_side_is_turned(demo, tmp_path):
    (upright,) = moving_scene(1, (192, 256))
    source = write_video(tmp_path / "phone.mov", [np.rot90(upright)], "png", rotation=-90)
    (frame,) = demo.stream(source)
    assert np.array_equal(frame.picture, upright)


@pytest.mark.parametrize(("name", "codec"), [("a.avi", "mjpeg"), ("a.mp4", "libx264")])
def test_a_broken_frame_is_reported_and_the_rest_are_done(run_cli, patched, tmp_path, name, codec):
    source = write_video(tmp_path / name, moving_scene(8), codec)
    wipe_frame(source, 1)
    result = run_cli("detect", patched, source, "--jsonl", "-o", tmp_path / "out.mp4")
    assert (result.exit_code, result.stderr) == (2, f"error: {source}: frame 1 is damaged\n")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(line["frame"], "error" in line) for line in lines] == [(n, n == 1) for n in range(8)]
    assert read_video(tmp_path / "out.mp4")[0] == [n / 10 for n in range(8) if n != 1]


@pytest.mark.parametrize("suffix", [".mkv", ".mp4", ".avi"])
def test_a_video_that_breaks_off_says_so(demo, tmp_path, suffix):
    options = {"movflags": "faststart"} if suffix == ".mp4" else {}
    source = write_video(tmp_path / f"a{suffix}", moving_scene(16), "mjpeg", rate=5, **options)
    source.write_bytes(source.read_bytes()[: source.stat().st_size // 3])
    *frames, last = demo.stream(source)
    assert sum(frame.detections is not None for frame in frames) >= 3
    assert "breaks off" in last.error


def test_what_is_no_video_is_named_and_the_other_files_are_done(demo, clip, tmp_path, monkeypatch):
    (tmp_path / "empty.mp4").touch()
    (tmp_path / "list.mp4").write_text("ffconcat version 1.0\nfile other.mp4\n")
    shutil.copy(clip, tmp_path / "other.mp4")
    bad = [tmp_path / name for name in ("empty.mp4", "list.mp4", "missing.mp4")]
    *errors, good = demo.stream([*bad, DEMO_PICTURE], output=tmp_path / "out")
    assert [str(path) in frame.error for path, frame in zip(bad, errors, strict=True)] == [True] * 3
    assert [path.name for path in (tmp_path / "out").iterdir()] == [good.drawing.name]

    monkeypatch.setattr(pictures, "MOST_PIXELS", 100)
    (frame,) = demo.stream(clip)
    assert "more than 100 pixels" in frame.error
    monkeypatch.setitem(sys.modules, "av", None)
    with pytest.raises(OnnxNmsError, match=r"\[video\]"):
        demo.stream(clip)


def test_no_frame_outlives_its_turn(demo, tmp_path):
    source = write_video(tmp_path / "a.mp4", moving_scene(10, (64, 64)))
    seen = []
    for frame in demo.stream(source, output=tmp_path / "b.mp4"):
        seen.append(weakref.ref(frame.picture))
        assert sum(each() is not None for each in seen) <= 2
    assert len(seen) == 10


def test_a_folder_of_frames_becomes_a_video_in_natural_order(demo, tmp_path):
    pytest.importorskip("av")
    for number, size in ((10, (64, 48)), (2, (32, 24)), (1, (64, 48))):
        Image.new("L", size, 20 * number).save(tmp_path / f"frame{number}.png")
    list(demo.stream(tmp_path, output=tmp_path / "all.mp4", fps=5))
    times, drawn = read_video(tmp_path / "all.mp4")
    assert times == [0, 0.2, 0.4]
    assert [np.median(each) for each in drawn] == pytest.approx([20, 40, 200], abs=3)
    with pytest.warns(OnnxNmsWarning, match="videos are left out"):
        assert len(list(demo.stream(tmp_path))) == 3


def test_an_unfinished_video_leaves_what_was_there(demo, clip, tmp_path):
    (tmp_path / "out.mp4").write_text("earlier")
    frames = iter(demo.stream(clip, output=tmp_path / "out.mp4"))
    next(frames)
    frames.close()
    assert {path.name for path in tmp_path.iterdir()} == {clip.name, "out.mp4"}
    assert (tmp_path / "out.mp4").read_text() == "earlier"


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.webp", "a.jpg"])
def test_a_drawing_that_its_format_cannot_hold_is_refused(demo, tmp_path, name):
    pytest.importorskip("av")
    Image.new("L", (70_000, 2)).save(tmp_path / "wide.png")
    with pytest.raises(OnnxNmsError, match=f"cannot write .*{name}"):
        list(demo.stream(tmp_path / "wide.png", output=tmp_path / name))
    assert [path.name for path in tmp_path.iterdir()] == ["wide.png"]


def test_outputs_that_do_not_fit_are_refused_at_once(demo, clip, tmp_path):
    for sources, keywords, cause in [
        (clip, {"output": clip}, "would destroy"),
        (clip, {"output": tmp_path}, "would destroy"),
        (clip, {"output": tmp_path / "a.png"}, "is a video"),
        (clip, {"output": tmp_path / "a.wmv"}, "choose from .mp4"),
        ([clip, DEMO_PICTURE], {"output": tmp_path / "a.mp4"}, "do not fit"),
        (["a.png", "a.jpg"], {"yolo": tmp_path}, "both be written"),
        (DEMO_PICTURE, {"output": tmp_path / "a.mp4", "fps": 0}, "fps"),
        (np.zeros((4, 4, 3), np.uint8), {}, "takes paths"),
    ]:
        with pytest.raises(OnnxNmsError, match=cause):
            demo.stream(sources, **keywords)


def test_yolo_labels_are_read_back_as_the_detections(run_cli, patched, tmp_path):
    pytest.importorskip("faster_coco_eval")
    photos, labels = tmp_path / "images", tmp_path / "labels"
    photos.mkdir()
    Image.open(DEMO_PICTURE).resize((512, 400)).save(photos / "wide.png")
    Image.new("RGB", (64, 64), (245,) * 3).save(photos / "blank.png")
    assert run_cli("detect", patched, photos, "--yolo", labels).exit_code == 0
    assert (labels / "blank.txt").read_text() == ""
    evaluation = onnxnms.evaluate(patched, data=labels, images=photos, score_threshold=0.25)
    assert evaluation.results[0].ap == 1


def test_yolo_labels_of_keypoints_and_rotated_boxes():
    one = np.array([[20.0, 10, 60, 30]]), np.array([0.9]), np.array([3]), (50, 100)
    points = np.array([[[30, 20, 0.9], [500, 0, 0.1]]])
    for found, expected in [
        (Detections(*one, keypoints=points), [3, 0.4, 0.4, 0.4, 0.4, 0.3, 0.4, 2, 1, 0, 0]),
        (Detections(*one, angles=np.array([np.pi / 2])), [3, 0.5, 0, 0.5, 0.8, 0.3, 0.8, 0.3, 0]),
    ]:
        assert list(map(float, found.to_yolo().split())) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("photo", "cause"),
    [
        (np.zeros((0, 640, 3), np.uint8), "is empty"),
        (Image.new("RGB", (0, 0)), "is empty"),
        (np.broadcast_to(np.uint8(0), (100_000, 100_000, 3)), "more than 160,000,000 pixels"),
        (None, "uint8 array"),  # what OpenCV gives for a frame that it cannot read
    ],
)
def test_an_empty_or_enormous_frame_is_refused(demo, photo, cause):
    with pytest.raises(OnnxNmsError, match=cause):
        demo(photo)


@pytest.mark.parametrize("size", [(1, 1), (1, 50_000), (50_000, 1)])
def test_a_frame_of_any_shape_is_searched_and_drawn(demo, size):
    photo = np.full((*size, 3), 114, np.uint8)
    found = demo(photo)
    assert len(found) == 0
    assert demo.draw(photo, found).size == size[::-1]
