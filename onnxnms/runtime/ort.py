"""The adapter for onnxruntime, which runs in our own process."""

import os
import re
from pathlib import Path

import onnx

from onnxnms.errors import OnnxNmsError
from onnxnms.runtime.contract import Feeds, RunError, Session, Tensors

# Official builds report usage over the network, unless this is set before they start.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime

_CPU = "CPUExecutionProvider"
_TOO_NEW = "Unsupported model IR version|official support for domain ai.onnx is till"


def open_onnxruntime(
    proto: onnx.ModelProto, data_folder: Path | None, threads: int | None, provider: str | None
) -> Session:
    chosen = _CPU if provider is None else _available(provider)
    names = [output.name for output in proto.graph.output]
    settings = onnxruntime.SessionOptions()
    settings.log_severity_level = 4
    settings.intra_op_num_threads = threads or 0
    if data_folder:
        key = "session.model_external_initializers_file_folder_path"
        settings.add_session_config_entry(key, str(data_folder))
    try:
        session = onnxruntime.InferenceSession(
            proto.SerializeToString(), settings, providers=[chosen], enable_fallback=False
        )
    except Exception as error:  # onnxruntime's errors share no narrower base
        if re.search(_TOO_NEW, str(error)):  # which is no fault of the model's
            opset = next(each.version for each in proto.opset_import if not each.domain)
            raise OnnxNmsError(
                f"the model (opset {opset}, IR version {proto.ir_version}) is newer than "
                f"onnxruntime {onnxruntime.__version__} knows; upgrade that, or use a lower opset"
            ) from None
        raise RunError(f"onnxruntime cannot load the model: {error}") from None
    # A provider whose libraries are missing is listed as available, and then quietly left out.
    if chosen not in session.get_providers():
        raise OnnxNmsError(
            f"onnxruntime could not start {chosen}; check its drivers and libraries, "
            "or leave provider out to use the CPU"
        )

    def run(feeds: Feeds) -> Tensors:
        try:
            return dict(zip(names, session.run(names, dict(feeds)), strict=True))
        except Exception as error:
            raise RunError(f"onnxruntime cannot run the model: {error}") from None

    return run


def _available(provider: str) -> str:
    """Return a provider's full name, given that or a short one such as `cuda`."""
    # The Azure provider only calls remote endpoints, and would leave every node to the CPU.
    names: list[str] = onnxruntime.get_available_providers()
    local = [name for name in names if name != "AzureExecutionProvider"]
    for name in local:
        if str(provider).lower() in (name.lower(), name.removesuffix("ExecutionProvider").lower()):
            return name
    raise OnnxNmsError(
        f"this onnxruntime has no provider {provider!r} to run a model on; "
        f"choose from {', '.join(local)}, or install a build that has it"
    )
