"""An index over one graph or function: who writes and reads each value, and what is known of it."""

from collections import defaultdict
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from onnx import FunctionProto, GraphProto, NodeProto, TensorProto, TypeProto, helper, numpy_helper

from ort_ops.graph.files import is_external
from ort_ops.graph.inference import described_values
from ort_ops.graph.traversal import (
    Container,
    input_names,
    names_read,
    output_names,
    stock_op,
    subgraphs,
)
from ort_ops.ops.dtypes import FROM_ONNX_CODE
from ort_ops.ops.program import MAX_RANK

# None stands for a size that is only known at run time.
StaticShape = tuple[int | None, ...]

_READS_ONLY_SHAPE = {"Shape", "Size"}
# These turn a shape into a tensor of any size, which ORT then keeps on the device.
_GROWS_FROM_SHAPE = {"ConstantOfShape", "Expand", "Range", "Tile", "OneHot", "Pad", "Resize"}
# ORT does not fold these, even when their inputs are constant.
_NEVER_FOLDED = {
    *("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike"),
    *("Bernoulli", "Dropout", "Multinomial", "DequantizeLinear", "If", "Loop", "Scan"),
}
_LITERAL_TYPES = {
    "value_int": np.int64,
    "value_ints": np.int64,
    "value_float": np.float32,
    "value_floats": np.float32,
}


class Scope:
    """Nodes are known by their position. It describes the container as it was before any edit."""

    def __init__(
        self,
        container: Container,
        typed: Container,
        opset: int,
        overridable: bool,
        parent: "Scope | None" = None,
        in_sequence_map: bool = False,
    ) -> None:
        """`typed` is the container's twin after shape inference.

        `overridable` says whether a feed can replace an initializer that is listed as an input.
        """
        self.container, self.opset = container, opset
        self._overridable, self._parent = overridable, parent
        self.is_subgraph, self.in_sequence_map = parent is not None, in_sequence_map
        self.in_function: bool = (
            parent.in_function if parent else isinstance(container, FunctionProto)
        )
        self.nodes: list[NodeProto] = list(container.node)
        self.outputs = set(output_names(container))
        self.producer: dict[str, int] = {}
        self.readers: defaultdict[str, list[int]] = defaultdict(list)
        for position, node in enumerate(self.nodes):
            # Slices, because a protobuf field is slow to iterate.
            read = set(node.input[:])
            for _, graph in subgraphs(node):
                read |= names_read(graph)
            for name in read - {""}:
                self.readers[name].append(position)
            for name in filter(None, node.output[:]):
                self.producer[name] = position

        tensors = container.initializer if isinstance(container, GraphProto) else ()
        self._initializers = {tensor.name: tensor for tensor in tensors}
        self._inputs = set(input_names(container))
        if not overridable:
            self._inputs -= self._initializers.keys()
        self._shapes: dict[str, StaticShape | None] = {}
        self._types = {
            value.name: value.type
            for value in described_values(typed)
            if value.type.tensor_type.elem_type
        }

    def child(self, graph: GraphProto, typed: GraphProto, holder: NodeProto) -> "Scope":
        mapped = self.in_sequence_map or stock_op(holder) == "SequenceMap"
        return Scope(graph, typed, self.opset, self._overridable, self, mapped)

    @cached_property
    def is_sorted(self) -> bool:
        return all(
            readers[0] > self.producer.get(name, -1)
            for name, readers in self.readers.items()
            if readers
        )

    def writer(self, name: str) -> NodeProto | None:
        return self.nodes[self.producer[name]] if name in self.producer else None

    def only_reader(self, name: str) -> NodeProto | None:
        readers = self.readers[name]
        return self.nodes[readers[0]] if len(readers) == 1 and name not in self.outputs else None

    def type(self, name: str) -> TypeProto | None:
        owner = self._owner(name)
        if name in owner._initializers and name not in owner._inputs:
            tensor = owner._initializers[name]
            return helper.make_tensor_type_proto(tensor.data_type, tensor.dims)
        return owner._types.get(name)

    def dtype(self, name: str) -> str | None:
        """None if it is unknown, or not a type that kernels read."""
        known = self.type(name)
        return None if known is None else FROM_ONNX_CODE.get(known.tensor_type.elem_type)

    def shape(self, name: str) -> StaticShape | None:
        if name not in self._shapes:
            self._shapes[name] = static_shape(self.type(name))
        return self._shapes[name]

    def definition(self, name: str) -> TensorProto | NodeProto | None:
        """The Constant node, or the initializer that no feed can override, behind a name."""
        owner = self._owner(name)
        if (node := owner.writer(name)) is not None:
            return node if stock_op(node) == "Constant" else None
        return None if name in owner._inputs else owner._initializers.get(name)

    def literal(self, name: str) -> np.ndarray[Any, Any] | None:
        """The value of a constant that is small enough to be a scalar or a list of axes."""
        source = self.definition(name)
        if isinstance(source, NodeProto):
            if len(source.attribute) != 1 or source.attribute[0].ref_attr_name:
                return None
            attribute = source.attribute[0]
            if attribute.name in _LITERAL_TYPES:
                value = helper.get_attribute_value(attribute)
                return np.array(value, _LITERAL_TYPES[attribute.name])
            source = attribute.t
        if source is None or source.data_type not in FROM_ONNX_CODE or is_external(source):
            return None
        if prod(source.dims) > MAX_RANK or len(source.dims) > MAX_RANK:
            return None
        try:
            return numpy_helper.to_array(source)
        except ValueError:  # Its data does not match its shape: ORT will refuse it.
            return None

    def is_constant(self, name: str) -> bool:
        """Whether ORT folds the value while it loads the model."""
        return self._owner(name)._static.get(name) == "constant"

    def is_static(self, name: str) -> bool:
        """Whether it is constant, or arithmetic on shapes, which ORT keeps on the host."""
        return name in self._owner(name)._static

    @cached_property
    def _static(self) -> dict[str, str]:
        kinds = dict.fromkeys(self._initializers.keys() - self._inputs, "constant")

        def kind_of(name: str) -> str | None:
            owner = self._owner(name) if self._parent else self
            return (kinds if owner is self else owner._static).get(name)

        for node in self.nodes:
            op = stock_op(node)
            operands = {kind_of(name) for name in node.input[:] if name}
            if op in _READS_ONLY_SHAPE:
                kind = "constant" if operands == {"constant"} else "shape"
            elif op is None or op in _NEVER_FOLDED or None in operands:
                continue
            elif "shape" not in operands:
                kind = "constant"
            elif op in _GROWS_FROM_SHAPE:
                continue
            else:
                kind = "shape"
            kinds.update(dict.fromkeys(node.output[:], kind))
        return kinds

    def _owner(self, name: str) -> "Scope":
        local = name in self.producer or name in self._inputs or name in self._initializers
        return self if local or self._parent is None else self._parent._owner(name)


def static_shape(known: TypeProto | None) -> StaticShape | None:
    if known is None or not known.tensor_type.HasField("shape"):
        return None
    sizes = known.tensor_type.shape.dim
    return tuple(
        size.dim_value if size.HasField("dim_value") and size.dim_value >= 0 else None
        for size in sizes
    )
