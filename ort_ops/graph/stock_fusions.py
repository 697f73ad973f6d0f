"""Nodes that ONNX Runtime folds into a kernel of its own.

There they cost nothing, or hold a larger pattern together, so our chains stop short of them.
"""

from collections.abc import Iterable

from onnx import NodeProto

from ort_ops.graph.scope import Scope

# ORT does not recognize the mask of a BERT layer once Unsqueeze takes its axes as an input.
_LAST_ATTENTION_OPSET = 12
_MATRIX_PRODUCTS = {"MatMul", "FusedMatMul"}
_NORMALIZATIONS = {"LayerNormalization", "RMSNormalization", "SimplifiedLayerNormalization"}


def stock_fuses(node: NodeProto, scope: Scope) -> bool:
    op = node.op_type
    variables = [name for name in node.input if name and not scope.is_constant(name)]
    constants = [scope.shape(name) for name in node.input if scope.is_constant(name)]
    before = _private_writer(variables[0], scope) if len(variables) == 1 else None
    reader = scope.only_reader(node.output[0])
    after = None if reader is None else reader.op_type

    if _ends_integer_product(node, scope):
        return True
    if op in ("Relu", "Clip"):
        return before in ("Conv", "Gemm", "BatchNormalization")
    if op in ("Add", "Mul") and before == "Conv" and constants:
        return True
    if op == "Add" and before in _MATRIX_PRODUCTS and constants:
        return len(constants[0] or ()) == 1  # A bias, for Gemm.
    if op == "Add" and after in _NORMALIZATIONS:
        return True  # A residual, for SkipLayerNormalization.
    scales = op == "Mul" or (op == "Div" and scope.is_constant(node.input[1]))
    if scales and constants in ([()], [(1,)]) and _MATRIX_PRODUCTS & {before, after}:
        return True
    return op in ("Add", "Mul", "Div") and _ends_normalization(node, scope)


def becomes_attention(softmax: NodeProto, scope: Scope) -> bool:
    """Whether it lies in a BERT layer as early exporters wrote it, which ORT makes one node of."""
    context = scope.only_reader(softmax.output[0])
    if scope.opset > _LAST_ATTENTION_OPSET or context is None or context.op_type != "MatMul":
        return False
    values = ((1, "Transpose"), (0, "Reshape"), (0, "Add"), (0, "MatMul"))
    scores = ((0, "Add"), (0, "Div"), (0, "MatMul"))
    inverted = ((0, "Add"), (1, "Mul"), (0, "Sub"))
    masks = (
        ((1, "Cast"), (0, "Unsqueeze"), (0, "Unsqueeze")),
        ((1, "Unsqueeze"), (0, "Unsqueeze")),
    )
    return (
        _follows(context, values, scope)
        and _follows(softmax, scores, scope)
        and any(_follows(softmax, inverted + mask, scope) for mask in masks)
    )


def _follows(node: NodeProto, path: Iterable[tuple[int, str]], scope: Scope) -> bool:
    """`path` leads upstream: each entry is an input's position, and the op that must write it."""
    for position, op in path:
        writer = scope.writer(node.input[position]) if position < len(node.input) else None
        if writer is None or writer.op_type != op:
            return False
        node = writer
    return True


def _private_writer(name: str, scope: Scope) -> str | None:
    """The op that writes a value which has just one reader."""
    writer = scope.writer(name)
    return None if writer is None or scope.only_reader(name) is None else writer.op_type


def _ends_integer_product(node: NodeProto, scope: Scope) -> bool:
    """Whether it is the cast, scale or bias of a MatMul as dynamic quantization writes it."""
    steps = ["Add", "Mul", "Cast", "MatMulInteger"]
    if node.op_type not in steps[:-1]:
        return False
    if node.op_type == "Add" and not any(map(scope.is_constant, node.input)):
        return False
    first, *rest = steps[steps.index(node.op_type) + 1 :]
    return any(
        _follows(node, [(position, first), *((0, op) for op in rest)], scope) for position in (0, 1)
    )


def _ends_normalization(node: NodeProto, scope: Scope) -> bool:
    """Whether it is the division, scale or bias of a layer norm that is spelled out in steps."""
    for op in ("Add", "Mul", "Cast"):
        variables = [name for name in node.input if not scope.is_constant(name)]
        if node.op_type == op and len(variables) == 1:
            if (writer := scope.writer(variables[0])) is None:
                return False
            node = writer
    return node.op_type in ("Div", "Mul") and any(_is_deviation(name, scope) for name in node.input)


def _is_deviation(name: str, scope: Scope) -> bool:
    """Whether it is sqrt(mean + epsilon), or the reciprocal of that."""
    node = scope.writer(name)
    if node is not None and node.op_type in ("Reciprocal", "Div") and node.input:
        node = scope.writer(node.input[-1])
    return (
        node is not None
        and node.op_type == "Sqrt"
        and _follows(node, ((0, "Add"), (0, "ReduceMean")), scope)
    )
