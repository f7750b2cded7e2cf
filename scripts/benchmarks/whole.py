"""Whole detectors on one thread at the default options: patched, against unpatched."""

from functools import partial

import numpy as np

from benchmarks.timing import by_contender, open_model, print_table, race
from benchmarks.workloads import DENSE_MODELS, UNDECODED_MODELS, Detector, Source, Tensors
from onnxnms import reference
from onnxnms.spec.options import Options
from onnxnms.workflows.patch import patch_model


def report(source: Source) -> None:
    header = ["", "unpatched", "patched", "unpatched, with NumPy decoding and NMS"]
    rows = map(_row, source.detectors(DENSE_MODELS + UNDECODED_MODELS))
    print_table("The whole model, as a multiple of the unpatched one", header, rows)


def _row(detector: Detector) -> list[str]:
    host = open_model(detector.model, threads=1)
    patched = open_model(patch_model(detector.model).model, threads=1)
    names = [output.name for output in host.get_outputs()]

    def with_numpy(feeds: Tensors) -> reference.Picks:
        raw = dict(zip(names, host.run(None, feeds), strict=True))
        return reference.detect(reference.decode(detector.head, raw)[0], Options())

    def measure(feeds: Tensors) -> dict[str, float]:
        count, scores = patched.run(["num_detections", "detection_scores"], feeds)
        # A float16 host hands our tail more digits than it hands NumPy.
        if detector.head.tensors[0].dtype == "float32":
            np.testing.assert_allclose(scores[0, : count.item()], with_numpy(feeds).scores, 1e-3)
        runs = {"host": partial(host.run, None), "patched": partial(patched.run, None)}
        runs["numpy"] = with_numpy
        return race({name: partial(run, feeds) for name, run in runs.items()}, repeats=2)

    times = by_contender(map(measure, detector.feeds))
    # The ratio on each photo, since a tail of 1% would be lost in the drift of a total.
    ratios = (np.median(times[name] / times["host"]) for name in ("patched", "numpy"))
    return [detector.name, f"{np.median(times['host']):.1f} ms", *(f"{r:.3f}" for r in ratios)]
