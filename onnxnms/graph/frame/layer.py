"""All that `frame` and `masks` add to a plain patched model, as one graph."""

from collections.abc import Mapping

import onnx_ir as ir

from onnxnms.graph.frame import results
from onnxnms.graph.frame.feed import network_input
from onnxnms.graph.frame.fit import FramePlacement, fit_frame
from onnxnms.graph.trace.dsl import FLOAT, Length, Tensor, add_input, op, sizes_of
from onnxnms.graph.trace.tracing import new_graph, stage
from onnxnms.spec.layouts import TensorSpec
from onnxnms.spec.manifest import MIN_SIZE_VALUE, PREFIX, Manifest
from onnxnms.spec.outputs import OUTPUTS
from onnxnms.spec.records import Array


def build_layer(
    manifest: Manifest,
    plain: Mapping[str, TensorSpec],
    constants: Mapping[str, Array],
    input_size: tuple[int, int],
    opset: int,
) -> tuple[ir.Graph, dict[str, ir.Value], dict[str, ir.Value]]:
    """Return the graph, its inputs but the frame, and its results.

    `plain` holds the values of the plain model that it may read, and `constants` the inputs to
    feed besides the picture, for one image. Inputs and results go by their names in that model.
    """
    with new_graph(opset) as graph, stage("frame"):
        given = {
            name: add_input(graph, spec.replace(name=f"{PREFIX}source/{name}"))
            for name, spec in plain.items()
        }
        made, fit = {}, None
        if frame_input := manifest.frame_input:
            assert manifest.image
            assert manifest.preprocessing
            frame = add_input(graph, frame_input)
            fit = fit_frame(frame, input_size, manifest.preprocessing)
            made[manifest.image.name] = network_input(
                frame, fit, manifest.image, manifest.preprocessing, manifest.options
            )
            for name, values in constants.items():
                made[name] = op.Expand(
                    values, sizes_of(frame.size(0), 1) if values.ndim > 1 else [1]
                )
            made |= _in_frame(given, fit, is_rotated=manifest.head.layout.angles is not None)
        if manifest.options.masks:
            with stage("masks"):
                made["detection_masks"] = _masks(given, manifest, fit)
        graph.outputs.extend(tensor.value for tensor in made.values())
    return graph, _values(given), _values(made)


def _values(tensors: Mapping[str, Tensor]) -> dict[str, ir.Value]:
    return {name: tensor.value for name, tensor in tensors.items()}


def _in_frame(
    given: Mapping[str, Tensor], fit: FramePlacement, *, is_rotated: bool
) -> dict[str, Tensor]:
    made, scores = {}, given["detection_scores"]
    for name in (name for name in OUTPUTS if name in given):
        if OUTPUTS[name].geometry == "corners":
            boxes = results.corners_in_frame(given[name], fit, is_rotated=is_rotated)
            made[name] = results.without_padding(boxes, scores, rank=3)
        elif OUTPUTS[name].geometry == "points":
            points = results.points_in_frame(given[name], fit)
            made[name] = results.without_padding(points, scores, rank=4)
    if MIN_SIZE_VALUE in given:
        gain = fit.even_gain if is_rotated else fit.gain
        made[MIN_SIZE_VALUE] = given[MIN_SIZE_VALUE] * gain.column()
    return made


def _masks(given: Mapping[str, Tensor], manifest: Manifest, fit: FramePlacement | None) -> Tensor:
    assert manifest.frame
    assert manifest.image
    coefficients, boxes = given["detection_mask_coefficients"], given["detection_boxes"]
    prototypes = given[manifest.frame.prototypes or ""].to(FLOAT)
    if manifest.frame.prototype_axes == "BHWC":
        prototypes = op.Transpose(prototypes, perm=[0, 3, 1, 2])
    height: Length
    width: Length
    if fit:
        boxes, (width, height) = results.within_picture(boxes, fit), map(int, fit.canvas)
    else:
        picture = given[manifest.image.name]
        height, width = (picture.size(manifest.image.axes.index(axis)) for axis in "HW")
    scores, is_static = given["detection_scores"], manifest.options.static
    return results.finished_masks(
        coefficients, prototypes, boxes, scores, (height, width), is_static=is_static
    )
