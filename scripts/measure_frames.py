"""Print the figures of docs/frame.md. Needs OpenCV, and the models and photos of ../shared."""

import argparse
import warnings
from pathlib import Path

import cv2
import numpy as np

import onnxnms
from onnxnms.patching.read import read_model
from onnxnms.reference import overlap
from onnxnms.runtime import open_session
from onnxnms.runtime.pictures import read_picture
from onnxnms.spec.manifest import Manifest

SHARED = Path(__file__).resolve().parents[2] / "shared"
FRAME_SIZES = ((1920, 1080), (427, 640), (333, 217))  # width, height
MODELS = """wild/float/yolov8n wild/float/yolo11n_pose wild/float/yolov8n_seg_320
    wild/float/yolov5n_320 models/yolox_nano models/nanodet_m_416 models/picodet_s_416
    models/scrfd_500m_kps models/yunet_n_dynamic models/ultraface_rfb_320
    models/ultraface_rfb_320_undecoded models/yolov8_lite_t_face wild/real/retinaface_640
    wild/real/faceboxes wild/real/blazeface_front wild/real/mediapipe_palm wild/real/yolov5_plate
    wild/real/yolov5n_face_maps wild/real/centerface wild/real/yunet_2021 wild/real/yolo_fastest_v2
    wild/real/retinaface_plate"""
LAYOUTS = Path(__file__).resolve().parents[1] / "models" / "layouts"
FLAGS = {path.stem: {"layout": path} for path in LAYOUTS.glob("*.toml")} | {
    "yolov5n_face_maps": {"anchors": "4,5,8,10,13,16; 23,29,43,55,73,105; 146,217,231,300,335,433"}
}


def by_opencv(frame, manifest, shape):
    """The network's input [H, W, 3] before it is normalised, for one of `shape`."""
    steps, sides = manifest.preprocessing, np.array(frame.shape[1::-1])
    canvas = np.array(shape[1::-1])
    size = canvas if steps.resize == "stretch" else np.rint(sides * min(canvas / sides)).astype(int)
    left, top = (canvas - size) // 2 if steps.resize == "letterbox" else (0, 0)
    pixels = np.full(shape, steps.pad_value)
    pixels[top : top + size[1], left : left + size[0]] = cv2.resize(frame, size)
    return pixels[..., ::-1] if steps.channel_order == "RGB" else pixels


def agreement(path, photos):
    flags = FLAGS.get(path.stem, {})
    model = read_model(onnxnms.patch(path, frame="bgr", **flags))
    manifest = Manifest.from_metadata(model.metadata_props)
    image, steps = manifest.image, manifest.preprocessing
    session, detector = open_session(model, expose=[image.name]), onnxnms.Detector(path, **flags)
    levels, matched, total = 0, 0, 0
    for frame in (cv2.resize(cv2.imread(str(p)), size) for p in photos for size in FRAME_SIZES):
        outputs, wanted = session({"frame": frame[None]}), detector(frame[..., ::-1].copy())
        fed = outputs[image.name][0]
        fed = (fed if image.axes.endswith("C") else fed.transpose(1, 2, 0)) * steps.std + steps.mean
        levels = max(levels, np.abs(fed - by_opencv(frame, manifest, fed.shape)).max())
        matches = overlap(wanted.boxes[:, None], outputs["detection_boxes"][0]) >= 0.9
        matches &= wanted.classes[:, None] == outputs["detection_classes"][0]
        matches &= np.abs(wanted.scores[:, None] - outputs["detection_scores"][0]) <= 0.05
        matched, total = matched + matches.any(axis=1).sum(), total + len(wanted)
    return f"{path.stem}: within {levels:.2f} grey levels; {matched} of {total} detections match"


def mask_overlaps(path, photos):
    """Against Ultralytics' process_mask_native: resize the logits to the photo, then crop."""
    session = open_session(read_model(onnxnms.patch(path, frame="rgb", masks=True)))
    for picture in map(read_picture, photos):
        outputs, sides = session({"frame": picture[None]}), np.array(picture.shape[1::-1])
        prototypes = list(outputs.values())[-1][0]
        cells = np.array(prototypes.shape[:0:-1])
        pad = (cells - sides * min(cells / sides)) / 2
        (x1, y1), (x2, y2) = np.rint(pad - 0.1).astype(int), cells - np.rint(pad + 0.1).astype(int)
        for row in range(outputs["num_detections"].item()):
            left, top, right, bottom = outputs["detection_boxes"][0, row].round().astype(int)
            logits = np.tensordot(outputs["detection_mask_coefficients"][0, row], prototypes, 1)
            theirs = cv2.resize(logits[y1:y2, x1:x2], sides)[top:bottom, left:right] > 0
            ours = cv2.resize(outputs["detection_masks"][0, row], theirs.shape[::-1]) > 0.5
            if theirs.any():
                yield (ours & theirs).sum() / (ours | theirs).sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS.split())
    parser.add_argument("--photos", type=int, default=10)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", onnxnms.OnnxNmsWarning)
    photos = sorted((SHARED / "crowd" / "images").glob("*.jpg"))[: arguments.photos]
    for name in arguments.models:
        path = SHARED / f"{name}.onnx"
        print(agreement(path, photos), flush=True)
        if "seg" in name:
            ious = np.array(list(mask_overlaps(path, photos)))
            print(
                f"{len(ious)} masks: mean {ious.mean():.3f}, median {np.median(ious):.3f}, ", end=""
            )
            print(f"least {ious.min():.3f}, {np.mean(ious >= 0.95):.0%} at 0.95 or more")


if __name__ == "__main__":
    main()
