"""`onnxnms.tune`."""

from typing import Unpack

from onnxnms.evaluation import tuning
from onnxnms.evaluation.objectives import ObjectiveName
from onnxnms.evaluation.outcomes import Tuning
from onnxnms.evaluation.photos import Progress, silently
from onnxnms.evaluation.tune import tune_model
from onnxnms.files import PathLike
from onnxnms.inference.loaded import ModelKeywords
from onnxnms.patching.read import ModelSource


def tune(
    model: ModelSource,
    *,
    data: PathLike,
    images: PathLike | None = None,
    objective: ObjectiveName = "ap",
    holdout: float = 0.5,
    seed: int = 0,
    output: PathLike | None = None,
    report: PathLike | None = None,
    progress: Progress = silently,
    **options: Unpack[ModelKeywords],
) -> Tuning:
    """Search the NMS settings on some labelled photos, and compare with hard NMS on the others.

    Args:
        model: As for `evaluate`, like `data`, `images`, `report` and `progress`.
        objective: "ap", "recall" (AR@100), "f1" or "count". The last two search the score
            threshold too.
        holdout: The share of the photos that takes no part in the choice.
        seed: Of that split and of the bootstrap.
        output: Where to write the model with the chosen settings, verified.
        **options: As for `Detector`. A setting that is given is not searched.

    Returns:
        `best`, the keywords for `patch`; `command`; `finalists`; and `hard_is_as_good`.
    """
    plan = tuning.TuningPlan.checked({"objective": objective, "holdout": holdout, "seed": seed})
    return tune_model(model, data, images, plan, output, report, progress, options)
