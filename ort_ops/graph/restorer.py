"""Undoes a rewrite, by putting each of our functions' bodies back in the place of its call."""

from collections import ChainMap
from collections.abc import Iterator
from itertools import zip_longest

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, helper

from ort_ops.graph import functions
from ort_ops.graph.files import InvalidModelError, refusing_broken_names
from ort_ops.graph.inference import OVERRIDABLE_SINCE_IR
from ort_ops.graph.traversal import (
    Container,
    append_copies,
    copy_message,
    copy_model,
    graphs,
    input_names,
    keep_only,
    label,
    roots,
    stock_op,
    subgraphs,
)
from ort_ops.ops.program import DOMAIN

_Bodies = dict[functions.FunctionKey, FunctionProto]


@refusing_broken_names()
def restore(model: ModelProto) -> ModelProto:
    """A copy of `model` with the stock nodes back. Their order in the graph may differ."""
    result = copy_model(model)
    bodies = functions.our_functions(model.functions)
    own = roots(result)
    for root in own:
        _restore(root, bodies, ChainMap())
        importer = root if isinstance(root, FunctionProto) else result
        imports = importer.opset_import
        keep_only(imports, [entry for entry in imports if entry.domain != DOMAIN])
    keep_only(result.functions, own[1:])

    for function in bodies.values():
        version = functions.metadata(function, functions.ORIGINAL_IR_VERSION) or ""
        if version in map(str, range(functions.OVERLOADS_SINCE_IR)):
            result.ir_version = int(version)
    if result.ir_version < OVERRIDABLE_SINCE_IR <= model.ir_version:
        _list_initializers(result.graph)
    return result


def _restore(container: Container, bodies: _Bodies, outer: ChainMap[str, None]) -> None:
    defined = outer.new_child(dict.fromkeys(input_names(container)))
    defined.update((name, None) for node in container.node for name in node.output)
    if isinstance(container, GraphProto):
        defined.update((tensor.name, None) for tensor in container.initializer)

    constants: list[NodeProto] = []
    nodes: list[NodeProto] = []
    for node in list(container.node):
        if node.domain != DOMAIN:
            nodes.append(node)
            continue
        for member in _expand(node, bodies):
            if stock_op(member) != "Constant":
                nodes += append_copies(container.node, [member])
            elif member.output[0] not in defined:
                defined[member.output[0]] = None
                was_initializer = functions.metadata(member, functions.WAS_INITIALIZER)
                if was_initializer and isinstance(container, GraphProto):
                    container.initializer.extend(entry.t for entry in member.attribute)
                else:
                    constants += append_copies(container.node, [member])
    # Constants go first: an earlier node's subgraph may read them too.
    keep_only(container.node, constants + nodes)
    described = container.value_info
    keep_only(
        described, [value for value in described if not functions.metadata(value, functions.ADDED)]
    )
    for node in nodes:
        for _, graph in subgraphs(node):
            _restore(graph, bodies, defined)


def _expand(call: NodeProto, bodies: _Bodies) -> Iterator[NodeProto]:
    function = bodies.get((call.op_type, call.overload))
    if (
        function is None
        or len(function.input) < len(call.input)
        or len(function.output) != len(call.output)
        or not all(node.output and stock_op(node) for node in function.node)
    ):
        raise InvalidModelError(f"cannot restore node {label(call)!r}: no function defines it")
    names = dict(zip_longest(function.input, call.input, fillvalue=""))
    names.update(zip(function.output, call.output, strict=True))
    for template in function.node:
        if call.overload:
            node = copy_message(template)
            node.input[:] = [names.get(name, name) for name in template.input]
            node.output[:] = [names.get(name, name) for name in template.output]
        else:  # The call of a shared definition is the stock node, in another domain.
            node = copy_message(call)
            node.domain = ""
            stock = {attribute.name for attribute in template.attribute}
            keep_only(node.attribute, [entry for entry in node.attribute if entry.name in stock])
        yield node


def _list_initializers(main: GraphProto) -> None:
    """Old IR versions require every initializer to be an input too."""
    for graph in graphs(main):
        listed = set(input_names(graph))
        graph.input.extend(
            helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            for tensor in graph.initializer
            if tensor.name not in listed
        )
