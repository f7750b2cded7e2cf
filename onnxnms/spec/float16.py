"""What float16 can hold. Edge devices compute in it, and their converters round constants to it."""

from onnxnms.spec.options import HUGE, Options, Suppression

LARGEST = 65504.0
SMALLEST = 2.0**-14  # smaller numbers lose digits, and some devices flush them to 0
LARGEST_COUNT = 2048  # every whole number up to here is exact


def value_limit(options: Suppression) -> float:
    """A score or a coordinate of this size or more counts as infinite."""
    return LARGEST if isinstance(options, Options) and options.static else HUGE
