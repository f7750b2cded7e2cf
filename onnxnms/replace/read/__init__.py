"""Where a host's outputs hold its detections.

Exporters lay them out in many ways, and the graph says which. So known picks are sent through the
graph from its NMS (`tracer`), and each part is looked for in what comes out.
"""

from onnxnms.replace.read.reading import OutputReading, find_reading

__all__ = ["OutputReading", "find_reading"]
