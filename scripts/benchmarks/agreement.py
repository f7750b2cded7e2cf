"""Whether a sparse head gives the detections of the dense file, photo by photo."""

from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks.timing import open_model, print_table
from benchmarks.workloads import SETTINGS, Source, Tensors
from onnxnms.patching.read import read_model
from onnxnms.runtime.inputs import read_inputs
from onnxnms.spec.manifest import Manifest
from onnxnms.workflows.patch import patch_model

TOLERANCE = 1e-5  # of a score
OUTPUTS = ["num_detections", *(f"detection_{x}" for x in ("indices", "classes", "scores", "boxes"))]
VERDICTS = ("same", "threshold crossed", "near-tie swapped", "other")

Found = dict[tuple[int, int], np.ndarray]  # by anchor and class, best first: score and box


def report(source: Source) -> None:
    header = ["", "threshold", "detections", *VERDICTS, "largest gap: score", "box"]
    rows = (row for path in source.float_models for row in _rows(path, source.photos))
    print_table(f"Sparse against dense: photos of {len(source.photos)}", header, rows)


def _rows(path: Path, photos: list[Path]) -> list[list[str]]:
    host = read_model(path)
    tail = open_model(patch_model(host, tunable=True, tail_only=True).model, threads=1)
    model = patch_model(host, tunable=True, sparse_head=True).model
    detector, sparse = open_model(host, threads=1), open_model(model, threads=1)
    manifest = Manifest.from_metadata(model.metadata_props)
    outcomes = {threshold: [] for threshold, _ in SETTINGS}
    for given in read_inputs(host, photos, manifest.image, manifest.preprocessing):
        names = [value.name for value in tail.get_inputs()]
        raw = dict(zip(names, detector.run(names, given.feeds), strict=True))
        for threshold, outcome in outcomes.items():
            tuned = {"score_threshold": np.array([threshold], np.float32)}
            dense, ours = _found(tail, raw | tuned), _found(sparse, given.feeds | tuned)
            outcome.append((len(dense), *_compare(dense, ours, threshold)))

    rows = []
    for threshold, outcome in outcomes.items():
        counts, verdicts, gaps = zip(*outcome, strict=True)
        tally, (score_gap, box_gap) = Counter(verdicts), np.max(gaps, axis=0)
        cells = [f"{sum(counts):,}", *(str(tally[verdict]) for verdict in VERDICTS)]
        rows.append([path.stem, str(threshold), *cells, f"{score_gap:.1e}", f"{box_gap:.1e} px"])
    return rows


def _found(session, feeds: Tensors) -> Found:
    count, *columns = (output[0] for output in session.run(OUTPUTS, feeds))
    rows = zip(*(column[: count.item()] for column in columns), strict=True)
    return {(anchor, label): np.append(score, box) for anchor, label, score, box in rows}


def _compare(dense: Found, ours: Found, threshold: float) -> tuple[str, tuple[float, float]]:
    """The verdict, and the largest gaps in a score and a corner up to where the picks part."""

    def largest_gaps(keys) -> tuple[float, float]:
        gaps = np.abs([np.zeros(5), *(dense[key] - ours[key] for key in keys)]).max(axis=0)
        return gaps[0], gaps[1:].max()

    if dense.keys() == ours.keys() and (gaps := largest_gaps(dense))[0] <= TOLERANCE:
        return "same", gaps
    pairs = enumerate(zip(dense, ours, strict=False))
    alike = next((row for row, (a, b) in pairs if a != b), min(len(dense), len(ours)))
    gaps = largest_gaps(list(dense)[:alike])
    following = [list(found.values())[alike][0] for found in (dense, ours) if len(found) > alike]
    if gaps[0] > TOLERANCE:
        return "other", gaps
    if len(following) == 1:
        return "threshold crossed" if following[0] - threshold <= TOLERANCE else "other", gaps
    return "near-tie swapped" if abs(following[0] - following[1]) <= TOLERANCE else "other", gaps
