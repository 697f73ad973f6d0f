"""The types and shapes of a model's values, worked out without its weights."""

from collections.abc import Iterator
from contextlib import suppress
from math import prod

from onnx import (
    GraphProto,
    ModelProto,
    TensorShapeProto,
    ValueInfoProto,
    checker,
    helper,
    shape_inference,
)

from ort_ops.graph.files import LARGE_TENSOR_BYTES, is_external
from ort_ops.graph.traversal import Container, graphs, input_names, nested, stock_op, subgraphs

# Below this IR version an initializer is a constant even when it is listed as an input.
OVERRIDABLE_SINCE_IR = 4

_INFERENCE_ERRORS = (shape_inference.InferenceError, checker.ValidationError, ValueError)


def infer_types(model: ModelProto) -> GraphProto:
    """A copy of the main graph, node for node, with all the `value_info` that ONNX can infer."""
    source = model.graph
    light = ModelProto(
        ir_version=max(model.ir_version, OVERRIDABLE_SINCE_IR),
        opset_import=model.opset_import,
        functions=model.functions,
    )
    graph = light.graph
    for field in ("node", "input", "output", "value_info"):
        getattr(graph, field).extend(getattr(source, field))
    inputs = set(input_names(source))
    for tensor in source.initializer:
        if tensor.name in inputs and model.ir_version >= OVERRIDABLE_SINCE_IR:
            continue
        if prod(tensor.dims) < LARGE_TENSOR_BYTES // 16 and not is_external(tensor):
            graph.initializer.append(tensor)
        elif tensor.name not in inputs:
            graph.input.append(
                helper.make_tensor_value_info(tensor.name, tensor.data_type, tensor.dims)
            )
    graph.input.extend(  # ORT makes them dense.
        helper.make_tensor_value_info(sparse.values.name, sparse.values.data_type, sparse.dims)
        for sparse in source.sparse_initializer
        if sparse.values.name not in inputs
    )
    # Some exporters write -1 for a dynamic size. ORT knows that, but ONNX would compute with it.
    for size in _declared_sizes(graph):
        if size.dim_value < 0:
            size.ClearField("dim_value")
    with suppress(*_INFERENCE_ERRORS):
        return shape_inference.infer_shapes(light, strict_mode=True).graph
    # Declared shapes go stale when someone edits a model's inputs, and ORT puts up with that.
    for inner in graphs(graph):
        for value in (*inner.value_info, *inner.output):
            if value.type.HasField("tensor_type"):
                value.type.tensor_type.ClearField("shape")
    with suppress(*_INFERENCE_ERRORS):
        return shape_inference.infer_shapes(light).graph
    # Whether the model is valid is for ORT to say. Declared types are enough to go on with.
    return graph


def has_shapeless_scan(typed: Container) -> bool:
    """Whether a Scan's body has an output of unknown rank. ORT runs it only if it can infer one."""
    return any(
        not value.type.tensor_type.HasField("shape")
        for container in nested(typed)
        for node in container.node
        if stock_op(node) == "Scan"
        for _, body in subgraphs(node)
        for value in body.output
    )


def declared_symbols(graph: GraphProto) -> set[str]:
    """The model's own names for dimensions, as opposed to those that inference makes up."""
    return {size.dim_param for size in _declared_sizes(graph)}


def _declared_sizes(graph: GraphProto) -> Iterator[TensorShapeProto.Dimension]:
    for inner in nested(graph):
        for value in described_values(inner):
            yield from value.type.tensor_type.shape.dim


def described_values(container: Container) -> list[ValueInfoProto]:
    if isinstance(container, GraphProto):
        return [*container.value_info, *container.input, *container.output]
    return []
