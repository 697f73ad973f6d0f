"""How far our model outputs may be from stock's."""

from itertools import chain
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from onnx import GraphProto, ModelProto, TensorProto

from ort_ops.graph.traversal import all_nodes, nested
from ort_ops.ops.dtypes import FROM_ONNX_CODE
from ort_ops.ops.program import SOFTMAXES
from ort_ops.providers import CPU, CUDA
from ort_ops.verification.arrays import is_float
from ort_ops.verification.difference import Difference, Tolerance, compare

# Far above one rounding, since a difference grows on its way through a model.
RTOL = {"float64": 1e-9, "float32": 1e-4, "float16": 1e-2, "bfloat16": 5e-2}


class Tolerances(NamedTuple):
    narrowest: str = "float64"
    """A float32 output of a float16 model is only as good as float16."""
    rtol: float | None = None
    atol: float | None = None

    def compare(self, actual: Any, expected: Any) -> Difference:
        actual, expected = as_array(actual), as_array(expected)
        if not is_float(actual):
            return compare(actual, expected, Tolerance())
        name = actual.dtype.name
        rtol = max(RTOL[name], RTOL[self.narrowest]) if self.rtol is None else self.rtol
        if self.atol is not None:
            return compare(actual, expected, Tolerance(rtol, self.atol))
        # An element that cancels to near zero carries the error of its ordinary neighbours. The
        # median ignores masked values; no fixed number suits both logits and probabilities.
        magnitudes = abs(expected.astype(np.float64))
        ordinary = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
        typical = np.median(ordinary) if ordinary.size else 0.0
        floor = max(underflow_limit(name), underflow_limit(self.narrowest))
        return compare(actual, expected, Tolerance(rtol, float(rtol * typical + floor)))


def underflow_limit(dtype: str) -> float:
    """Probabilities below the smallest normal float32 may be 0; float16 has none that small."""
    limits = ml_dtypes.finfo(dtype)
    return float(limits.smallest_subnormal if dtype == "float16" else limits.smallest_normal)


def narrowest_float(rewritten: ModelProto, provider: str = CPU) -> str:
    """Of the types that are declared or cast to. The rewrite declares those of our nodes."""
    nodes = list(chain(all_nodes(rewritten), *(each.node for each in rewritten.functions)))
    codes = {
        attribute.i
        for node in nodes
        if node.op_type == "Cast"
        for attribute in node.attribute
        if attribute.name == "to"
    }
    # Stock's float64 softmax on CUDA is only as accurate as float32.
    if provider == CUDA and any(node.op_type in SOFTMAXES for node in nodes):
        codes.add(TensorProto.FLOAT)
    for graph in nested(rewritten.graph):
        assert isinstance(graph, GraphProto)
        weights = {tensor.name for tensor in graph.initializer}
        values = (*graph.input, *graph.value_info, *graph.output)
        codes.update(each.type.tensor_type.elem_type for each in values if each.name not in weights)
    names = {FROM_ONNX_CODE.get(code, "") for code in codes}
    return max(names & RTOL.keys(), key=RTOL.__getitem__, default="float64")


def as_array(value: Any) -> np.ndarray:
    """A sequence's or a map's values, end to end."""
    if isinstance(value, np.ndarray):
        return value
    if isinstance(value, dict):
        return np.array(list(value.values()))
    return np.concatenate([as_array(item).ravel() for item in value]) if value else np.empty(0)
