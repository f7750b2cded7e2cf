"""The five real exports with NMS inside, and how to run them."""

import functools

import numpy as np
import onnx_ir as ir

import onnxnms
from onnxnms.patching.read import read_model
from onnxnms.runtime import open_session
from onnxnms.runtime.feeds import image_input, make_feeds
from onnxnms.runtime.pictures import read_picture
from onnxnms.runtime.preprocess import prepare
from onnxnms.spec.layouts import Preprocessing
from tests.shared import model_path, photo_path

FASTER_RCNN, RETINANET = "torchvision_fasterrcnn", "torchvision_retinanet"
ULTRALYTICS, PICODET = "ultralytics_detect_nms_batch2", "picodet_xs_320_nms"
RTMDET = "rtmdet_nano_person_nms"

SMALL = Preprocessing(height=128, width=128)
MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
PREPROCESSING = {
    FASTER_RCNN: SMALL,
    RETINANET: SMALL,
    ULTRALYTICS: SMALL,
    PICODET: Preprocessing(resize="stretch", mean=MEAN, std=STD),
    RTMDET: Preprocessing(
        resize="pad", channel_order="BGR", mean=MEAN[::-1], std=STD[::-1], height=320, width=320
    ),
}


@functools.cache
def host(name):
    return read_model(model_path(name))


@functools.cache
def patched(name, **options):
    return onnxnms.patch(model_path(name), replace_nms=True, **options)


@functools.cache
def session(name, **options):
    return open_session(ir.from_proto(patched(name, **options)), threads=1)


def prepared(name, photo):
    """`photo` is a COCO id, or None for a flat grey picture."""
    picture = (
        np.full((99, 99, 3), 114, np.uint8) if photo is None else read_picture(photo_path(photo))
    )
    return prepare(picture, image_input(host(name)), PREPROCESSING[name])


def feeds(name, *photos):
    """A host of one image takes the first photo."""
    photos = photos if name == ULTRALYTICS else photos[:1]
    tensor = np.concatenate([prepared(name, photo).tensor for photo in photos])
    return make_feeds(host(name), image_input(host(name)), tensor)


def rows(name, outputs):
    """The first image's detections as box, score and class, without filler."""
    if name == ULTRALYTICS:
        table = outputs["output0"][0]
    elif name == PICODET:
        table = next(iter(outputs.values()))[:, [2, 3, 4, 5, 1, 0]]
    elif name == RTMDET:
        table = np.column_stack([outputs["dets"][0], outputs["labels"][0]])
    else:
        table = np.column_stack([outputs[key] for key in ("boxes", "scores", "labels")])
    return table[table[:, 4] > 0]
