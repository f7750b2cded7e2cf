"""Small detectors with two levels, whose branches and decoding a test chooses."""

import itertools

import numpy as np
from onnx import helper, numpy_helper

from onnxnms.spec.layouts import Layout

SIZE, STRIDES, CHANNELS, CLASSES, BINS = (96, 128), (4, 8), 8, 3, 4
PRIORS = (((6, 9), (14, 10)), ((20, 30), (40, 24)))


class Builder:
    def __init__(self, dtype=np.float32):
        self.nodes, self.weights, self.dtype = [], [], dtype
        self.random, self.serials = np.random.default_rng(0), itertools.count()

    def __call__(self, op_type, *inputs, **attributes):
        names = [each if isinstance(each, str) else self.weight(each) for each in inputs]
        name = f"{op_type}_{next(self.serials)}"
        self.nodes.append(helper.make_node(op_type, names, [f"{name}.0"], name, **attributes))
        return f"{name}.0"

    def weight(self, values):
        array = np.asarray(values)
        array = array.astype(self.dtype if array.dtype.kind == "f" else np.int64)
        self.weights.append(numpy_helper.from_array(array, f"weight_{next(self.serials)}"))
        return self.weights[-1].name

    def conv(self, x, outputs=CHANNELS, kernel=(3, 3), *, inputs=CHANNELS, bias=0.0, **attributes):
        shape = (outputs, inputs // attributes.get("group", 1), *kernel)
        weights = self.random.normal(0, 1.5 / np.sqrt(np.prod(shape[1:])), shape)
        if not attributes.keys() & {"pads", "auto_pad", "strides"}:
            attributes["pads"] = [side // 2 for side in kernel] * 2
        return self("Conv", x, weights, self.random.normal(bias, 0.1, outputs), **attributes)

    def silu(self, x):
        return self("Mul", x, self("Sigmoid", x))

    def per_channel(self, *shape):
        return self.random.uniform(0.5, 1.5, shape)

    def features(self):
        for stride in STRIDES:
            square = (stride, stride)
            yield self("Tanh", self.conv("images", kernel=square, inputs=3, strides=square))

    def model(self, output, shape, batch, opset, size=SIZE):
        kind = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype))
        self.nodes.append(helper.make_node("Identity", [output], ["output"], "last"))
        images = helper.make_tensor_value_info("images", kind, [batch, 3, *size])
        outputs = [helper.make_tensor_value_info("output", kind, [batch, *shape])]
        graph = helper.make_graph(self.nodes, "host", [images], outputs, self.weights)
        return helper.make_model(
            graph, ir_version=8, opset_imports=[helper.make_opsetid("", opset)]
        )


def _normalised(b, x):
    parameters = (b.per_channel(CHANNELS) for _ in range(4))
    normalised = b("BatchNormalization", b.conv(x), *parameters)
    return b.conv(b("PRelu", normalised, b.per_channel(CHANNELS, 1, 1) / 4))


def _squeezed(b, x):
    y = b.conv(x)
    return b.conv(b("Mul", y, b("Sigmoid", b("GlobalAveragePool", y))))


BRANCHES = {
    "plain": lambda b, x: b.silu(b.conv(b.silu(b.conv(x)))),
    "depthwise, grouped": lambda b, x: b.conv(
        b("Clip", b.conv(x, kernel=(5, 5), group=CHANNELS), 0.0, 6.0), group=2
    ),
    "dilated, lopsided": lambda b, x: b.conv(
        b.conv(x, dilations=[2, 1], pads=[4, 0, 0, 2]), kernel=(1, 2), auto_pad="SAME_UPPER"
    ),
    "residual": lambda b, x: b("Add", b.conv(y := b.silu(b.conv(x))), b("Add", x, y)),
    "normalised": _normalised,
    "squeezed": _squeezed,
}


