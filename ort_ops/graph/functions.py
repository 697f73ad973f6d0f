"""The model-local function behind each of our nodes.

Its body is the stock nodes that were replaced, word for word. It is what runs without our library,
what shape inference reads, and what `restore` puts back.
"""

from collections.abc import Sequence

from onnx import FunctionProto, NodeProto, TensorProto, ValueInfoProto, helper

from ort_ops.graph.scope import Scope
from ort_ops.graph.traversal import stock_op
from ort_ops.ops.program import DOMAIN

DOMAIN_VERSION = 1
OVERLOADS_SINCE_IR = 10

# Keys in `metadata_props`.
ORIGINAL_IR_VERSION = "ort_ops.ir_version"
WAS_INITIALIZER = "ort_ops.was_initializer"
ADDED = "ort_ops.added"

FunctionKey = tuple[str, str]


def define(call: NodeProto, members: Sequence[NodeProto], scope: Scope) -> FunctionProto:
    function = FunctionProto(
        domain=DOMAIN,
        name=call.op_type,
        overload=call.overload,
        input=call.input,
        output=call.output,
        attribute=[entry.name for entry in call.attribute],
        opset_import=[helper.make_opsetid("", scope.opset)],
    )
    for name in inlined_constants(call, members):
        source = scope.definition(name)
        if isinstance(source, TensorProto):
            source = helper.make_node("Constant", [], [name], value=source)
            source.metadata_props.add(key=WAS_INITIALIZER, value="1")
        assert source is not None
        function.node.append(source)
    function.node.extend(members)
    # Inside a user's function, the call forwards that function's attributes under the op's names.
    for node in function.node:
        for attribute in node.attribute:
            if attribute.ref_attr_name:
                attribute.ref_attr_name = attribute.name
    return function


def inlined_constants(call: NodeProto, members: Sequence[NodeProto]) -> list[str]:
    """What the members read that the call holds in its attributes."""
    supplied = {"", *call.input, *(name for node in members for name in node.output)}
    read = dict.fromkeys(name for node in members for name in node.input)
    return [name for name in read if name not in supplied]


def members_of(function: FunctionProto) -> list[NodeProto]:
    return [node for node in function.node if stock_op(node) != "Constant"]


def our_functions(functions: Sequence[FunctionProto]) -> dict[FunctionKey, FunctionProto]:
    return {(entry.name, entry.overload): entry for entry in functions if entry.domain == DOMAIN}


def metadata(message: FunctionProto | NodeProto | ValueInfoProto, key: str) -> str | None:
    return next((entry.value for entry in message.metadata_props if entry.key == key), None)
