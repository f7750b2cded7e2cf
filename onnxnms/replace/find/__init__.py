"""The NMS nodes that a host already has, read from its dataflow and never from its names."""

from onnxnms.replace.find.find import find_sites, trace_sites
from onnxnms.replace.find.nodes import nms_nodes

__all__ = ["find_sites", "nms_nodes", "trace_sites"]
