"""Which stock nodes become one of our plain nodes, and what that node looks like."""

from onnx import NodeProto, TensorProto, helper

from ort_ops.graph.scope import Scope
from ort_ops.graph.stock_fusions import becomes_attention
from ort_ops.graph.translation import SINGLE_AXIS_SOFTMAX_OPSET, constant_axes, has_plain_flags
from ort_ops.graph.traversal import copy_message, label, stock_op
from ort_ops.ops.dtypes import FROM_ONNX_CODE
from ort_ops.ops.program import DOMAIN, INPUT_TYPES, MAX_RANK, SOFTMAXES

# The ops that we replace, and their attributes.
REPLACED = {
    "Softmax": {"axis"},
    "LogSoftmax": {"axis"},
    "ArgMax": {"axis", "keepdims", "select_last_index"},
    "ReduceSum": {"axes", "keepdims", "noop_with_empty_axes"},
}


def reason_to_leave(node: NodeProto, scope: Scope) -> str | None:
    op = node.op_type
    if not _is_well_formed(node):
        return "it is malformed"
    if scope.opset < 1:
        return "the model names no opset for it"
    if scope.in_sequence_map:
        return "it lies in a SequenceMap, where ONNX Runtime cannot call a function"
    data, result = node.input[0], node.output[0]
    if scope.is_constant(result):
        return "it is constant, and ONNX Runtime folds it"
    if scope.is_static(result):
        return "it is arithmetic on shapes, which ONNX Runtime keeps on the host"
    if (known := scope.type(data)) is not None:
        code = known.tensor_type.elem_type
        if FROM_ONNX_CODE.get(code) not in INPUT_TYPES[op]:
            name = (
                TensorProto.DataType.Name(code) if code in TensorProto.DataType.values() else code
            )
            return f"{op} does not take the type {name}"
    if len(scope.shape(data) or ()) > MAX_RANK:
        return f"its rank is above the limit of {MAX_RANK}"
    if op == "Softmax" and _is_quantized(node, scope):
        return "it lies between DequantizeLinear and QuantizeLinear, which ONNX Runtime fuses"
    if op == "Softmax" and becomes_attention(node, scope):
        return "ONNX Runtime fuses its whole layer into one Attention node"
    if _flattens(node, scope) and any(entry.ref_attr_name for entry in node.attribute):
        return "its axis is a function's attribute, and the default below opset 13 is not ours"
    return None


def plain_node(node: NodeProto, scope: Scope) -> NodeProto:
    inputs = [name for name in node.input if name]
    extra: dict[str, object] = {}
    if _flattens(node, scope):
        extra = {"flatten": 1} if node.attribute else {"flatten": 1, "axis": 1}
    elif scope.in_function:
        pass  # Its definition is shared, so it keeps the stock node's form.
    elif len(inputs) > 1 and (axes := constant_axes(node, scope)) is not None:
        del inputs[1:]
        extra = {"axes": axes} if axes else {}
    ours = copy_message(node)
    ours.domain = DOMAIN
    ours.input[:] = inputs
    if not scope.in_function:  # Errors cite the name. In a function, `restore` could not undo it.
        ours.name = label(node)
    ours.attribute.extend(helper.make_attribute(key, value) for key, value in extra.items())
    return ours


def _is_well_formed(node: NodeProto) -> bool:
    most_inputs = 2 if node.op_type == "ReduceSum" else 1
    return (
        1 <= len(node.input) <= most_inputs
        and len(node.output) == 1
        and bool(node.input[0] and node.output[0])
        and {entry.name for entry in node.attribute} <= REPLACED[node.op_type]
        and has_plain_flags(node)
    )


def _flattens(node: NodeProto, scope: Scope) -> bool:
    return node.op_type in SOFTMAXES and scope.opset < SINGLE_AXIS_SOFTMAX_OPSET


def _is_quantized(node: NodeProto, scope: Scope) -> bool:
    before, after = scope.writer(node.input[0]), scope.only_reader(node.output[0])
    return (
        before is not None
        and after is not None
        and (stock_op(before), stock_op(after)) == ("DequantizeLinear", "QuantizeLinear")
    )
