"""Taking the images of a batch one by one."""

from collections.abc import Callable

from onnxnms.graph.head.bounds import best_scores, cheap_bounds
from onnxnms.graph.head.tables import RawHead
from onnxnms.graph.kernel.candidates import candidates_if
from onnxnms.graph.kernel.interface import Image, Picks
from onnxnms.graph.settings import Settings
from onnxnms.graph.trace.control import stack
from onnxnms.graph.trace.dsl import Tensor, concat, op
from onnxnms.spec.outputs import output_shapes

Outputs = dict[str, Tensor]


def for_each_image(raw: RawHead, settings: Settings, detect: Callable[[Image], Outputs]) -> Outputs:
    """Join what `detect` gives for each image along the batch axis."""
    batch, shapes = raw.head.batch, output_shapes(raw.head, settings.options)
    if settings.options.static:  # each image gets its own copy of the nodes
        assert isinstance(batch, int)
        singles = (raw if batch == 1 else raw.of_image(index) for index in range(batch))
        images = [detect(Image(one, best_scores(one, settings.classes))) for one in singles]
        return {name: concat([outputs[name] for outputs in images], axis=0) for name in shapes}

    bounds = cheap_bounds(raw)  # [B, N]
    if batch == 1:
        return detect(Image(raw, bounds))

    def one_image(trip: Tensor) -> list[Tensor]:
        index = trip.reshape(1)
        outputs = detect(Image(raw, op.Gather(bounds, index), index))
        return [outputs[name].reshape(*shape) for name, shape in shapes.items()]

    # OpenCV fails where a Loop's output is the graph's own, so each is reshaped once more.
    stacked = zip(shapes.items(), stack(bounds.size(0), one_image), strict=True)
    return {name: result.reshape(-1, *shape) for (name, shape), result in stacked}


def unless_empty(image: Image, pick: Callable[[], Picks]) -> Picks:
    """A head whose number of anchors is open may be given none."""
    if image.raw.head.anchor_count:
        return pick()
    return Picks(candidates_if(op.Size(image.bounds) > 0, lambda: pick().candidates, image.raw))
