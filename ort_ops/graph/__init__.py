"""Replacing and fusing a model's nodes. Knows nothing of devices.

It edits protobuf messages in place: importing onnx-ir alone takes longer than a load may.
"""

from ort_ops.graph.files import InvalidModelError, load_model
from ort_ops.graph.report import NodeReport, Report
from ort_ops.graph.restorer import restore
from ort_ops.graph.rewriter import inspect, rewrite

__all__ = [
    "InvalidModelError",
    "NodeReport",
    "Report",
    "inspect",
    "load_model",
    "restore",
    "rewrite",
]
