"""The NMS operators, and the settings that a node of each carries."""

import math
from typing import Any

import numpy as np
import onnx_ir as ir

from onnxnms.errors import OnnxNmsError
from onnxnms.onnx_utils.flow import operand, optional_input, scalar
from onnxnms.onnx_utils.scopes import name_of
from onnxnms.replace.find.caps import count_limit
from onnxnms.replace.sites import MMCV_SOFT_NMS, STANDARD_NMS
from onnxnms.spec.manifest import PREFIX, SiteBoxCoding

_MMCV_METHODS = {0: "hard", 1: "linear", 2: "gaussian"}
_SETTING_INPUTS = {"max_detections": 2, "iou_threshold": 3, "score_threshold": 4}


def nms_nodes(graph: ir.Graph) -> list[ir.Node]:
    return [n for n in graph.all_nodes() if is_nms(n) and not (n.name or "").startswith(PREFIX)]


def is_nms(node: ir.Node) -> bool:
    """The standard operator, or a plugin of mmcv, TensorRT or the like."""
    name = node.op_type.lower()
    return "nms" in name or "nonmaxsuppression" in name


def operator_of(node: ir.Node) -> str:
    return f"{node.domain}::{node.op_type}" if node.domain else node.op_type


def is_known(node: ir.Node) -> bool:
    outputs = {STANDARD_NMS: 1, MMCV_SOFT_NMS: 2}.get(operator_of(node))
    return len(node.outputs) == outputs and all(optional_input(node, slot) for slot in (0, 1))


def is_mmcv(node: ir.Node) -> bool:
    return operator_of(node) == MMCV_SOFT_NMS


def box_coding(node: ir.Node) -> SiteBoxCoding:
    if is_mmcv(node):
        return "inclusive" if node.attributes.get_int("offset") else "corners"
    return "centre_size" if node.attributes.get_int("center_point_box") else "corners"


def own_settings(node: ir.Node) -> dict[str, Any]:
    """The node's constant settings, under the names that a Site gives them."""
    settings = _mmcv_settings(node) if is_mmcv(node) else _standard_settings(node)
    threshold = settings["score_threshold"]
    if threshold is not None and not 0 <= threshold < math.inf:  # TensorFlow's way to say "none"
        settings["score_threshold"] = None
    return settings


def open_settings(node: ir.Node) -> dict[str, ir.Value]:
    """The options that a node takes at run time, each with the value that it reads."""
    return {
        option: operand(node, slot)
        for option, slot in _SETTING_INPUTS.items()
        if optional_input(node, slot)
        and scalar(node.inputs[slot]) is None
        and not (option == "max_detections" and count_limit(node, slot))
    }


def _standard_settings(node: ir.Node) -> dict[str, Any]:
    cap, overlap = count_limit(node, 2), optional_input(node, 3)
    return {
        "iou_threshold": scalar(overlap) if overlap else 0,
        "score_threshold": scalar(optional_input(node, 4)),
        "max_per_class": int(cap.value) if cap else None,
    }


def _mmcv_settings(node: ir.Node) -> dict[str, Any]:
    def number(name: str, default: float) -> float:
        return float(str(np.float32(node.attributes.get_float(name, default))))

    if (method := _MMCV_METHODS.get(node.attributes.get_int("method", 1))) is None:
        raise OnnxNmsError(
            f"the node {name_of(node)} has a method that mmcv lacks; export it again"
        )
    return {
        "method": method,
        "sigma": number("sigma", 0.5),
        "iou_threshold": number("iou_threshold", 0.3),
        "score_threshold": number("min_score", 0.001),
    }
