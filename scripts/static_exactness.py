"""Count the photos on which the static form's default caps suffice, at some score thresholds.

python scripts/static_exactness.py PHOTOS MODEL [MODEL ...]
"""

import argparse
from pathlib import Path

import numpy as np
import onnx_ir as ir

import onnxnms
from onnxnms.runtime import open_session
from onnxnms.runtime.feeds import make_feeds
from onnxnms.runtime.pictures import read_picture
from onnxnms.runtime.preprocess import prepare
from onnxnms.spec.manifest import Manifest

THRESHOLDS = (0.25, 0.1, 0.05, 0.001)


def count_exact(path: Path, photos: list[Path]) -> list[int]:
    """The detector runs once for each photo, and its tail once for each threshold."""
    detector = ir.load(path)
    tail = ir.from_proto(onnxnms.patch(path, static=True, tunable=True, tail_only=True))
    manifest = Manifest.from_metadata(tail.metadata_props)
    if not (manifest and manifest.image and manifest.preprocessing):
        raise SystemExit(f"the preprocessing of {path} is not known")
    run_detector, run_tail = open_session(detector, threads=1), open_session(tail, threads=1)
    counts = [0] * len(THRESHOLDS)
    for photo in photos:
        pixels = prepare(read_picture(photo), manifest.image, manifest.preprocessing).tensor
        outputs = run_detector(make_feeds(detector, manifest.image, pixels))
        raw = {spec.name: outputs[spec.name] for spec in manifest.raw_tensors}
        for index, threshold in enumerate(THRESHOLDS):
            feeds = raw | {"score_threshold": np.array([threshold], np.float32)}
            counts[index] += run_tail(feeds)["exact"].item()
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photos", type=Path, help="a folder of JPEG files")
    parser.add_argument("models", type=Path, nargs="+", help="unpatched, with fixed sizes")
    arguments = parser.parse_args()
    photos = sorted(path for path in arguments.photos.iterdir() if path.suffix.lower() == ".jpg")
    print(f"| Exact of {len(photos)}, at threshold", *THRESHOLDS, sep=" | ", end=" |\n")
    print("|---" * (1 + len(THRESHOLDS)) + "|")
    for path in arguments.models:
        print(f"| {path.stem}", *count_exact(path, photos), sep=" | ", end=" |\n", flush=True)


if __name__ == "__main__":
    main()
