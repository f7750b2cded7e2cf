"""What onnxnms raises and warns with."""

import importlib
import warnings
from collections.abc import Sequence
from typing import Any


class OnnxNmsError(Exception):
    """An input was refused. The message names the cause and the remedy."""


class VerificationError(OnnxNmsError):
    """A model disagrees with the NumPy reference, so it was not written."""


class OnnxNmsWarning(UserWarning):
    """The work went on, but its result may not be what was meant."""


def warn(message: str) -> None:
    warnings.warn(message, OnnxNmsWarning, stacklevel=2)


def require(module: str, extra: str) -> Any:
    """Import a library that one of our extras installs."""
    try:
        return importlib.import_module(module)
    except ImportError:
        raise OnnxNmsError(
            f"{module.partition('.')[0]} is not installed; add the extra with "
            f'`pip install ".[{extra}]"` in the onnxnms checkout'
        ) from None


def listed(items: Sequence[str], most: int = 6) -> str:
    """The first few of some things, for a message."""
    rest = len(items) - most
    return ", ".join(items[:most]) + (f" and {rest} more" if rest > 0 else "")
