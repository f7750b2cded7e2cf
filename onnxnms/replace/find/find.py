"""Finding a host's NMS nodes, and putting together what is known of each."""

from collections.abc import Collection
from typing import Any

import onnx_ir as ir

from onnxnms.onnx_utils import flow
from onnxnms.onnx_utils.scopes import Scopes, graph_of, name_of
from onnxnms.replace.find import caps, filters, nodes
from onnxnms.replace.find.readers import find_readers
from onnxnms.replace.find.shift import find_shift
from onnxnms.replace.sites import Filter, Limit, Site, Wiring


def find_sites(model: ir.Model) -> list[Site]:
    """All of the host's NMS nodes, those in subgraphs, functions and other domains too."""
    scopes = Scopes(model.graph)
    sites = [
        _traced(node, scopes).site if nodes.is_known(node) else _bare(node, _place(node, scopes))
        for node in nodes.nms_nodes(model.graph)
        if node.op_identifier() not in model.functions
    ]
    return sites + [
        _bare(node, f"the function {function.name}")
        for function in model.functions.values()
        for node in nodes.nms_nodes(function.graph)
        if node.op_identifier() not in model.functions
    ]


def trace_sites(model: ir.Model) -> list[Wiring]:
    """The nodes outside functions whose operator can be replaced, with their wiring."""
    scopes = Scopes(model.graph)
    return [_traced(node, scopes) for node in nodes.nms_nodes(model.graph) if nodes.is_known(node)]


def _bare(node: ir.Node, place: str) -> Site:
    return Site(name=name_of(node), operator=nodes.operator_of(node), place=place)


def _traced(node: ir.Node, scopes: Scopes) -> Wiring:
    is_mmcv = nodes.is_mmcv(node)
    boxes, scores = flow.operand(node, 0), flow.operand(node, 1)
    after = flow.downstream(node.outputs, scopes)

    readers = find_readers(scores, after)
    looked_up = [reader.gather.outputs[0] for reader in readers]
    scored = flow.carriers([*looked_up, node.outputs[0]] if is_mmcv else looked_up, scopes)
    reaches_outputs = any(output in scored for output in scopes.main.outputs)
    earlier = filters.filters_before(scores, flow.upstream([boxes, scores]))
    later = filters.filters_on(scored)
    pick_caps = caps.pick_caps(node.outputs, scored, scopes)
    own_cap = nodes.own_settings(node).get("max_per_class")

    columns = [] if is_mmcv else caps.class_columns(node.outputs[0], scopes)
    class_count = 1 if is_mmcv or _has_new_axes(scores, 2) else flow.fixed_size(scores, 1)
    has_class_axis = class_count != 1 and (columns != [] or class_count is not None)
    classes = flow.carriers(columns or [], scopes)
    background, drops_picks = caps.pick_filters(after, classes, [f.limit.node for f in later])
    coding = nodes.box_coding(node)
    shift = None if has_class_axis or coding == "centre_size" else find_shift(boxes)

    place, role = _place(node, scopes), _role(after, node, reaches_outputs)
    settings = _settings(node, earlier, pick_caps, has_class_axis)
    site = {**dict(_bare(node, place)), "role": role, **settings}
    return Wiring(
        site=Site.checked(site, f"the NMS node {name_of(node)}"),
        node=node,
        boxes=shift.boxes if shift else boxes,
        scores=scores,
        labels=shift.labels if shift else None,
        box_coding=coding,
        has_class_axis=has_class_axis,
        class_count=class_count,
        best_class_only=bool(shift and shift.best_class_only),
        one_image=is_mmcv or flow.fixed_size(scores, 0) == 1 or _has_new_axes(scores, 1),
        own_cap=own_cap,
        open_settings=nodes.open_settings(node),
        readers=tuple(readers),
        reaches_outputs=reaches_outputs,
        filters_before=tuple(earlier),
        filters_after=tuple(later),
        caps=tuple(pick_caps),
        fixed_rows=caps.fixed_rows(pick_caps, own_cap, scored, scopes.main),
        background=background,
        drops_picks=drops_picks,
        resorts=tuple(caps.class_sorts(classes, scopes)),
    )


def _settings(
    node: ir.Node, earlier: list[Filter], pick_caps: list[Limit], has_class_axis: bool
) -> dict[str, Any]:
    """The node's own settings, narrowed by what the host does around it."""
    settings = nodes.own_settings(node)
    if passed := [each.limit.value for each in earlier if each.is_passed]:
        settings["score_threshold"] = max(min(passed), settings["score_threshold"] or 0)
    rows = max((int(cap.value) for cap in pick_caps), default=None)
    if not has_class_axis and (own := settings.pop("max_per_class", None)):
        rows = min(own, rows or own)  # the node sees one class, so its limit counts all picks
    entering = caps.candidate_cap(flow.operand(node, 1))
    return settings | {"max_detections": rows, "max_candidates": entering}


def _role(after: Collection[ir.Value], node: ir.Node, reaches_outputs: bool) -> str:
    """See `Site.role`. `after` holds all that depends on the node's picks."""
    layers = [value for value in after if flow.op_of(value) in flow.LAYERS]
    followers = (flow.maker(value) for value in after if value.producer() not in (None, node))
    if later := [flow.operand(each, 1) for each in followers if nodes.is_known(each)]:
        scored_by = flow.upstream(later)
        return "proposal" if any(layer in scored_by for layer in layers) else "unclear"
    # The layers of a mask head leave the scores alone; those of a second stage make new ones.
    return "proposal" if layers and not reaches_outputs else "final"


def _place(node: ir.Node, scopes: Scopes) -> str:
    def part(graph: ir.Graph) -> str:
        owner = scopes.owners[graph]
        key = next(key for key, attribute in owner.attributes.items() if attribute.value is graph)
        return f"the {key.replace('_', ' ')} of {owner.op_type} {name_of(owner)}"

    return " in ".join(map(part, scopes.around(graph_of(node))[:-1])) or "the main graph"


def _has_new_axes(scores: ir.Value, count: int) -> bool:
    """Whether Unsqueeze made the first axes, which then have length 1."""
    new: set[int] = set()
    for view in reversed(flow.trail(scores, ("Cast", "Identity", "Unsqueeze"))[:-1]):
        if flow.op_of(view) == "Unsqueeze":
            for axis in sorted(flow.integers(flow.maker(view), "axes", 1) or (-1,)):
                new = {axis, *(old + (old >= axis) for old in new)} if axis >= 0 else set()
    return new >= set(range(count))
