"""What `inspect` found, and how it is told."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from onnxnms.replace.sites import Site
from onnxnms.spec.layouts import Layout, Preprocessing, TensorSpec
from onnxnms.spec.manifest import Manifest
from onnxnms.spec.options import Suppression

_MOST_NAMES_SHOWN = 8


@dataclass(frozen=True)
class Inspection:
    """What a model is. `to_dict()` gives it as plain data, and `summary()` as titled lines."""

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    opset: int | None
    ir_version: int
    nms_sites: tuple[Site, ...]
    manifest: Manifest | None = None
    layout: Layout | None = None
    evidence: tuple[str, ...] = ()
    class_count: int | None = None
    class_names: tuple[str, ...] | None = None
    preprocessing: Preprocessing | None = None
    refusal: str | None = None  # why `patch` would not take the model as it is
    next_command: str | None = None
    draft: Layout | None = None  # a start for a layout file, where none was recognised
    wrote: str | None = None

    def to_dict(self) -> dict[str, Any]:
        def plain(value: Any) -> Any:
            if isinstance(value, tuple):
                return list(map(plain, value))
            return value.model_dump(mode="json") if hasattr(value, "model_dump") else value

        return {key: plain(value) for key, value in vars(self).items()}

    def summary(self) -> list[tuple[str, list[str]]]:
        return [
            ("Inputs", list(map(_describe_tensor, self.inputs))),
            ("Outputs", list(map(_describe_tensor, self.outputs))),
            ("Versions", [f"opset {self.opset}, IR {self.ir_version}"]),
            ("Patched", _describe_manifest(self.manifest) if self.manifest else []),
            ("Refused", [self.refusal] if self.refusal else []),
            ("Layout" if self.layout else "Seen", list(self.evidence)),
            ("Classes", _describe_classes(self.class_count, self.class_names)),
            ("Pictures", [_describe_steps(self.preprocessing)] if self.preprocessing else []),
            ("NMS", [site.describe() for site in self.nms_sites]),
            ("Wrote", [self.wrote] if self.wrote else []),
            ("Next", [self.next_command] if self.next_command else []),
        ]


def _describe_tensor(spec: TensorSpec) -> str:
    sizes = ", ".join("?" if size is None else str(size) for size in spec.shape)
    return f"{spec.name}: {spec.dtype} [{sizes}]"


def _describe_classes(count: int | None, names: Sequence[str] | None) -> list[str]:
    if not names:
        return [] if count is None else [f"{count}, without names"]
    more = ", ..." if len(names) > _MOST_NAMES_SHOWN else ""
    return [f"{len(names)}: {', '.join(names[:_MOST_NAMES_SHOWN])}{more}"]


def _describe_steps(steps: Preprocessing) -> str:
    def numbers(values: Sequence[float]) -> str:
        written = [f"{value:g}" for value in values]
        return written[0] if len(set(written)) == 1 else f"({', '.join(written)})"

    resize = steps.resize + ("" if steps.resize == "stretch" else f" with {steps.pad_value}")
    size = f" to {steps.height}x{steps.width}" if steps.height and steps.width else ""
    scaling = f"(pixel - {numbers(steps.mean)}) / {numbers(steps.std)}"
    margin = f" with a margin of {steps.margin}" * bool(steps.margin)
    bicubic = ", bicubic" * (steps.interpolation == "bicubic")
    return f"{resize}{size}{margin}{bicubic}, {steps.channel_order}, {scaling}"


def _describe_manifest(manifest: Manifest) -> list[str]:
    if manifest.sites:
        return [f"{site.node}: {_describe_options(site.options)}" for site in manifest.sites]
    alone = ["decoding and NMS alone, without a detector"] * (manifest.kind == "tail")
    return [*alone, _describe_options(manifest.options)]


def _describe_options(options: Suppression) -> str:
    chosen = options.as_keywords() | options.model_dump(exclude_defaults=True)
    return ", ".join(f"{key} {value}" for key, value in chosen.items())
