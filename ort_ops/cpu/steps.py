"""Evaluates a body's loads, constants and elementwise steps at one place."""

from collections.abc import Callable, Sequence

from ort_ops.cpu.formats import decode, rounded, storage_type
from ort_ops.cpu.functions import FORMULA_FUNCTIONS
from ort_ops.cpu.values import Value, constant
from ort_ops.ops.dtypes import ITEMSIZE, compute_type
from ort_ops.ops.elementwise import ELEMENTWISE
from ort_ops.ops.problem import Body, Node


def evaluate(
    body: Body, roots: Sequence[int], load: Callable[[int], Value], given: dict[int, Value]
) -> list[Value]:
    """The nodes `roots`. `given` holds what row steps returned, before rounding."""
    values = {node: rounded(value, body.nodes[node].dtype) for node, value in given.items()}
    for position in body.needed(roots, given):
        node = body.nodes[position]
        if node.op == "Load":
            values[position] = decode(load(node.value), node.dtype)
        elif node.op == "Constant":
            bits = constant(node.value, f"uint{8 * ITEMSIZE[node.dtype]}")
            values[position] = decode(bits.view(storage_type(node.dtype)), node.dtype)
        else:
            values[position] = _apply(node, [values[operand] for operand in node.inputs])
    return [values[root] for root in roots]


def _apply(node: Node, operands: list[Value]) -> Value:
    names = {f"operand{n}": operand for n, operand in enumerate(operands)}
    expression = ELEMENTWISE[node.op].formula.format(*names, zero="zero", one="one")
    dtype = compute_type(node.dtype)
    names |= {"zero": constant(0, dtype), "one": constant(1, dtype)}
    # The text comes from our own table: a model only chooses the entry.
    result = eval(expression, {"__builtins__": {}, **FORMULA_FUNCTIONS}, names)
    # Where passes on operands that are rounded already.
    return result if node.op == "Where" else rounded(result, node.dtype)
