"""`onnxnms.evaluate`."""

from typing import Unpack

from onnxnms.evaluation.evaluate import evaluate_model
from onnxnms.evaluation.outcomes import Evaluation
from onnxnms.evaluation.photos import Progress, silently
from onnxnms.evaluation.preparing import Where
from onnxnms.files import PathLike
from onnxnms.inference.loaded import DetectorKeywords
from onnxnms.patching.read import ModelSource


def evaluate(
    model: ModelSource,
    *,
    data: PathLike,
    images: PathLike | None = None,
    split: str | None = None,
    report: PathLike | None = None,
    progress: Progress = silently,
    **options: Unpack[DetectorKeywords],
) -> Evaluation:
    """Score a detector's boxes against labels, beside hard NMS at the same thresholds.

    Args:
        model: A path or an `onnx.ModelProto`, patched or not.
        data: A dataset's root, data.yaml, COCO file or folder of labels; see docs/evaluate.md.
        images: The pictures' folder, if it is not in its usual place beside the labels.
        split: Which of the dataset's splits to take, if not that for validation.
        report: An HTML file to write, with tables and plots.
        progress: Called with a sequence and a label, it yields the items, as `tqdm` does.
        **options: As for `Detector`, but `score_threshold` is 0.001 and `max_detections` 100
            unless they are given.

    Returns:
        `results`, the requested settings first, each with `ap`, `ap50`, `ap75` and `ar100`.
    """
    return evaluate_model(model, Where(data, images, split), report, progress, options)
