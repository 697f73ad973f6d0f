"""The model-local function behind each of our nodes.

Its body is the stock nodes that were replaced, word for word. It is what runs without our library,
what shape inference reads, and what `restore` puts back.
"""

from collections.abc import Sequence

from onnx import AttributeProto, FunctionProto, NodeProto, TensorProto, ValueInfoProto, defs, helper

from ort_ops.graph.scope import Scope
from ort_ops.graph.traversal import stock_op
from ort_ops.ops.program import DOMAIN

DOMAIN_VERSION = 1
OVERLOADS_SINCE_IR = 10
# `onnx.checker` refuses a model with more.
MAX_FUNCTIONS = 10_000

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
    for node in function.node:
        if node.domain:  # In a function, ORT does not know the alias "ai.onnx".
            node.domain = ""
    return function


def define_shared(op_type: str, opset: int) -> FunctionProto:
    """One definition for all our nodes of a type that lie inside the model's own functions.

    ORT drops a node's overload when it inlines the function around it, so these can have none.
    """
    schema = defs.get_schema(op_type, opset)
    node = helper.make_node(op_type, [entry.name for entry in schema.inputs], ["result"])
    for name in sorted(schema.attributes):
        kind = AttributeProto.INTS if name == "axes" else AttributeProto.INT
        node.attribute.add(name=name, ref_attr_name=name, type=kind)
    return FunctionProto(
        domain=DOMAIN,
        name=op_type,
        input=node.input,
        output=node.output,
        attribute=sorted([*schema.attributes, "flatten"]),
        opset_import=[helper.make_opsetid("", opset)],
        node=[node],
    )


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
