"""Stock nodes as program steps, free of the differences between opsets."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from onnx import AttributeProto, NodeProto, helper

from ort_ops.errors import InvalidNodeError
from ort_ops.graph.scope import Scope
from ort_ops.graph.traversal import stock_op
from ort_ops.ops.dtypes import FLOATS, FROM_ONNX_CODE
from ort_ops.ops.elementwise import ELEMENTWISE
from ort_ops.ops.program import SOFTMAXES, Step, result_type

# Below this opset a softmax flattens its input, and its default axis is 1.
SINGLE_AXIS_SOFTMAX_OPSET = 13

_FLAGS = {"keepdims", "select_last_index", "noop_with_empty_axes"}


class Expression(NamedTuple):
    step: Step
    operands: tuple["str | Expression", ...] = ()
    """Values of the graph, by name, and inner steps."""

    def walk(self) -> list["str | Expression"]:
        """Every step and name in it."""
        found: list[str | Expression] = [self]
        for operand in self.operands:
            found += [operand] if isinstance(operand, str) else operand.walk()
        return found


class _Unsupported(Exception):
    pass


def translate(node: NodeProto, scope: Scope) -> Expression | None:
    """What `node` computes, or None if no well-typed steps do."""
    op = stock_op(node)
    if op is None or len(node.output) != 1 or not node.input or not node.input[0]:
        return None
    try:
        expression = _expression(op, node, scope)
        _check_types(expression, scope)
    except (_Unsupported, InvalidNodeError):
        return None
    return expression


def constant_axes(node: NodeProto, scope: Scope) -> tuple[int, ...] | None:
    """The axes in a node's attribute or second input; None if they are not known yet."""
    if len(node.input) > 1 and node.input[1]:
        axes = scope.literal(node.input[1])
        if axes is None or axes.ndim != 1 or axes.dtype != np.int64:
            return None
        return tuple(axes.tolist())
    return next((tuple(entry.ints) for entry in node.attribute if entry.name == "axes"), ())


def has_plain_flags(node: NodeProto) -> bool:
    """Whether they are 0 or 1. ORT reads any other value as true for some, and false for others."""
    return all(entry.i in (0, 1) for entry in node.attribute if entry.name in _FLAGS)


def _expression(op: str, node: NodeProto, scope: Scope) -> Expression:
    inputs = tuple(node.input)
    if op in ("Clip", "Pow"):
        return _clip(node, scope) if op == "Clip" else _square(node, scope)
    if op in ELEMENTWISE or op == "Sum":
        op = "Add" if op == "Sum" else op
        if len(inputs) != ELEMENTWISE[op].arity:
            raise _Unsupported
        dtype = FROM_ONNX_CODE.get(_integer(node, "to", 0), "") if op == "Cast" else ""
        return Expression(Step(op, dtype=dtype), tuple(_operand(name, scope) for name in inputs))
    if op == "Expand" and len(inputs) == 2:
        return Expression(Step(op), (_operand(inputs[0], scope), inputs[1]))
    if op == "GatherElements" and len(inputs) == 2:
        return Expression(Step(op, axes=(_integer(node, "axis", 0),)), inputs)
    return Expression(_single_input_step(op, node, scope), inputs[:1])


def _single_input_step(op: str, node: NodeProto, scope: Scope) -> Step:
    if op in SOFTMAXES:
        flatten = scope.opset < SINGLE_AXIS_SOFTMAX_OPSET
        return Step(op, axes=(_integer(node, "axis", 1 if flatten else -1),), flatten=flatten)
    if op == "ArgMax":
        return Step(
            op,
            axes=(_integer(node, "axis", 0),),
            keepdims=bool(_integer(node, "keepdims", 1)),
            select_last_index=bool(_integer(node, "select_last_index", 0)),
        )
    if op not in ("ReduceSum", "ReduceMax", "Unsqueeze") or not has_plain_flags(node):
        raise _Unsupported
    axes = constant_axes(node, scope)
    if axes is None or (not axes and _integer(node, "noop_with_empty_axes", 0)):
        raise _Unsupported
    return Step(op, axes=axes, keepdims=op != "Unsqueeze" and bool(_integer(node, "keepdims", 1)))


def _clip(node: NodeProto, scope: Scope) -> Expression:
    dtype = scope.dtype(node.input[0])
    if node.attribute or dtype not in FLOATS:
        raise _Unsupported
    # A missing bound is the type's finite limit, so infinities are clipped too.
    limits = ml_dtypes.finfo(dtype)
    clipped: str | Expression = node.input[0]
    for op, name, default in zip(
        ("Max", "Min"), [*node.input[1:], "", ""], (limits.min, limits.max), strict=False
    ):
        bound = scope.literal(name) if name else np.array(default, dtype)
        if bound is None or bound.size != 1 or np.isnan(bound):
            raise _Unsupported
        expression = clipped = Expression(Step(op), (clipped, _constant(bound.reshape(()))))
    return expression


def _square(node: NodeProto, scope: Scope) -> Expression:
    exponent = scope.literal(node.input[-1])
    if exponent is None or exponent.shape != () or exponent != 2:
        raise _Unsupported
    if scope.dtype(node.input[0]) not in FLOATS:
        raise _Unsupported
    return Expression(Step("Mul"), (node.input[0],) * 2)


def _operand(name: str, scope: Scope) -> str | Expression:
    value = scope.literal(name)
    return name if value is None or value.size != 1 else _constant(value)


def _constant(value: np.ndarray[Any, Any]) -> Expression:
    bits = int.from_bytes(value.tobytes(), "little")
    if value.dtype == bool:
        bits = min(bits, 1)
    return Expression(Step("Constant", dtype=value.dtype.name, bits=bits, rank=value.ndim))


def _integer(node: NodeProto, name: str, default: int) -> int:
    for attribute in node.attribute:
        if attribute.name == name:
            if attribute.type != AttributeProto.INT:
                raise _Unsupported
            return helper.get_attribute_value(attribute)
    return default


def _check_types(expression: str | Expression, scope: Scope) -> str:
    if isinstance(expression, Expression):
        operands = [_check_types(operand, scope) for operand in expression.operands]
        return result_type(expression.step, operands)
    if (dtype := scope.dtype(expression)) is None:
        raise _Unsupported
    return dtype
