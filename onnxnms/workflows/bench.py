"""What NMS costs beside the detector, on this machine."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import onnx_ir as ir
from pydantic import Field

from onnxnms.errors import OnnxNmsError, warn
from onnxnms.onnx_utils.cut import cut
from onnxnms.onnx_utils.scopes import required_inputs
from onnxnms.patching.read import ModelSource, read_model
from onnxnms.runtime import Session, open_session
from onnxnms.runtime.contract import Feeds, Tensors
from onnxnms.runtime.inputs import Sources, list_sources, made_up_input, read_inputs
from onnxnms.spec.manifest import Manifest
from onnxnms.spec.outputs import output_shapes
from onnxnms.spec.records import Record
from onnxnms.workflows.kinds import unpatched
from onnxnms.workflows.patch import patch_model


class Cost(NamedTuple):
    """Times are of one run, in milliseconds: each input's median, averaged over the inputs."""

    detector_ms: float
    tail_ms: float
    slowest_tail_ms: float  # of any input
    tail_percent: float  # of the detector's time
    inputs: int
    detections: float | None  # in one run, on average; None where the outputs are the host's own


class _Effort(Record):
    runs: int = Field(default=20, ge=1, le=100_000)
    threads: int | None = Field(default=None, ge=1, le=1024)


class _Sample(NamedTuple):
    detector_ms: float
    tail_ms: float
    detections: float


def bench(
    model: ModelSource,
    images: Sources = (),
    *,
    runs: int | None = None,
    threads: int | None = None,
    provider: str | None = None,
    **options: Any,
) -> Cost:
    """Time a patched model in onnxruntime. With options, or unpatched, it is patched in memory.

    `runs` is the number of timed runs in all, though every input gets at least three.
    """
    effort = _Effort.checked({"threads": threads} | ({} if runs is None else {"runs": runs}))
    patched, manifest = _patched(read_model(model), options)
    fed = (manifest.image, manifest.preprocessing)
    if count := len(list_sources(images)):
        inputs = read_inputs(patched, images, *fed)
    else:
        warn("timed on a made-up picture; give photos, since the cost grows with what is found")
        inputs = iter([made_up_input(patched, *fed)])

    timer = _Timer(patched, manifest, effort.threads, provider)
    repeats = max(3, effort.runs // max(count, 1))
    samples = np.array([np.median([*timer.samples(i.feeds, repeats)], axis=0) for i in inputs])
    detector_ms, tail_ms, detections = map(float, samples.mean(axis=0))
    return Cost(
        detector_ms,
        tail_ms,
        slowest_tail_ms=float(samples[:, 1].max()),
        tail_percent=100 * tail_ms / detector_ms,
        inputs=len(samples),
        detections=None if manifest.kind == "replaced" else detections,
    )


def _patched(source: ir.Model, options: dict[str, Any]) -> tuple[ir.Model, Manifest]:
    manifest = Manifest.from_metadata(source.metadata_props)
    if manifest and manifest.kind == "tail":
        raise OnnxNmsError("this file is NMS alone, with no detector to compare; give the detector")
    if manifest is None or any(value is not None for value in options.values()):
        return _patched(patch_model(source, **options).model, {})
    return source, manifest


class _Timer:
    """Times the tail alone, right after the detector, since a difference would drown in noise.

    NMS that replaced a host's own cannot be cut out, so there the difference has to do.
    """

    def __init__(
        self, model: ir.Model, manifest: Manifest, threads: int | None, provider: str | None
    ) -> None:
        host = unpatched(model)
        self.is_replaced = manifest.kind == "replaced"
        if self.is_replaced:
            tail = model
        else:
            head = manifest.head
            tail = cut(model, head.tensors, list(output_shapes(head, manifest.options)))
        self.tail_inputs = [value.name or "" for value in required_inputs(tail.graph)]
        self.renamed = manifest.host.renamed
        self.detector = open_session(host, threads=threads, provider=provider)
        self.tail = open_session(tail, threads=threads, provider=provider)

    def samples(self, feeds: Feeds, count: int) -> Iterator[_Sample]:
        self._sample(feeds)  # the first run of a shape allocates
        return (self._sample(feeds) for _ in range(count))

    def _sample(self, feeds: Feeds) -> _Sample:
        raw, detector_ms = _timed(self.detector, feeds)
        if self.is_replaced:
            return _Sample(detector_ms, _timed(self.tail, feeds)[1] - detector_ms, 0)
        known = raw | dict(feeds)
        tail_feeds = {name: known[self.renamed.get(name, name)] for name in self.tail_inputs}
        outputs, tail_ms = _timed(self.tail, tail_feeds)
        return _Sample(detector_ms, tail_ms, outputs["num_detections"].sum())


def _timed(session: Session, feeds: Feeds) -> tuple[Tensors, float]:
    start = time.perf_counter()
    outputs = session(feeds)
    return outputs, (time.perf_counter() - start) * 1000