def _cells(stride):
    """[2, cells]: x and y."""
    return np.indices([side // stride for side in SIZE])[::-1].reshape(2, -1).astype(float)


def distance_host(branch="plain", *, batch=1, opset=17, dtype=np.float32, rounding=0, clip=False):
    """As YOLOv8 pose, with two points. `rounding` is added to the constants of its decoding."""
    b, maps = Builder(dtype), []
    for x in b.features():
        boxes = b.conv(BRANCHES[branch](b, x), 4 * BINS, (1, 1))
        scores = b.conv(b.silu(b.conv(x)), CLASSES, (1, 1), bias=-3.0)
        maps.append((boxes, scores, b.conv(b.silu(b.conv(x)), 6, (1, 1))))
    boxes, scores, points = (
        b("Concat", *(b("Reshape", level, [0, width, -1]) for level in levels), axis=2)
        for levels, width in zip(zip(*maps, strict=True), (4 * BINS, CLASSES, 6), strict=True)
    )

    def rounded(values):
        return values + b.random.uniform(-rounding, rounding, np.shape(values))

    cells = np.hstack(list(map(_cells, STRIDES)))
    strides = np.concatenate(
        [np.full(_cells(stride).shape[1], float(stride)) for stride in STRIDES]
    )
    bins = b(
        "Softmax", b("Transpose", b("Reshape", boxes, [0, 4, BINS, -1]), perm=[0, 1, 3, 2]), axis=3
    )
    sides = b("MatMul", bins, rounded(np.arange(float(BINS))))
    low = b("Sub", rounded(cells + 0.5), b("Slice", sides, [0], [2], [1]))
    high = b("Add", cells + 0.5, b("Slice", sides, [2], [4], [1]))
    low = b("Relu", low) if clip else low
    boxes = b("Concat", b("Div", b("Add", low, high), 2.0), b("Sub", high, low), axis=1)
    points = b("Reshape", points, [0, 2, 3, -1])
    places = b("Add", b("Mul", b("Slice", points, [0], [2], [2]), 2.0), rounded(cells))
    visible = b("Sigmoid", b("Slice", points, [2], [3], [2]))
    points = b("Reshape", b("Concat", b("Mul", places, strides), visible, axis=2), [0, 6, -1])
    output = b("Concat", b("Mul", boxes, strides), b("Sigmoid", scores), points, axis=1)
    return b.model(output, [4 + CLASSES + 6, len(strides)], batch, opset)


def anchor_host(batch=1):
    """As YOLOv7: one convolution and a learnt scale give all fields of a cell's two anchors."""
    b, levels, width = Builder(), [], 5 + CLASSES
    bias = np.tile([0, 0, 0, 0, -2.2, *[1] * CLASSES], 2)
    for x, stride, priors in zip(b.features(), STRIDES, PRIORS, strict=True):
        joined = b(
            "Mul", b.conv(x, 2 * width, (1, 1), bias=bias), b.per_channel(1, 2 * width, 1, 1)
        )
        rows = b("Transpose", b("Reshape", joined, [0, 2, width, -1]), perm=[0, 1, 3, 2])
        spans = ((0, 2), (2, 4), (4, width))
        centre, size, rest = (b("Slice", b("Sigmoid", rows), [i], [j], [3]) for i, j in spans)
        centre = b("Mul", b("Add", b("Mul", centre, 2.0), _cells(stride).T - 0.5), float(stride))
        size = b("Mul", b("Pow", b("Mul", size, 2.0), 2.0), np.array(priors, float)[:, None])
        levels.append(b("Reshape", b("Concat", centre, size, rest, axis=3), [0, -1, width]))
    anchors = sum(2 * _cells(stride).shape[1] for stride in STRIDES)
    return b.model(b("Concat", *levels, axis=1), [anchors, width], batch, 17)


def open_host():
    """As a decoded YOLOX with one level, for a picture of any size."""
    b, stride = Builder(), STRIDES[0]
    x = next(b.features())
    boxes, scores = b.conv(b.silu(b.conv(x)), 4), b.conv(x, CLASSES, bias=-3.0)
    rows, columns = (b("Range", 0, b("Gather", b("Shape", x), axis), 1) for axis in (2, 3))
    xs = b("Reshape", b("Cast", columns, to=1), [1, -1])
    ys = b("Reshape", b("Cast", rows, to=1), [-1, 1])
    dx, dy, size = (b("Slice", boxes, [i], [j], [1]) for i, j in ((0, 1), (1, 2), (2, 4)))
    boxes = b("Concat", b("Add", dx, xs), b("Add", dy, ys), b("Exp", size), axis=1)
    joined = b("Concat", b("Mul", boxes, float(stride)), b("Sigmoid", scores), axis=1)
    output = b("Reshape", joined, [0, 4 + CLASSES, -1])
    return b.model(output, [4 + CLASSES, "anchors"], 1, 17, size=("height", "width"))


def _layout(axes, **spans):
    fields = {key: {"tensors": ["output"], "channels": span} for key, span in spans.items()}
    fields["box"]["coding"] = "centre_size"
    return Layout(axes=axes, preprocessing={}, **fields)


DISTANCE_LAYOUT = _layout("BCN", box=(0, 4), scores=(4, 7), keypoints=(7, 13))
OPEN_LAYOUT = _layout("BCN", box=(0, 4), scores=(4, 7))
ANCHOR_LAYOUT = _layout("BNC", box=(0, 4), objectness=(4, 5), scores=(5, 8))


def pictures(images=1, size=SIZE, dtype=np.float32):
    return np.random.default_rng(1).uniform(-1, 1, (images, 3, *size)).astype(dtype)
