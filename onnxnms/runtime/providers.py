"""Finding an onnxruntime provider by its name, and saying what to do when it is not there.

A provider is built into onnxruntime, or comes as a plug-in: a Python package of its own.
"""

import pkgutil
import re
from importlib import metadata

import onnx_ir as ir

from onnxnms.errors import OnnxNmsError
from onnxnms.spec.manifest import PREFIX

_PLUGIN_MODULE = re.compile(r"onnxruntime_(ep_\w+|qnn)")
# The builds that have these providers. Each takes the place of the plain onnxruntime package.
_BUILDS = {
    "cuda": "onnxruntime-gpu",
    "tensorrt": "onnxruntime-gpu",
    "dml": "onnxruntime-directml",
    "openvino": "onnxruntime-openvino",
    "migraphx": "onnxruntime-migraphx",
}
# Every default form has one of these operators, and no static form has any.
_DEFAULT_FORM_OPERATORS = {"Loop", "NonZero", "NonMaxSuppression"}


def short_name(provider: str) -> str:
    """`CUDAExecutionProvider` and `cuda` are both `cuda`."""
    return re.sub("[-_]", "", str(provider).lower()).removesuffix("executionprovider")


def computes_in_float16(provider: str | None) -> bool:
    """Whether a provider is known to compute a float32 model in float16."""
    return provider is not None and short_name(provider) == "qnn"


def plugins() -> dict[str, str]:
    """The modules of the installed plug-ins, by their providers' short names."""
    found = (_PLUGIN_MODULE.fullmatch(module.name) for module in pkgutil.iter_modules())
    return {short_name(match[1].removeprefix("ep_")): match[0] for match in found if match}


def refuse_default_form_on_tensorrt(model: ir.Model, provider: str) -> None:
    """TensorRT wants a Loop's state to keep its shape, and the default form's grows."""
    if "tensorrt" in short_name(provider) and any(
        node.op_type in _DEFAULT_FORM_OPERATORS and (node.name or "").startswith(PREFIX)
        for node in model.graph.all_nodes()
    ):
        raise OnnxNmsError(
            "TensorRT cannot build the default form, whose shapes depend on what is found; "
            "patch a detector that has no NMS of its own with --static, or use the cuda provider"
        )


def missing(provider: str, built_in: list[str]) -> OnnxNmsError:
    """The error for a provider that is neither built in nor a plug-in."""
    name = short_name(provider)
    if collision := _collision():
        remedy = collision
    elif name == "qnn":
        remedy = 'add the extra with `pip install ".[qnn]"` in the onnxnms checkout'
    elif name in _BUILDS:
        remedy = f"it comes with {_BUILDS[name]}, which must replace the onnxruntime package"
        remedy += ", and takes only a file patched with --static" * (name == "tensorrt")
    else:
        remedy = "install a build or a plug-in that has it"
    choices = ", ".join([*built_in, *plugins()])
    return OnnxNmsError(f"this onnxruntime has no provider {provider!r}, only {choices}; {remedy}")


def not_importable(error: ImportError) -> OnnxNmsError:
    """Removing one of two builds also removes the files that they shared."""
    builds = _installed_builds()
    remedy = _reinstalling(builds) if builds else "run `pip install onnxruntime`"
    return OnnxNmsError(f"onnxruntime does not start: {error}; {remedy}")


def _collision() -> str | None:
    builds = _installed_builds()
    if len(builds) < 2:
        return None
    return (
        f"the packages {' and '.join(builds)} collide: they share one folder, so the one "
        f"installed last overwrote the other; {_reinstalling(builds)}"
    )


def _reinstalling(builds: dict[str, str]) -> str:
    # Whoever has another build chose it. The plain one only came along as a dependency.
    wanted = max(builds, key=lambda name: name != "onnxruntime")
    return (
        f"run `pip uninstall -y {' '.join(builds)}`, "
        f"then `pip install --no-deps {wanted}=={builds[wanted]}`"
    )


def _installed_builds() -> dict[str, str]:
    """The versions of the packages that write to the folder `onnxruntime`. No plug-in does."""
    builds = {}
    for package in metadata.distributions():
        name = (package.metadata["Name"] or "").lower().replace("_", "-")
        folders = (package.read_text("top_level.txt") or "").split()
        if name in ("onnxruntime", *_BUILDS.values()) or "onnxruntime" in folders:
            builds[name] = package.version
    return dict(sorted(builds.items()))
