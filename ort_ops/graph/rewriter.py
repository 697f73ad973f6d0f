"""Rewrites a model: visits every graph and function, and swaps our nodes in."""

from collections.abc import Iterable, Sequence
from itertools import count
from typing import NamedTuple

from onnx import (
    FunctionProto,
    GraphProto,
    ModelProto,
    NodeProto,
    OperatorSetIdProto,
    ValueInfoProto,
    defs,
)

from ort_ops.errors import OrtOpsError
from ort_ops.graph import functions
from ort_ops.graph.files import Source, open_model
from ort_ops.graph.fusion import FIRST_FUSED_OPSET, Fuser
from ort_ops.graph.inference import (
    OVERRIDABLE_SINCE_IR,
    declared_symbols,
    described_values,
    infer_types,
)
from ort_ops.graph.replacement import REPLACED, plain_node, reason_to_leave
from ort_ops.graph.report import NodeReport, Report
from ort_ops.graph.scope import Scope
from ort_ops.graph.traversal import (
    STANDARD_DOMAINS,
    Container,
    all_nodes,
    append_copies,
    keep_only,
    label,
    names_read,
    nested,
    roots,
    stock_op,
    subgraphs,
)
from ort_ops.ops.program import DOMAIN


class Settings(NamedTuple):
    fuse: bool = True
    exclude: frozenset[str] = frozenset()
    obstacle: str | None = None
    """A reason to leave every node stock."""

    @classmethod
    def of(cls, fuse: bool, exclude: Iterable[str]) -> "Settings":
        return cls(fuse, frozenset([exclude] if isinstance(exclude, str) else exclude))


def rewrite(model: ModelProto, *, fuse: bool = True, exclude: Iterable[str] = ()) -> ModelProto:
    """A copy of `model` that uses our ops, and still runs as before without our library.

    With `fuse`, neighbouring nodes join the ops' kernels. `exclude` holds the node names and op
    types to leave stock. External data may be unloaded; the copy refers to the same files.
    """
    result = copy_model(model)
    rewrite_in_place(result, Settings.of(fuse, exclude))
    return result


def inspect(source: Source, *, fuse: bool = True, exclude: Iterable[str] = ()) -> Report:
    """What `rewrite` would do to the model in a file or in bytes. Reads no weights."""
    with open_model(source) as file:
        return Report(rewrite_in_place(file.model, Settings.of(fuse, exclude)))


def copy_model(model: ModelProto) -> ModelProto:
    if not isinstance(model, ModelProto):
        raise TypeError(f"expected an onnx.ModelProto, not {type(model).__name__}")
    result = ModelProto()
    result.CopyFrom(model)
    return result


def rewrite_in_place(model: ModelProto, settings: Settings) -> tuple[NodeReport, ...]:
    _check_exclusions(model, settings.exclude)
    if not any(stock_op(node) in REPLACED or node.domain == DOMAIN for node in all_nodes(model)):
        return ()
    return _Rewriter(model, settings).run()


def _check_exclusions(model: ModelProto, exclude: frozenset[str]) -> None:
    unknown = {entry for entry in exclude if not (isinstance(entry, str) and defs.has(entry))}
    if unknown:
        bodies = (node for function in model.functions for node in function.node)
        for node in (*all_nodes(model), *bodies):
            unknown -= {label(node), node.op_type}
    if unknown:
        names = ", ".join(sorted(map(repr, unknown)))
        raise OrtOpsError(f"cannot exclude {names}: neither an op type nor a node of this model")


class _Edit(NamedTuple):
    call: NodeProto
    members: Sequence[int]
    place: float


