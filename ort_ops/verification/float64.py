"""Evaluating a standard ONNX model with every float widened to float64.

ONNX's reference evaluator runs the graph, but our four ops come from `ort_ops.reference`: its own
get softmax below opset 13 wrong.
"""

from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator
from onnx.reference.op_run import OpRun
from onnx.reference.ops import load_op
from onnx_ir.passes.common import InlinePass

from ort_ops import reference
from ort_ops.verification.arrays import Feeds, is_float

_NARROW_FLOATS = (ir.DataType.FLOAT16, ir.DataType.BFLOAT16, ir.DataType.FLOAT)


def evaluate(model: onnx.ModelProto, feeds: Feeds) -> dict[str, Any]:
    """The model's outputs by name."""
    widened = ir.from_proto(model)
    InlinePass()(widened)
    for graph in widened.graphs():
        _widen_constants(graph)
    evaluator = ReferenceEvaluator(
        ir.to_proto(widened), new_ops=[Softmax, LogSoftmax, ArgMax, ReduceSum, Constant]
    )
    with np.errstate(all="ignore"):
        outputs = evaluator.run(None, {name: _widen(value) for name, value in feeds.items()})
    return dict(zip(evaluator.output_names, outputs, strict=True))


def _widen(value: Any) -> Any:
    return value.astype(np.float64) if isinstance(value, np.ndarray) and is_float(value) else value


def _widen_constants(graph: ir.Graph) -> None:
    for value in graph.initializers.values():
        if value.const_value is not None and value.const_value.dtype in _NARROW_FLOATS:
            value.const_value = ir.tensor(_widen(value.const_value.numpy()), name=value.name)
    for node in graph:
        if node.op_type == "Cast" and node.attributes.get_int("to") in _NARROW_FLOATS:
            node.attributes.add(ir.AttrInt64("to", ir.DataType.DOUBLE))
        elif node.op_type == "ConstantOfShape":
            fill = node.attributes.get_tensor("value", ir.tensor(np.zeros(1)))
            node.attributes.add(ir.AttrTensor("value", ir.tensor(_widen(fill.numpy()))))


# The evaluator matches these to nodes by class name.


class Constant(OpRun):
    def _run(self, **_: Any) -> tuple[np.ndarray]:
        (value,) = load_op("", "Constant")(self.onnx_node, self.run_params).run()
        return (_widen(value),)


class Softmax(OpRun):
    function = staticmethod(reference.softmax)

    def _run(self, x: np.ndarray, axis: int) -> tuple[np.ndarray]:
        if self.run_params["opsets"][""] >= 13:
            return (self.function(x, axis),)
        # The evaluator fills in the newest opset's default, which is not this one's.
        first = axis if self.onnx_node.attribute else 1
        return (self.function(x, range(x.ndim)[first:]),)


class LogSoftmax(Softmax):
    function = staticmethod(reference.log_softmax)


class ArgMax(OpRun):
    def _run(self, x: np.ndarray, **attributes: Any) -> tuple[np.ndarray]:
        return (reference.argmax(x, **attributes),)


class ReduceSum(OpRun):
    def _run(self, x: np.ndarray, axes: Any = None, **attributes: Any) -> tuple[np.ndarray]:
        if attributes["noop_with_empty_axes"] and (axes is None or len(axes) == 0):
            return (x,)
        return (reference.reduce_sum(x, axes, attributes["keepdims"]),)
