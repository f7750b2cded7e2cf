import codecs
import json

import numpy as np
import pytest

from onnxnms import OnnxNmsError, OnnxNmsWarning
from onnxnms.evaluation.labels import Dataset, Labels, Sample, match_classes, read_dataset
from onnxnms.evaluation.labels.dataset import Label
from onnxnms.spec.class_names import as_text
from onnxnms.spec.request import Request

BOX = [10, 20, 30, 60]  # in a picture 100 wide and 200 high
YOLO = "1 0.2 0.2 0.2 0.2\n"
VOC = """<annotation><size><width>100</width><height>200</height></size>
<object><name> dog </name><difficult>0</difficult>
<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>
<bndbox><xmin>10</xmin><ymin>20</ymin><xmax>30.0</xmax><ymax>60</ymax></bndbox></object>
</annotation>"""
INSTANCES = {
    "images": [{"id": "seven", "file_name": "C:\\elsewhere\\a.b.JPG"}],
    "categories": [{"id": 9, "name": "dog"}, {"id": 3, "name": "cat"}],
    "annotations": [{"image_id": "seven", "category_id": 9, "bbox": [10, 20, 20, 40]}],
}
COCO = json.dumps(INSTANCES)


@pytest.fixture
def read(tmp_path):
    """Write the labels of one picture where YOLO keeps them, and read them."""

    def write_and_read(suffix, content, **more):
        for kind in ("images", "labels"):
            (tmp_path / kind / "val").mkdir(parents=True, exist_ok=True)
        (tmp_path / "images" / "val" / "a.b.JPG").touch()
        path = tmp_path / "labels" / "val" / f"a.b{suffix}"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        if suffix == ".json":
            return read_dataset(path, tmp_path / "images" / "val")
        return read_dataset(path.parent, None, **more)

    return write_and_read


def only_label(dataset):
    (sample,) = dataset.samples
    assert sample.path.exists()
    labels = dataset.labels_of(sample, (200, 100))
    (box,), (category,) = labels.boxes, labels.categories
    return box.round(6).tolist(), dataset.names[category]


@pytest.mark.parametrize(("suffix", "text"), [(".TXT", YOLO), (".Xml", VOC), (".json", COCO)])
@pytest.mark.parametrize("as_windows", [False, True])
def test_each_format_gives_the_same_label(read, tmp_path, suffix, text, as_windows):
    (tmp_path / "data.yaml").write_text("nc: 2\rnames:\r  1: dog\r  0: no\r")
    content = codecs.BOM_UTF8 + f"{text}\n\n".replace("\n", "\r\n").encode() if as_windows else text
    assert only_label(read(suffix, content)) == (BOX, "dog")


@pytest.mark.parametrize(
    ("line", "keypoint_count"),
    [
        ("1.0\t0.2  0.2 2e-1 0.2 ", 0),
        ("1 0.1 0.1 0.3 0.1 0.2 0.3", 0),  # an outline
        ("1 0.2 0.2 0.2 0.2 0.9 0.9 2", 0),  # a keypoint
        ("1 0.2 0.2 0.2 0.2 0.9 0.9 2 0 0 0", 0),  # two, which are as many numbers as an outline
        ("1 0.2 0.2 0.2 0.2 0.9 0.9 0.8 0.8", 2),  # two without visibility
    ],
)
def test_other_yolo_lines_give_their_box(read, tmp_path, line, keypoint_count):
    (tmp_path / "labels").mkdir()
    (tmp_path / "labels" / "classes.txt").write_text("cat\ndog\n\n")
    assert only_label(read(".txt", line, keypoint_count=keypoint_count)) == (BOX, "dog")


def test_keypoints_without_visibility_are_told_from_outlines(read, tmp_path):
    def first_box(text):
        return read(".txt", text).samples[0].labels.boxes[0].round(6).tolist()

    assert first_box("0 .6 .5 .1 .2 .58 .45 .62 .55") == [0.55, 0.4, 0.65, 0.6]
    assert first_box("0 .4 .4 .5 .4 .5 .5 .4 .5\n0 .8 .8 .9 .8 .9 .9 .8 .9") == [0.4, 0.4, 0.5, 0.5]
    with pytest.warns(OnnxNmsWarning, match="kpt_shape: .2, 3."):
        first_box("0 .6 .5 .1 .2 .58 .45 .9 .62 .55 .3")  # with scores for visibilities
    assert first_box("0 .5 .5 .6 .6 .3 .3 .7 .3 .5 .7") == [0.2, 0.2, 0.8, 0.8]
    either = "0 .4 .4 .5 .4 .5 .5 .4 .5"
    with pytest.warns(OnnxNmsWarning, match="read as outlines.*kpt_shape: .2, 2."):
        assert first_box(either) == [0.4, 0.4, 0.5, 0.5]
    (tmp_path / "pose.yaml").write_text("names: [cat]\nkpt_shape: [2, 2]")
    assert first_box(either) == [0.15, 0.2, 0.65, 0.6]
    with pytest.raises(OnnxNmsError, match="by kpt_shape a box and its keypoints are 8"):
        first_box(f"{either} .1 .1")


