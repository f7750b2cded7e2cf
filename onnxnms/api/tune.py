"""`onnxnms.tune`."""

from typing import Unpack

from onnxnms.evaluation import tuning
from onnxnms.evaluation.objectives import ObjectiveName
from onnxnms.evaluation.outcomes import Tuning
from onnxnms.evaluation.photos import Progress, silently
from onnxnms.evaluation.preparing import Where
from onnxnms.evaluation.tune import tune_model
from onnxnms.files import PathLike
from onnxnms.inference.loaded import ModelKeywords
from onnxnms.patching.read import ModelSource


def tune(
    model: ModelSource,
    *,
    data: PathLike,
    images: PathLike | None = None,
    split: str | None = None,
    objective: ObjectiveName = "ap",
    holdout: float | None = None,
    seed: int = 0,
    output: PathLike | None = None,
    report: PathLike | None = None,
    progress: Progress = silently,
    **options: Unpack[ModelKeywords],
) -> Tuning:
    """Choose NMS settings on labelled photos, and compare with hard NMS by cross-validation.

    Args:
        model: As for `evaluate`, like `data`, `images`, `split`, `report` and `progress`.
        objective: "ap", "recall" (AR@100), "f1" or "count". The last two search the score
            threshold too, and `class_thresholds`.
        holdout: Instead of cross-validating, keep this share of the photos out of the choice.
        seed: Of the folds and of the bootstrap.
        output: Where to write the model with the chosen settings, verified.
        **options: As for `Detector`. A setting that is given is not searched.

    Returns:
        `best`, the keywords for `patch`; `command`; `finalists`; and `finding`, which is "gain",
        "no_gain" or "too_few".
    """
    plan = tuning.TuningPlan.checked({"objective": objective, "holdout": holdout, "seed": seed})
    return tune_model(model, Where(data, images, split), plan, output, report, progress, options)
