import numpy as np

from onnxnms.inference.captions import MOST_HIDDEN, CaptionPlaces
from onnxnms.inference.detections import Detections, Mask
from onnxnms.inference.drawing import draw
from onnxnms.runtime.preprocess import Placement

SIZE = (300, 400)
BLACK = np.zeros((*SIZE, 3), np.uint8)


def detections(boxes, **more):
    count = len(boxes)
    scores, classes = np.linspace(0.9, 0.3, count), np.zeros(count, int)
    return Detections(np.array(boxes, np.float32), scores, classes, SIZE, ("person",), **more)


def crowd():
    random = np.random.default_rng(0)
    low = random.integers(0, 250, (60, 2))
    return np.hstack([low, low + random.integers(6, 45, (60, 2))])


def test_each_instance_has_its_own_mask_colour():
    everywhere = Mask(np.ones((30, 40), np.float32), Placement((1, 1), (0, 0), SIZE, SIZE))
    boxes = [[left, 100, left + 40, 200] for left in range(0, 400, 50)]
    image = np.asarray(draw(BLACK, detections(boxes, masks=(everywhere,) * 8)), int)
    colours = image[150, 20::50]
    distances = np.abs(colours[:, None] - colours).sum(axis=2)[np.triu_indices(8, 1)]
    assert distances.min() > 30
    assert not image[150, 45].any()


def test_the_skeleton_joins_the_keypoints_that_are_seen():
    points = np.zeros((1, 17, 3), np.float32)
    points[0, [5, 7, 9]] = [(100, 100, 1), (200, 100, 1), (200, 200, 0.1)]  # the left arm
    image = np.asarray(draw(BLACK, detections([[20, 40, 380, 280]], keypoints=points)))
    assert image[100, 150].any()
    assert not image[150, 200].any()
    other = np.asarray(draw(BLACK, detections([[20, 40, 380, 280]], keypoints=points[:, :16])))
    assert other[100, 100].any()
    assert not other[100, 150].any()


def test_outlines_run_on_through_captions():
    boxes = crowd()
    image = np.asarray(draw(BLACK, detections(boxes)))
    colour = image[boxes[0, 1], boxes[0, 0]]
    assert ((image < colour).all(axis=2) & image.any(axis=2)).sum() > 2000  # the darker plates
    for left, top, right, bottom in boxes:
        assert (image[[top, bottom], left:right] >= colour).all()  # the colour, or a white letter
        assert (image[top:bottom, [left, right]] >= colour).all()


def test_captions_keep_off_each_other_and_off_small_boxes():
    boxes = crowd()
    captions, covered = CaptionPlaces(boxes, SIZE, 1), np.zeros(SIZE, int)
    places = [place for index in range(60) if (place := captions.take(index, (40, 12))) is not None]
    assert len(places) > 10
    for left, top, right, bottom in np.array(places, int):
        own = np.zeros(SIZE, bool)
        own[top:bottom, left:right] = True
        assert own.sum() == 40 * 12
        assert max(own[y1:y2, x1:x2].mean() for x1, y1, x2, y2 in boxes) <= MOST_HIDDEN
        covered += own
    assert covered.max() == 1
