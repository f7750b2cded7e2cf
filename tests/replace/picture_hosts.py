"""The demo detector with hard NMS inside, whose outputs each test lays out in its own way."""

import onnx

from tests.hosts import DEMO
from tests.replace.hosts import host

SIDE = 128  # of the demo's input

# corners [B,N,4], chances [B,N,3], and each anchor's best score and its class, [B,N,1]
_DECODED = """
    rows = Transpose<perm = [0, 2, 1]>(output0)
    parts = Constant<value = int64[3] {2, 2, 3}>()
    centres, sizes, chances = Split<axis = 2>(rows, parts)
    half = Constant<value = float {0.5}>()
    halves = Mul(sizes, half)
    lows = Sub(centres, halves)
    highs = Add(centres, halves)
    corners = Concat<axis = 2>(lows, highs)
    best = ReduceMax<axes = [2]>(chances)
    best_index = ArgMax<axis = 2>(chances)
    best_class = Cast<to = 1>(best_index)
    side = Constant<value = float {128}>()
    other_way = Constant<value = int64[4] {1, 0, 3, 2}>()
    most = Constant<value = int64[1] {50}>()
"""


def by_class(entering="entering = Identity(corners)"):
    """A score for each class. It gives `box` [n,4], and `image`, `label`, `anchor` and `score`."""
    return f"""
    {entering}
    scores = Transpose<perm = [0, 2, 1]>(chances)
    picks = NonMaxSuppression(entering, scores, most, iou, low)
    found = GatherND(scores, picks)
    score = Unsqueeze(found, second)
    floats = Cast<to = 1>(picks)
    image, label, anchor = Split<axis = 1>(floats)
    image_and_anchor = Constant<value = int64[2] {{0, 2}}>()
    at = Gather<axis = 1>(picks, image_and_anchor)
    box = GatherND(corners, at)
    """


def by_best_class(entering="entering = Identity(corners)"):
    """One score for each anchor, with a class that the NMS does not see. It gives the same."""
    return (
        by_class(entering)
        .replace("(chances)", "(best)")
        .replace("image, label, anchor", "image, no_label, anchor")
    ) + "label = GatherND(best_class, at)\n"


def demo_host(outputs, body, batch=1, own_size=None):
    """With `own_size`, a height and width, the host stretches such a picture for itself."""
    model = onnx.load(DEMO)
    graph = model.graph
    tail = host(f"(float[B,7,N] output0) => ({outputs})", _DECODED + body).graph
    nodes = [*graph.node, *tail.node]
    sizes = graph.input[0].type.tensor_type.shape.dim
    sizes[0].dim_value = batch
    if own_size:
        graph.input[0].name, sizes[2].dim_value, sizes[3].dim_value = "picture", *own_size
        text = f"""front (float[1,3,H,W] picture) => (float[1,3,{SIDE},{SIDE}] images) {{
            inner = Constant<value = int64[4] {{1, 3, {SIDE}, {SIDE}}}>()
            images = Resize<mode = "linear">(picture, "", "", inner) }}"""
        nodes = [*onnx.parser.parse_graph(text).node, *nodes]
    made = onnx.helper.make_graph(nodes, "host", graph.input, tail.output, graph.initializer)
    graph.CopyFrom(made)
    if "mmcv." in body:
        model.opset_import.append(onnx.helper.make_opsetid("mmcv", 1))
    return model


def table(columns, body=None, more="", **options):
    """A host whose one output is these columns, side by side."""
    joined = f"{body or by_class()} {more} out = Concat<axis = 1>({columns})"
    return demo_host("float[M,C] out", joined, **options)
