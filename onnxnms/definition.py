"""Soft-NMS (Bodla et al. 2017) as ONNX operators. `export` and `patch` both trace this.

The paper takes one box at a time:

    while a candidate is left:
        move the best one, M, to the detections
        multiply the score of each other box b of its class by f(IoU(M, b))
        drop those that no longer exceed the threshold

    f = exp(-IoU² / sigma) for `gaussian`. Above a threshold, `linear` has 1 - IoU and `hard` 0.

The kernels give exactly that result, but take many boxes at once: see `graph/kernel/rounds.py`.
"""

from onnxnms.graph.batch import Outputs, for_each_image, unless_empty
from onnxnms.graph.head.tables import RawHead
from onnxnms.graph.kernel.dynamic import BlockKernel
from onnxnms.graph.kernel.interface import Image, Kernel, Picks
from onnxnms.graph.kernel.native import NativeKernel
from onnxnms.graph.kernel.static import StaticKernel
from onnxnms.graph.pack import pack
from onnxnms.graph.settings import Settings
from onnxnms.graph.trace.tracing import stage


def soft_nms(raw: RawHead, settings: Settings) -> Outputs:
    """The boxes and scores of B images -> K detections for each, padded."""

    def detect(image: Image) -> Outputs:
        return pack(pick(image, settings), image, settings.options)

    return for_each_image(raw, settings, detect)


@stage("select")
def pick(image: Image, settings: Settings) -> Picks:
    """Select what scores above the threshold, and let the best suppress the rest."""
    kernel = _kernel(image.raw, settings)
    return unless_empty(image, lambda: kernel.suppress(kernel.select(image)))


def _kernel(raw: RawHead, settings: Settings) -> Kernel:
    if settings.options.static:
        return StaticKernel(settings)  # a fixed number of rounds, with no Loop
    if NativeKernel.can_run(raw.head.layout, settings):
        return NativeKernel(settings)  # hard NMS, by the runtime's own operator
    return BlockKernel(settings)  # as many rounds as the image needs
