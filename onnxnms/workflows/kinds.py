"""Undoing and verifying a patch, each in the way that fits the manifest's kind."""

import onnx_ir as ir

from onnxnms.errors import OnnxNmsError
from onnxnms.patching.undo import remove_tail
from onnxnms.replace.rewrite.journal import restore
from onnxnms.replace.verify.verifier import SiteVerifier
from onnxnms.runtime.inputs import Sources
from onnxnms.spec.manifest import Manifest
from onnxnms.verification.patched import Verifier
from onnxnms.verification.report import Report


def unpatched(model: ir.Model) -> ir.Model:
    """Return the host as it was before patching, as a copy that shares the model's weights.

    An opset that was raised stays raised.
    """
    host = model.clone()
    if manifest := Manifest.from_metadata(model.metadata_props):
        if manifest.kind == "tail":
            raise OnnxNmsError("this model is decoding and NMS alone; give the detector's file")
        (restore if manifest.kind == "replaced" else remove_tail)(host, manifest)
    return host


def verify_model(
    model: ir.Model,
    images: Sources = (),
    *,
    original: ir.Model | None = None,
    runtime: str = "onnxruntime",
    provider: str | None = None,
) -> Report:
    """Compare a model with the reference. Neither it nor `original` is changed."""
    manifest = Manifest.from_metadata(model.metadata_props)
    if manifest is None:
        raise OnnxNmsError(
            "the model has no onnxnms manifest, so there is nothing to verify; "
            "run `onnxnms patch` on it first"
        )
    if manifest.kind == "replaced":
        return SiteVerifier(model, runtime, provider).run(images, original)
    return Verifier(model, manifest, original, runtime, provider).run(images)
