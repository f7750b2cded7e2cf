"""The options as the graph sees them: each number is baked in, or a tunable input."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from onnxnms.graph.trace.dsl import INT64, Number, Tensor, at_least, constant, indicator, op
from onnxnms.spec.float16 import value_limit
from onnxnms.spec.layouts import Head
from onnxnms.spec.manifest import MIN_SIZE_VALUE
from onnxnms.spec.options import TINY, Options


@dataclass(frozen=True)
class Settings:
    options: Options
    score_threshold: Number  # the lowest of any class
    decay_parameter: Number  # sigma, or the IoU threshold
    classes: tuple[int, ...] | None
    per_class: bool  # false where all candidates compete, so that classes need no comparing
    class_thresholds: Mapping[int, float]
    usual_threshold: Number  # of all other classes
    min_size: Tensor | None  # [2, 1]: the least width and height

    @classmethod
    def of(cls, options: Options, head: Head, inputs: Mapping[str, Tensor]) -> Self:
        """`inputs` holds the tunable options, by name."""

        def setting(name: str, lowest: float) -> Number:
            # Nothing checks a tunable input, so one out of range counts as the nearest in range.
            return at_least(inputs.get(name, float(np.float32(getattr(options, name)))), lowest)

        usual = lowest = setting("score_threshold", TINY)
        given = options.thresholds_by_index(head.class_count, head.layout.class_names)
        own = {index: max(float(np.float32(value)), TINY) for index, value in given.items()}
        if own:
            least = min(own.values())
            lowest = op.Min(usual, least) if isinstance(usual, Tensor) else min(usual, least)
        return cls(
            options,
            lowest,
            setting(options.decay_parameter, TINY if options.decay_parameter == "sigma" else 0.0),
            options.class_indices(head.class_count, head.layout.class_names),
            per_class=not options.class_agnostic and head.class_count != 1,
            class_thresholds=own,
            usual_threshold=usual,
            min_size=_least_sides(options.min_size) if options.min_size else None,
        )

    @property
    def value_limit(self) -> float:
        return value_limit(self.options)

    def floors(self, labels: Tensor) -> Number:
        """What scores of the classes [1, n] must exceed: [1, n], or one number for all."""
        if not self.class_thresholds:
            return self.score_threshold
        listed = constant([*self.class_thresholds], np.int64).column()
        is_listed = indicator(op.Equal(labels.to(INT64), listed))  # [listed, n]
        own = (is_listed * constant([*self.class_thresholds.values()], np.float32).column()).sum(0)
        return own + (1 - is_listed.sum(0)) * self.usual_threshold


def _least_sides(min_size: float) -> Tensor:
    """A value with a known name, so that `frame` can scale it to the network's pixels."""
    sides = op.Identity(constant([[min_size], [min_size]], np.float32))
    sides.value.name = MIN_SIZE_VALUE
    return sides
