"""Swaps our nodes into a model, and keeps it valid ONNX."""

from collections.abc import Sequence
from itertools import count
from typing import NamedTuple

from onnx import FunctionProto, GraphProto, ModelProto, NodeProto, TypeProto, ValueInfoProto

from ort_ops.graph import functions
from ort_ops.graph.broadcasting import are_compatible
from ort_ops.graph.inference import OVERRIDABLE_SINCE_IR, declared_symbols, described_values
from ort_ops.graph.scope import Scope, StaticShape, static_shape
from ort_ops.graph.traversal import (
    Container,
    append_copies,
    graphs,
    input_names,
    keep_only,
    names_read,
    stock_op,
)
from ort_ops.ops.program import DOMAIN


class Edit(NamedTuple):
    call: NodeProto
    members: Sequence[int]
    """The positions of the nodes that the call stands for."""
    place: float
    """Where among the scope's positions the call goes."""


class Editor:
    """Call `apply` for each scope of a root, then `finish_root`; after all roots, `finish`."""

    def __init__(self, model: ModelProto, sharpen: bool) -> None:
        self._model, self._sharpen = model, sharpen
        self._keys = set(functions.our_functions(model.functions))
        taken = {overload for _, overload in self._keys}
        self._overloads = (name for name in map(str, count()) if name not in taken)
        self._symbols = declared_symbols(model.graph)
        self._defined: list[FunctionProto] = []
        self._inlined: set[str] = set()
        self._root_changed = False

    def apply(self, scope: Scope, edits: list[Edit]) -> None:
        if not edits:
            return
        self._root_changed = True
        names = {node.name for node in scope.nodes}
        for call, positions, _ in edits:
            if scope.in_function:
                self._define_shared(call.op_type, scope.opset)
                continue
            members = [scope.nodes[position] for position in positions]
            # ORT refuses equal names, and an unnamed node's label may be another node's name.
            if call.name in names and all(node.name != call.name for node in members):
                call.ClearField("name")
            call.overload = next(self._overloads)
            self._defined.append(functions.define(call, members, scope))
            self._inlined.update(functions.inlined_constants(call, members))
        self._describe(scope, [name for edit in edits for name in edit.call.output])

        gone = {position for edit in edits for position in edit.members}
        placed: list[tuple[float, NodeProto]] = [
            (position, node) for position, node in enumerate(scope.nodes) if position not in gone
        ]
        calls = append_copies(scope.container.node, (edit.call for edit in edits))
        placed += zip((edit.place for edit in edits), calls, strict=True)
        placed.sort(key=lambda entry: entry[0])
        keep_only(scope.container.node, [node for _, node in placed])

    def finish_root(self, root: Container) -> None:
        if self._root_changed and isinstance(root, FunctionProto):
            _import_domain(root)
        self._root_changed = False

    def finish(self) -> None:
        model = self._model
        if not self._defined:
            return
        if model.ir_version < OVERRIDABLE_SINCE_IR:
            _unlist_initializers(model.graph)
        # ORT warns of each constant that nothing reads.
        if self._inlined and (unread := self._inlined - names_read(model.graph)):
            _drop_constants(model.graph, unread)
        if model.ir_version < functions.OVERLOADS_SINCE_IR:
            key, version = functions.ORIGINAL_IR_VERSION, str(model.ir_version)
            self._defined[0].metadata_props.add(key=key, value=version)
            model.ir_version = functions.OVERLOADS_SINCE_IR
        _import_domain(model)
        # Ours go first, so that each function is defined before those that call it.
        others = list(model.functions)
        keep_only(model.functions, append_copies(model.functions, self._defined) + others)

    def _define_shared(self, op_type: str, opset: int) -> None:
        if (op_type, "") not in self._keys:
            self._keys.add((op_type, ""))
            self._defined.append(functions.define_shared(op_type, opset))

    def _describe(self, scope: Scope, names: list[str]) -> None:
        """Declares our nodes' outputs: ORT cannot infer them, and its own fusions need shapes."""
        declared: dict[str, list[ValueInfoProto]] = {name: [] for name in names}
        for value in described_values(scope.container):
            declared.get(value.name, []).append(value)
        for name, values in declared.items():
            if (known := scope.type(name)) is None:
                continue
            if not values:
                values.append(scope.container.value_info.add(name=name))
                values[0].metadata_props.add(key=functions.ADDED, value="1")
            for value in values:
                if self._should_replace(value.type, scope.shape(name), scope.is_subgraph):
                    self._declare(value, known)

    def _should_replace(
        self, declared: TypeProto, inferred: StaticShape | None, in_subgraph: bool
    ) -> bool:
        if not declared.tensor_type.elem_type:
            return True
        if inferred is None:
            return False
        # Scan and Loop size their results by the shapes in their bodies.
        if self._sharpen or in_subgraph or (shape := static_shape(declared)) is None:
            return True
        # ORT checks a stock node's declared shape, but would fold a stale one of ours as it is.
        return not are_compatible(shape, inferred)

    def _declare(self, value: ValueInfoProto, known: TypeProto) -> None:
        value.type.CopyFrom(known)
        # ORT shares buffers between equal symbols, so it must see only the model's own.
        for size in value.type.tensor_type.shape.dim:
            if size.HasField("dim_param") and size.dim_param not in self._symbols:
                size.ClearField("dim_param")


def _import_domain(importer: ModelProto | FunctionProto) -> None:
    if all(entry.domain != DOMAIN for entry in importer.opset_import):
        importer.opset_import.add(domain=DOMAIN, version=functions.DOMAIN_VERSION)


def _unlist_initializers(main: GraphProto) -> None:
    """At a later IR version, those listed as inputs would stop being constants."""
    for graph in graphs(main):
        constants = {tensor.name for tensor in graph.initializer}
        keep_only(graph.input, [value for value in graph.input if value.name not in constants])


def _drop_constants(main: GraphProto, names: set[str]) -> None:
    for graph in graphs(main):
        kept = [
            node
            for node in graph.node
            if stock_op(node) != "Constant" or names.isdisjoint(node.output[:])
        ]
        keep_only(graph.node, kept)
        inputs, tensors = set(input_names(graph)), graph.initializer
        keep_only(tensors, [t for t in tensors if t.name not in names or t.name in inputs])
