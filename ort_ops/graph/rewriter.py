"""Rewrites a model: visits every graph and function, and decides on each node."""

from collections.abc import Iterable
from typing import NamedTuple

from onnx import FunctionProto, ModelProto, NodeProto, defs

from ort_ops.errors import OrtOpsError
from ort_ops.graph import functions
from ort_ops.graph.editor import Edit, Editor
from ort_ops.graph.files import Source, open_model, refusing_broken_names
from ort_ops.graph.fusion import FIRST_FUSED_OPSET, Fuser
from ort_ops.graph.inference import OVERRIDABLE_SINCE_IR, has_shapeless_scan, infer_types
from ort_ops.graph.replacement import REPLACED, plain_node, reason_to_leave
from ort_ops.graph.report import NodeReport, Report
from ort_ops.graph.scope import Scope
from ort_ops.graph.traversal import (
    STANDARD_DOMAINS,
    Container,
    all_nodes,
    copy_model,
    label,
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
    sharpen: bool = False
    """Whether to add inferred sizes to the declared shapes of our outputs, as ORT would."""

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


@refusing_broken_names()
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


class _Rewriter:
    def __init__(self, model: ModelProto, settings: Settings) -> None:
        self.model, self.settings = model, settings
        self.reports: list[NodeReport] = []
        self.existing = functions.our_functions(model.functions)
        self.editor = Editor(model, settings.sharpen)
        # The ops' shared definitions are counted ahead.
        self.spare_functions = functions.MAX_FUNCTIONS - len(model.functions) - len(REPLACED)
        self.typed_roots = roots(model)
        # Inference is quadratic in the functions, of which a rewritten model has many.
        if any(stock_op(node) in REPLACED for node in all_nodes(model)):
            self.typed_roots[0] = infer_types(model)
        self.scan_needs_ranks = any(map(has_shapeless_scan, self.typed_roots))

    def run(self) -> tuple[NodeReport, ...]:
        model = self.model
        overridable = model.ir_version >= OVERRIDABLE_SINCE_IR
        # ORT inlines a function's nodes at the model's opset, whichever the function imports.
        opset = _opset(model)
        for root, typed in zip(roots(model), self.typed_roots, strict=True):
            location = f"function {root.name}" if isinstance(root, FunctionProto) else ""
            self._visit(Scope(root, typed, opset, overridable), typed, location)
            self.editor.finish_root(root)
        self.editor.finish()
        return tuple(self.reports)

    def _visit(self, scope: Scope, typed: Container, location: str) -> None:
        fuser = Fuser(scope, lambda position: self._may_fuse(scope.nodes[position], scope))
        unfused = self._reason_not_to_fuse(scope)
        edits = []
        for position, node in enumerate(scope.nodes):
            for number, (name, graph) in enumerate(subgraphs(node)):
                _, inner = subgraphs(typed.node[position])[number]
                path = " > ".join(filter(None, (location, f"{label(node)}.{name}")))
                self._visit(scope.child(graph, inner, node), inner, path)
            if node.domain == DOMAIN:
                self.reports.append(self._report_existing(node, location))
            if stock_op(node) not in REPLACED or fuser.is_taken(position):
                continue
            if reason := self._reason_to_leave(node, scope):
                self.reports.append(_report_left(node, reason, location))
                continue
            if not unfused and (fusion := fuser.fuse(position)):
                chain = fusion.chain
                edit = Edit(chain.fused_node(position), list(chain.members), fusion.place)
                reason = "one kernel runs them all"
            else:
                edit = Edit(plain_node(node, scope), [position], position)
                reason = unfused or "it has no neighbour that is worth fusing"
            edits.append(edit)
            self.spare_functions -= not scope.in_function
            members = [scope.nodes[member] for member in edit.members]
            self.reports.append(_report(edit.call, members, reason, location))
        self.editor.apply(scope, edits)

    def _reason_not_to_fuse(self, scope: Scope) -> str | None:
        if not self.settings.fuse:
            return "fusion is turned off"
        if scope.in_function:
            return "fusion needs types, which a function leaves open"
        if scope.opset < FIRST_FUSED_OPSET:
            return f"fusion needs opset {FIRST_FUSED_OPSET} or later"
        return None if scope.is_sorted else "fusion needs the nodes in topological order"

    def _reason_to_leave(self, node: NodeProto, scope: Scope) -> str | None:
        if self._is_excluded(node):
            return "it is excluded"
        if reason := self.settings.obstacle or reason_to_leave(node, scope):
            return reason
        if self.scan_needs_ranks and scope.shape(node.output[0]) is None:
            return "a Scan may need its shape, which only ONNX Runtime can infer"
        if self.spare_functions <= 0 and not scope.in_function:
            return f"ONNX allows a model only {functions.MAX_FUNCTIONS:,} functions"
        return None

    def _is_excluded(self, node: NodeProto) -> bool:
        return not self.settings.exclude.isdisjoint((label(node), node.op_type))

    def _may_fuse(self, node: NodeProto, scope: Scope) -> bool:
        if node.op_type in REPLACED:
            return self._reason_to_leave(node, scope) is None
        return not self._is_excluded(node)

    def _report_existing(self, node: NodeProto, location: str) -> NodeReport:
        if self.settings.obstacle:
            return _report_left(node, self.settings.obstacle, location)
        function = self.existing.get((node.op_type, node.overload))
        members = [] if function is None else functions.members_of(function)
        return _report(node, members, "the model was already rewritten", location)


def _report_left(node: NodeProto, reason: str, location: str) -> NodeReport:
    return NodeReport(label(node), node.op_type, "left", reason, (), location)


def _report(call: NodeProto, members: list[NodeProto], reason: str, location: str) -> NodeReport:
    if call.op_type in REPLACED:
        return NodeReport(label(call), call.op_type, "replaced", reason, (), location)
    ops = "+".join(str(node.op_type) for node in members) or call.op_type
    return NodeReport(label(call), ops, "fused", reason, tuple(map(label, members)), location)


def _opset(model: ModelProto) -> int:
    """0 if it names none. Of several, ORT takes the last."""
    imports = reversed(model.opset_import)
    return next((entry.version for entry in imports if entry.domain in STANDARD_DOMAINS), 0)