class _Rewriter:
    def __init__(self, model: ModelProto, settings: Settings) -> None:
        self.model, self.settings = model, settings
        self.reports: list[NodeReport] = []
        self.existing = functions.our_functions(model.functions)
        taken = {overload for _, overload in self.existing}
        self.overloads = (name for name in map(str, count()) if name not in taken)
        self.symbols = declared_symbols(model.graph)
        self.defined: list[FunctionProto] = []
        self.inlined: set[str] = set()

    def run(self) -> tuple[NodeReport, ...]:
        model = self.model
        typed = infer_types(model)
        # In old models every initializer is listed as an input, and is a constant all the same.
        listed = _unlist_initializers(model) if model.ir_version < OVERRIDABLE_SINCE_IR else []
        for root in roots(model):
            defined_before = len(self.defined)
            if isinstance(root, GraphProto):
                self._visit(Scope(root, typed, _opset(model.opset_import)), typed, "")
            else:
                scope = Scope(root, root, _opset(root.opset_import))
                self._visit(scope, root, f"function {root.name}")
            if len(self.defined) > defined_before:
                _drop_unread_constants(root, self.inlined)
                if isinstance(root, FunctionProto):
                    _import_domain(root)
            self.inlined.clear()

        if not self.defined:
            for graph, inputs in listed:
                del graph.input[:]
                graph.input.extend(inputs)
            return tuple(self.reports)
        if model.ir_version < functions.OVERLOADS_SINCE_IR:
            key, version = functions.ORIGINAL_IR_VERSION, str(model.ir_version)
            self.defined[0].metadata_props.add(key=key, value=version)
            model.ir_version = functions.OVERLOADS_SINCE_IR
        _import_domain(model)
        # First, because a function must be defined before the functions that call it.
        others = list(model.functions)
        keep_only(model.functions, append_copies(model.functions, self.defined) + others)
        return tuple(self.reports)

    def _visit(self, scope: Scope, typed: Container, location: str) -> None:
        fuser = Fuser(scope, lambda position: self._may_fuse(scope.nodes[position], scope))
        # ORT needs the types of a fused node's outputs, which a function's body cannot fix.
        fuses = (
            self.settings.fuse
            and not location.startswith("function ")
            and scope.opset >= FIRST_FUSED_OPSET
            and scope.is_sorted
        )
        edits = []
        for position, (node, twin) in enumerate(zip(scope.nodes, typed.node, strict=True)):
            for (name, graph), (_, inner) in zip(subgraphs(node), subgraphs(twin), strict=True):
                place = f"{location} > " * bool(location) + f"{label(node)}.{name}"
                self._visit(Scope(graph, inner, scope.opset, scope), inner, place)
            if node.domain == DOMAIN:
                self.reports.append(self._report_existing(node, location))
            if stock_op(node) not in REPLACED or fuser.is_taken(position):
                continue
            if reason := self._reason_to_leave(node, scope):
                self.reports.append(
                    NodeReport(label(node), node.op_type, "left", reason, (), location)
                )
                continue
            if fuses and (fusion := fuser.fuse(position)):
                chain = fusion.chain
                edit = _Edit(chain.fused_node(position), list(chain.members), fusion.place)
                reason = "one kernel runs them all"
            else:
                edit = _Edit(plain_node(node, scope), [position], position)
                reason = "no neighbour is worth fusing" if fuses else "fusion is off here"
            edits.append(edit)
            members = [scope.nodes[member] for member in edit.members]
            self.reports.append(_report(edit.call, members, reason, location))
        if edits:
            self._apply(scope, edits)

    def _reason_to_leave(self, node: NodeProto, scope: Scope) -> str | None:
        if self._is_excluded(node):
            return "it is excluded"
        return self.settings.obstacle or reason_to_leave(node, scope)

    def _is_excluded(self, node: NodeProto) -> bool:
        return not self.settings.exclude.isdisjoint((label(node), node.op_type))

    def _may_fuse(self, node: NodeProto, scope: Scope) -> bool:
        if node.op_type in REPLACED:
            return self._reason_to_leave(node, scope) is None
        return not self._is_excluded(node)

    def _report_existing(self, node: NodeProto, location: str) -> NodeReport:
        if self.settings.obstacle:
            return NodeReport(
                label(node), node.op_type, "left", self.settings.obstacle, (), location
            )
        function = self.existing.get((node.op_type, node.overload))
        members = [] if function is None else functions.members_of(function)
        return _report(node, members, "the model was already rewritten", location)

    def _apply(self, scope: Scope, edits: list[_Edit]) -> None:
        for call, positions, _ in edits:
            members = [scope.nodes[position] for position in positions]
            call.overload = next(self.overloads)
            self.defined.append(functions.define(call, members, scope))
            self.inlined.update(functions.inlined_constants(call, members))
        self._describe(scope, [name for edit in edits for name in edit.call.output])

        gone = {position for edit in edits for position in edit.members}
        placed: list[tuple[float, NodeProto]] = [
            (position, node) for position, node in enumerate(scope.nodes) if position not in gone
        ]
        calls = append_copies(scope.container.node, (edit.call for edit in edits))
        placed += zip((edit.place for edit in edits), calls, strict=True)
        placed.sort(key=lambda entry: entry[0])
        keep_only(scope.container.node, [node for _, node in placed])

    def _describe(self, scope: Scope, names: list[str]) -> None:
        """Declares our nodes' outputs: ORT cannot infer them, and its own fusions need shapes."""
        declared = {value.name: value for value in described_values(scope.container)}
        for name in names:
            known = scope.type(name)
            if known is None or (name in declared and declared[name].type.tensor_type.elem_type):
                continue
            value: ValueInfoProto | None = declared.get(name)
            if value is None:
                value = scope.container.value_info.add(name=name)
                value.metadata_props.add(key=functions.ADDED, value="1")
            value.type.CopyFrom(known)
            for size in value.type.tensor_type.shape.dim:
                if size.HasField("dim_param") and size.dim_param not in self.symbols:
                    size.ClearField("dim_param")


def _report(call: NodeProto, members: list[NodeProto], reason: str, location: str) -> NodeReport:
    if call.op_type in REPLACED:
        return NodeReport(label(call), call.op_type, "replaced", reason, (), location)
    ops = "+".join(node.op_type for node in members) or call.op_type
    return NodeReport(label(call), ops, "fused", reason, tuple(map(label, members)), location)


def _opset(imports: Iterable[OperatorSetIdProto]) -> int:
    return next((entry.version for entry in imports if entry.domain in STANDARD_DOMAINS), 0)


def _import_domain(importer: ModelProto | FunctionProto) -> None:
    if all(entry.domain != DOMAIN for entry in importer.opset_import):
        importer.opset_import.add(domain=DOMAIN, version=functions.DOMAIN_VERSION)


def _unlist_initializers(model: ModelProto) -> list[tuple[GraphProto, list[ValueInfoProto]]]:
    """Keeps them constant at a later IR version. Returns each graph's inputs as they were."""
    before = []
    for graph in nested(model.graph):
        assert isinstance(graph, GraphProto)
        before.append((graph, list(GraphProto(input=graph.input).input)))
        constants = {tensor.name for tensor in graph.initializer}
        keep_only(graph.input, [value for value in graph.input if value.name not in constants])
    return before


def _drop_unread_constants(root: Container, candidates: set[str]) -> None:
    """ORT warns of each constant that nothing reads."""
    unread = candidates - names_read(root) if candidates else None
    if not unread:
        return
    for container in list(nested(root)):
        kept = [
            node
            for node in container.node
            if not (stock_op(node) == "Constant" and unread.intersection(node.output))
        ]
        keep_only(container.node, kept)
        if isinstance(container, GraphProto):
            inputs = {value.name for value in container.input}
            tensors = container.initializer
            keep_only(tensors, [t for t in tensors if t.name not in unread or t.name in inputs])
