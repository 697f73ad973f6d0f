"""A conformance case, and the usual kind: one node, judged by the oracle."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
import onnx
from onnx import helper

from ort_ops.verification import float64
from ort_ops.verification.arrays import Feeds, is_float
from ort_ops.verification.difference import Tolerance, compare
from ort_ops.verification.tolerances import underflow_limit

NODE_NAME = "node_under_test"

# 16-bit results may be one unit in the last place off. Sums are judged against the sum of their
# terms' magnitudes too, since terms can cancel.
_RTOL = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 1e-5, "float64": 1e-13}


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    feeds: Feeds
    judge: Callable[[np.ndarray], str | None] | None
    """Says what is wrong with the model's one output, if anything. None if it must fail to run."""
    error_words: tuple[str, ...] = ()
    """What our error message must hold."""


def node_case(
    name: str,
    op: str,
    x: np.ndarray,
    *,
    opset: int = 13,
    axes_input: Sequence[Any] | int | None = None,
    constant_axes: bool = False,
    error: str | None = None,
    **attributes: Any,
) -> Case:
    """`op` on `x`. With `error`, it must fail with that text and name the node."""
    feeds = {"x": x}
    if axes_input is not None:
        feeds["axes"] = np.array(axes_input, np.int64)
    node = helper.make_node(op, list(feeds), ["y"], NODE_NAME)
    for key, value in attributes.items():
        # The type of an empty list cannot be guessed.
        kind = onnx.AttributeProto.INTS if key == "axes" else None
        node.attribute.append(helper.make_attribute(key, value, attr_type=kind))
    constants = [onnx.numpy_helper.from_array(feeds.pop("axes"), "axes")] if constant_axes else []
    # No shapes are declared, so that nothing is settled before the kernel runs.
    inputs = [_declare(key, value.dtype) for key, value in feeds.items()]
    output = _declare("y", np.dtype(np.int64) if op == "ArgMax" else x.dtype)
    model = helper.make_model(
        helper.make_graph([node], name, inputs, [output], constants),
        opset_imports=[helper.make_opsetid("", opset)],
        ir_version=10,
    )
    if error:
        return Case(name, model, feeds, None, (NODE_NAME, error))
    return Case(name, model, feeds, partial(_judge_by_oracle, model, feeds))


def expecting(expected: np.ndarray, tolerance: Tolerance) -> Callable[[np.ndarray], str | None]:
    return lambda actual: compare(actual, expected, tolerance).problem


def oracle(model: onnx.ModelProto, feeds: Feeds) -> tuple[np.ndarray, Tolerance]:
    """What a `node_case` model returns, and how near a kernel must come."""
    expected, x, op = float64.evaluate(model, feeds)["y"], feeds["x"], model.graph.node[0].op_type
    if op == "ArgMax" or not is_float(x):
        return expected, Tolerance()
    limits = ml_dtypes.finfo(x.dtype)
    with np.errstate(over="ignore"):
        rounded = expected.astype(x.dtype).astype(np.float64)
    expected = np.where(np.isinf(rounded), rounded, expected)
    if op == "ReduceSum":
        magnitudes = float64.evaluate(model, {**feeds, "x": abs(x)})["y"]
        accumulation = min(_RTOL[x.dtype.name], _RTOL["float32"])
        return expected, Tolerance(float(limits.eps), accumulation * magnitudes)
    return expected, Tolerance(_RTOL[x.dtype.name], underflow_limit(x.dtype.name))


def _judge_by_oracle(model: onnx.ModelProto, feeds: Feeds, actual: np.ndarray) -> str | None:
    return compare(actual, *oracle(model, feeds)).problem


def _declare(name: str, dtype: np.dtype) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)
