"""Add decoding and exact hard, linear or Gaussian NMS to an ONNX object detector."""

import importlib
from typing import TYPE_CHECKING

from onnxnms.errors import OnnxNmsError, OnnxNmsWarning, VerificationError

__version__ = "0.1.0"
__all__ = [
    "Detector",
    "OnnxNmsError",
    "OnnxNmsWarning",
    "VerificationError",
    "__version__",
    "evaluate",
    "export",
    "inspect",
    "nodes_to_exclude",
    "patch",
    "patch_file",
    "soft_nms",
    "soft_nms_function",
    "tune",
    "verify",
]

# Each is imported on first use, so that `import onnxnms` does not wait for onnx and the runtimes.
_API_MODULES = {
    "Detector": "detect",
    "evaluate": "evaluate",
    "export": "export",
    "inspect": "inspect",
    "nodes_to_exclude": "quantise",
    "patch": "patch",
    "patch_file": "patch",
    "soft_nms": "soft_nms",
    "soft_nms_function": "export",
    "tune": "tune",
    "verify": "verify",
}

if TYPE_CHECKING:
    from onnxnms.api.detect import Detector
    from onnxnms.api.evaluate import evaluate
    from onnxnms.api.export import export, soft_nms_function
    from onnxnms.api.inspect import inspect
    from onnxnms.api.patch import patch, patch_file
    from onnxnms.api.quantise import nodes_to_exclude
    from onnxnms.api.soft_nms import soft_nms
    from onnxnms.api.tune import tune
    from onnxnms.api.verify import verify
else:

    def __getattr__(name):
        if name not in _API_MODULES:
            raise AttributeError(f"module 'onnxnms' has no attribute {name!r}")
        return getattr(importlib.import_module(f"onnxnms.api.{_API_MODULES[name]}"), name)

    def __dir__():
        return __all__
