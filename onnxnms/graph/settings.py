"""The options as the graph sees them: each number is baked in, or a tunable input."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from onnxnms.graph.trace.dsl import Number, Tensor, at_least
from onnxnms.spec.layouts import Head
from onnxnms.spec.options import TINY, Options


@dataclass(frozen=True)
class Settings:
    options: Options
    score_threshold: Number
    decay_parameter: Number  # sigma, or the IoU threshold
    classes: tuple[int, ...] | None
    per_class: bool  # false where all candidates compete, so that classes need no comparing

    @classmethod
    def of(cls, options: Options, head: Head, inputs: Mapping[str, Tensor]) -> Self:
        """`inputs` holds the tunable options, by name."""

        def setting(name: str, lowest: float) -> Number:
            # Nothing checks a tunable input, so one out of range counts as the nearest in range.
            return at_least(inputs.get(name, float(np.float32(getattr(options, name)))), lowest)

        return cls(
            options,
            setting("score_threshold", TINY),
            setting(options.decay_parameter, TINY if options.decay_parameter == "sigma" else 0.0),
            options.class_indices(head.class_count, head.layout.class_names),
            per_class=not options.class_agnostic and head.class_count != 1,
        )
