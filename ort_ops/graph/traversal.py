"""Walking and editing a model's graphs and functions."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, TypeVar

from onnx import AttributeProto, FunctionProto, GraphProto, ModelProto, NodeProto, defs

from ort_ops.ops.program import DOMAIN

Container = GraphProto | FunctionProto
_Message = TypeVar("_Message", ModelProto, NodeProto)

STANDARD_DOMAINS = ("", "ai.onnx")
BUILT_IN_DOMAINS = {*STANDARD_DOMAINS, "ai.onnx.ml", "com.microsoft", "com.microsoft.nchwc"}


def stock_op(node: NodeProto) -> str | None:
    """The op type of a standard node; None for any other."""
    return node.op_type if node.domain in STANDARD_DOMAINS else None


def label(node: NodeProto) -> str:
    return str(node.name) or f"{node.op_type}:{node.output[0] if node.output else ''}"


def subgraphs(node: NodeProto) -> list[tuple[str, GraphProto]]:
    if not _may_hold_graphs(node.domain, node.op_type):
        return []
    return [(entry.name, entry.g) for entry in node.attribute if entry.type == AttributeProto.GRAPH]


@lru_cache(maxsize=1024)
def _may_hold_graphs(domain: str, op_type: str) -> bool:
    """Reading every node's attributes would be most of the cost of a walk."""
    if domain not in STANDARD_DOMAINS or not isinstance(op_type, str) or not defs.has(op_type):
        return True
    attributes = defs.get_schema(op_type).attributes.values()
    return any(entry.type == defs.OpSchema.AttrType.GRAPH for entry in attributes)


def nested(container: Container) -> Iterator[Container]:
    """The container, then every subgraph in it at any depth."""
    yield container
    for node in container.node:
        for _, graph in subgraphs(node):
            yield from nested(graph)


def graphs(container: Container) -> list[GraphProto]:
    """Like `nested`, but without a function itself."""
    return [inner for inner in nested(container) if isinstance(inner, GraphProto)]


def roots(model: ModelProto) -> list[Container]:
    """The main graph and the model's own functions; ours only define what our nodes mean."""
    return [model.graph, *(function for function in model.functions if function.domain != DOMAIN)]


def all_nodes(model: ModelProto) -> Iterator[NodeProto]:
    for root in roots(model):
        for container in nested(root):
            yield from container.node


def input_names(container: Container) -> list[str]:
    if isinstance(container, FunctionProto):
        return list(container.input)
    return [value.name for value in container.input]


def output_names(container: Container) -> list[str]:
    if isinstance(container, FunctionProto):
        return list(container.output)
    return [value.name for value in container.output]


def names_read(container: Container) -> set[str]:
    """Every name that is read in the container, at any depth."""
    names: set[str] = set()
    for inner in nested(container):
        names.update(output_names(inner))
        for node in inner.node:
            names.update(node.input[:])
    return names


def third_party_domains(model: ModelProto) -> set[str]:
    """The domains of nodes that need a custom-op library, other than our built-in ops."""
    local = {(function.domain, function.name) for function in model.functions}
    used = {(node.domain, node.op_type) for node in all_nodes(model)}
    return {domain for domain, _ in used - local} - BUILT_IN_DOMAINS - {DOMAIN}


def copy_model(model: ModelProto) -> ModelProto:
    if not isinstance(model, ModelProto):
        raise TypeError(f"expected an onnx.ModelProto, not {type(model).__name__}")
    return copy_message(model)


def copy_message(message: _Message) -> _Message:
    result = type(message)()
    result.CopyFrom(message)
    return result


def keep_only(field: Any, kept: Sequence[Any]) -> None:
    """Makes a repeated field hold `kept`, which are its own messages, in that order.

    Sorting moves pointers, where rebuilding the field would copy every weight and subgraph.
    """
    places = {id(message): place for place, message in enumerate(kept)}
    field.sort(key=lambda message: places.get(id(message), len(places)))
    del field[len(places) :]


def append_copies(field: Any, messages: Iterable[Any]) -> list[Any]:
    """Returns the field's own copies."""
    start = len(field)
    field.extend(messages)
    return list(field[start:])