@pytest.mark.parametrize(
    "shape",
    [
        '<box label="dog" xtl="0" ytl="30" xbr="40" ybr="50" rotation="90"/>',
        '<polygon label="dog" points="10,20;30,25;15,60"/>',
        '<ellipse label="dog" cx="20" cy="40" rx="10" ry="20"/>',
        '<mask label="dog" left="10" top="20" width="20" height="40"/>',
    ],
)
def test_cvats_shapes_give_the_box_around_them(tmp_path, shape):
    (tmp_path / "a.png").touch()
    path = tmp_path / "annotations.xml"
    path.write_text(f'<annotations><image name="a.png">{shape}</image></annotations>')
    assert only_label(read_dataset(path, None)) == (BOX, "dog")
    path.write_text(f"<annotations><track>{shape}</track></annotations>")
    with pytest.raises(OnnxNmsError, match="CVAT for images"):
        read_dataset(path, None)


@pytest.mark.parametrize("names", [("cat",), ("a, b", 'say "no"', "円")])
def test_class_names_can_be_one_text(names):
    assert Request.from_keywords({"class_names": as_text(names)}).class_names == names


@pytest.mark.parametrize(
    ("suffix", "content", "cause"),
    [
        (".txt", YOLO + "1 20 40 20 40", "line 2: the box is not in fractions"),
        (".txt", "1 0,2 0,2 0,2 0,2", "not numbers"),
        (".txt", "1 0.2 0.2 0.2 0.2 0.9", "5 numbers"),
        (".txt", "1 0.2 0.2 nan 0.2", "not in fractions"),
        (".txt", "-1 0.2 0.2 0.2 0.2", "the class is -1"),
        (".txt", YOLO.encode("utf-16"), "not UTF-8"),
        (".xml", VOC[:-9], "not a VOC annotation"),
        (".xml", VOC.replace("30.0", "30,5"), "xmax is '30,5'"),
        (".xml", VOC.replace("30.0", "5"), "ends before it starts"),
        (".xml", "<annotations/>", "starts with <annotations>"),
        (".json", COCO[:-9], "not valid JSON"),
        (".json", "[" * 100_000, "not valid JSON"),
        (".json", "[]", "not a COCO instances file"),
        (".json", COCO.replace("20, 40", "-20, 40"), "annotations.0.bbox.2"),
        (".json", COCO.replace('"category_id": 9', '"category_id": 1'), "not listed"),
        (".json", COCO.replace('"id": 3', '"id": 9'), "2 categories have the id 9"),
        (".csv", "a,b", "no .txt or .xml file"),
    ],
    ids=lambda value: repr(value)[:24],
)
def test_bad_labels_are_refused_with_the_cause(read, suffix, content, cause):
    with pytest.raises(OnnxNmsError, match=cause):
        read(suffix, content)


def test_a_difficult_object_is_ignored_but_no_crowd(read):
    labels = read(".xml", VOC.replace("<difficult>0", "<difficult>1")).samples[0].labels
    assert (labels.ignored[0], labels.crowds[0]) == (True, False)


def test_yolo_pictures_without_labels_are_background(read, tmp_path):
    read(".txt", YOLO)
    (tmp_path / "images" / "val" / "empty.png").touch()
    (tmp_path / "labels" / "val" / "stray.txt").touch()
    with pytest.warns(OnnxNmsWarning, match="1 label files have no picture"):
        dataset = read(".txt", YOLO)
    assert [len(sample.labels.boxes) for sample in dataset.samples] == [1, 0]


def labelled(names, used=(0, 1), **more):
    labels = Labels.of([Label(category, BOX) for category in used])
    return Dataset([Sample(None, labels)], names, **more)


@pytest.mark.parametrize(
    ("dataset", "class_names", "chosen", "expected"),
    [
        (labelled(("Hot_Dog", "cat")), ("cat", "hot dog"), None, [1, 0]),
        (labelled(("cat", "dog")), None, None, [0, 1]),
        (labelled(("cat", "dog")), ("class0", "class1"), None, [0, 1]),
        (labelled(None), ("cat", "dog"), None, [0, 1]),
        (labelled(("dog",), [0]), ("cat", "dog"), None, [-1, 0]),
        (labelled(("cat", "cat", "dog"), [1, 2]), ("cat", "dog"), None, [1, 2]),
        (labelled(("pets", "cat", "dog"), [1, 2], starts_with_parent=True), None, None, [1, 2]),
        (labelled(("bird", "dog")), ("cat", "dog"), [1], [-1, 1]),
    ],
)
def test_classes_go_by_name_or_else_by_order(dataset, class_names, chosen, expected, recwarn):
    assert np.array_equal(match_classes(dataset, class_names, 2, chosen)[0], expected)
    is_by_name = dataset.names and class_names and "class0" not in class_names
    assert ["by order" in str(each.message) for each in recwarn] == [True] * (not is_by_name)


@pytest.mark.parametrize(
    ("dataset", "class_names", "cause"),
    [
        (labelled(("cat", "motorbike")), ("cat", "motorcycle"), "'motorbike'.*'motorcycle'"),
        (labelled(("cat", "dog", "eel")), None, "2 classes and the labels 3"),
        (labelled(None, [2]), ("cat", "dog"), "2 classes and the labels 3"),
        (labelled(("cat", "dog"), is_ordered=False), None, "no order"),
        (labelled(("cat", "Cat")), ("cat", "dog"), "two categories"),
    ],
)
def test_a_mismatch_of_classes_is_an_error(dataset, class_names, cause):
    with pytest.raises(OnnxNmsError, match=cause):
        match_classes(dataset, class_names, 2)
