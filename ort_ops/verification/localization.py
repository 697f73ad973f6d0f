"""Finding the first node at which our run and stock's part, and which of them is right."""

from typing import Any, NamedTuple

from onnx import ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

from ort_ops.graph.functions import members_of, our_functions
from ort_ops.graph.traversal import label, names_read, subgraphs
from ort_ops.ops.program import DOMAIN
from ort_ops.verification import float64
from ort_ops.verification.arrays import Feeds, is_float
from ort_ops.verification.subject import Subject, run_side
from ort_ops.verification.tolerances import Tolerances, as_array


class Culprit(NamedTuple):
    node: str
    op_type: str
    output: str
    problem: str
    nearer: str | None
    """Either "ours", "stock" or "neither"; None if the node cannot be evaluated in float64."""
    verdict: str

    def __str__(self) -> str:
        return (
            f"The first node that differs is {self.node!r} ({self.op_type}), in its output "
            f"{self.output!r}: {self.problem}. {self.verdict}"
        )


def find_culprit(
    subject: Subject, rewritten: ModelProto, feeds: Feeds, tolerances: Tolerances
) -> Culprit | None:
    """Runs both sides again with intermediate values as outputs.

    They are taken from the rewritten model, so that its fused nodes stay as they are.
    """
    nodes = _affected_nodes(rewritten)
    computed = {name for node in rewritten.graph.node for name in node.output if name}
    names = computed & {name for node in nodes for name in (*_reads(node), *node.output)}
    ours = run_side(subject.with_model(rewritten).exposing(names).our_session(), feeds)
    stock = run_side(subject.exposing(names).stock_session(), feeds)
    for node in nodes:
        for name in filter(None, node.output):
            if problem := tolerances.compare(ours[name], stock[name]).problem:
                sides = ({**feeds, **ours}, {**feeds, **stock})
                verdict = _judge(node, name, subject.with_model(rewritten), sides, tolerances)
                return Culprit(label(node), _describe(node, rewritten), name, problem, *verdict)
    return None


def _describe(node: NodeProto, model: ModelProto) -> str:
    body = our_functions(model.functions).get((node.op_type, node.overload))
    if node.domain != DOMAIN or body is None:
        return node.op_type
    return "our " + "+".join(member.op_type for member in members_of(body))


def _reads(node: NodeProto) -> set[str]:
    """Its inputs, and all that its subgraphs read."""
    return set(node.input).union(*(names_read(graph) for _, graph in subgraphs(node))) - {""}


def _affected_nodes(model: ModelProto) -> list[NodeProto]:
    """Ours, those that may hold ours, and all that follow from them."""
    functions = {(function.domain, function.name) for function in model.functions}
    nodes: list[NodeProto] = []
    affected: set[str] = set()
    for node in model.graph.node:
        holds_ours = (node.domain, node.op_type) in functions or any(subgraphs(node))
        if holds_ours or not affected.isdisjoint(_reads(node)):
            nodes.append(node)
            affected.update(node.output)
    return nodes


def _judge(
    node: NodeProto,
    output: str,
    subject: Subject,
    sides: tuple[dict[str, Any], ...],
    tolerances: Tolerances,
) -> tuple[str | None, str]:
    """Each side is held against float64 on its own inputs, which may differ by rounding."""
    try:
        ours, stock = (
            tolerances.compare(values[output], _evaluate(node, subject, values)[output])
            for values in sides
        )
    except Exception as error:  # ONNX's evaluator lacks many ops, and fails in many ways.
        return None, f"It cannot be evaluated in float64: {str(error).partition('. ')[0]}"
    if is_float(as_array(sides[0][output])):
        our_error, stock_error = ours.largest, stock.largest
        errors = f"ours is off by {our_error:.3g} and stock by {stock_error:.3g}"
    else:  # How far apart two indices are means nothing.
        our_error, stock_error = ours.wrong, stock.wrong
        errors = f"ours differs from it in {our_error:,} elements and stock in {stock_error:,}"
    if not ours.problem and not stock.problem:
        return "neither", (
            f"Both sides agree with float64 on their own inputs ({errors}): the node amplifies "
            "earlier rounding."
        )
    if our_error == stock_error:
        return "neither", f"Neither side is nearer to float64: {errors}."
    nearer = "ours" if our_error < stock_error else "stock"
    return nearer, f"{nearer.capitalize()} is nearer to float64: {errors}."


def _evaluate(node: NodeProto, subject: Subject, values: dict[str, Any]) -> dict[str, Any]:
    model, reads = subject.model, _reads(node)
    feeds = {
        tensor.name: numpy_helper.to_array(tensor, str(subject.folder))
        for tensor in model.graph.initializer
        if tensor.name in reads
    }
    feeds |= {name: values[name] for name in reads & values.keys()}
    inputs, outputs = (
        [ValueInfoProto(name=n) for n in names if n] for names in (feeds, node.output)
    )
    alone = helper.make_model(
        helper.make_graph([node], "alone", inputs, outputs),
        opset_imports=model.opset_import,
        functions=model.functions,
        ir_version=model.ir_version,
    )
    return float64.evaluate(alone, feeds)
