"""`verify`: show that a patched model computes what it says."""

from onnxnms.patching.read import ModelSource, read_model
from onnxnms.runtime.inputs import Sources
from onnxnms.verification.report import Report
from onnxnms.workflows.kinds import unpatched, verify_model


def verify(
    model: ModelSource,
    images: Sources = (),
    *,
    original: ModelSource | None = None,
    runtime: str = "onnxruntime",
    provider: str | None = None,
    precision: str | None = None,
) -> Report:
    """Compare a patched model, a path or a ModelProto, with the NumPy reference.

    Synthetic scenes always go through the file's own NMS. `images` adds pictures, folders, .npy or
    .npz inputs, or arrays. With `original`, the detector's raw outputs must equal that model's.
    `runtime` is onnxruntime, openvino, opencv, tract or mnn, and `provider` one of onnxruntime's.
    With `precision` float16, the added part is checked as an edge device would compute it.

    A failed check raises nothing: see the report's `ok` and `problems`.
    """
    return verify_model(
        read_model(model),
        images,
        original=None if original is None else unpatched(read_model(original)),
        runtime=runtime,
        provider=provider,
        precision=precision,
    )
