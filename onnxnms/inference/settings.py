"""The settings that are compared, and how they are put into words."""

from onnxnms.spec.options import Options, Suppression

# As COCO's figures are measured.
MEASURING = {"score_threshold": 0.001, "max_detections": 100}


def counterpart(options: Options) -> Options:
    """Plain hard NMS at the same thresholds or, for that itself, Gaussian Soft-NMS."""
    is_plain_hard = not options.is_soft and options.box_voting is None
    return options.replace(
        method="gaussian" if is_plain_hard else "hard", box_voting=None, static=False
    )


def describe(options: Suppression) -> str:
    """Such as "linear, t 0.5, voting 0.8"."""
    name = "sigma" if options.decay_parameter == "sigma" else "t"
    voting = f", voting {options.box_voting:g}" if options.box_voting else ""
    return f"{options.method}, {name} {getattr(options, options.decay_parameter):g}{voting}"
