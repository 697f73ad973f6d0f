"""The CUDA source of a variant: its constants and hooks, set between the files of kernels/."""

from collections.abc import Iterable
from functools import cache
from importlib.resources import files

from ort_ops.cuda.schedule import Variant
from ort_ops.cuda.traits import loaded_by, state_bytes
from ort_ops.ops.elementwise import ELEMENTWISE
from ort_ops.ops.problem import Body, Node

KERNEL_NAME = "solve"
# The kind of operand whose alignment decides what is peeled.
_LEADS = {"ROWS": ("PACKED", "GLOBAL"), "SLABS": ("PACKED", "FLAT")}


@cache
def header(name: str) -> str:
    text = files("ort_ops.cuda").joinpath("kernels", f"{name}.cuh").read_text()
    return f'#line 1 "{name}.cuh"\n{text}'


def kernel_source(variant: Variant) -> str:
    """All but the primitives, which go in front."""
    return "\n".join(
        [
            header("numbers"),
            *_constants(variant),
            *map(header, ["warps", "monoids", "operands"]),
            '#line 1 "hooks"',
            *_operands(variant),
            *_hooks(variant.body),
            *map(header, ["teams", "parts", "slots", "chunks", "passes", "entry"]),
        ]
    )


def _constants(variant: Variant) -> list[str]:
    body = variant.body
    softmax = None if body.softmax is None else body.nodes[body.softmax]
    numbers = {
        "VECTOR": variant.vector,
        "ITEMS": variant.items,
        "LANES": variant.lanes,
        "MAX_THREADS": variant.max_threads,
        "KEPT_RANK": variant.kept_rank,
        "REDUCED_RANK": variant.reduced_rank,
        "OPERAND_COUNT": len(variant.operands),
        "STATE_BYTES": state_bytes(body, variant.wide_index),
    }
    flags = {
        "PEEL": variant.peel,
        "HELD": variant.held,
        "HAS_SOFTMAX": softmax is not None,
        "LOGARITHMIC": softmax is not None and softmax.op == "LogSoftmax",
    }
    return [
        f"constexpr enum {{ ROWS, COLUMNS, TILES, SLABS }} MAPPING = {variant.mapping};",
        f"constexpr enum {{ BLOCK, CLUSTER, GRID }} SPREAD = {variant.spread};",
        *(f"constexpr int {name} = {value};" for name, value in numbers.items()),
        *(f"constexpr bool {name} = {str(value).lower()};" for name, value in flags.items()),
        f"using Index = {'uint64' if variant.wide_index else 'uint32'};",
        f"using Score = {softmax.dtype if softmax else 'float32'};",
    ]


def _operands(variant: Variant) -> list[str]:
    types, count = variant.body.operand_types, len(variant.operands)
    writes = [operand for operand, _ in variant.body.stores]
    lead = variant.operands.index(_LEADS[variant.mapping]) if variant.peel else 0
    return [
        *(
            f"using Op{n} = Operand<{n}, {types[n]}, {access}, {source}>;"
            for n, (access, source) in enumerate(variant.operands)
        ),
        f"using Lead = Op{lead};",
        _list("Operands", range(count)),
        _list("Reads", range(count - len(writes))),
        _list("Writes", writes),
    ]


def _list(name: str, operands: Iterable[int]) -> str:
    return f"using {name} = List<{', '.join(f'Op{n}' for n in sorted(set(operands)))}>;"


class _Hook:
    """One generated function: it evaluates `roots` at element `e`, from loads and `given` nodes."""

    def __init__(self, body: Body, roots: Iterable[int], given: dict[int, str]) -> None:
        self.body, self.given = body, given
        self.needed = body.needed(roots, given)
        self.reads = loaded_by(body, self.needed)

    def define(self, result: str, name: str, parameters: str, ending: Iterable[str]) -> str:
        nodes = self.body.nodes
        values = self.given | {n: _expression(nodes[n]) for n in self.needed}
        lines = [f"{nodes[n].dtype} n{n} = {value};" for n, value in values.items()]
        signature = f"{result} {name}(Values& values, int e{parameters})"
        statements = "\n  ".join([*lines, *ending])
        return f"template <class Values>\nDEVICE {signature} {{\n  {statements}\n}}"


def _expression(node: Node) -> str:
    if node.op == "Load":
        return f"get<Op{node.value}>(values, e)"
    if node.op == "Constant":
        return f"from_bits<{node.dtype}>({node.value:#x}ull)"
    formula = ELEMENTWISE[node.op].formula.format(
        *(f"widen(n{n})" for n in node.inputs),
        zero=f"Wide<{node.dtype}>(0)",
        one=f"Wide<{node.dtype}>(1)",
    )
    return f"round_to<{node.dtype}>({formula})"


def _hooks(body: Body) -> list[str]:
    nodes = body.nodes
    known: dict[int, str] = {}
    score, returned = _Hook(body, [], {}), "{}"
    if body.softmax is not None:
        (source,) = nodes[body.softmax].inputs
        known = {source: "element.score", body.softmax: "element.normalized"}
        score, returned = _Hook(body, [source], {}), f"n{source}"
    ending = _pick_hooks if body.gather is not None else _result_hooks
    return [
        "struct Element { Score score, normalized; };",
        _list("ScoreReads", score.reads),
        score.define("Score", "score", "", [f"return {returned};"]),
        *(_element_hooks if body.stores_elements else ending)(body, known),
    ]


def _finish(body: Body, given: dict[int, str], parameter: str) -> tuple[str, list[int]]:
    """The hook that computes the outputs, and what it reads."""
    hook = _Hook(body, [node for _, node in body.stores], given)
    stores = [f"set<Op{operand}>(values, e, n{node});" for operand, node in body.stores]
    return hook.define("void", "finish", f", {parameter}", stores), hook.reads


def _element_hooks(body: Body, known: dict[int, str]) -> list[str]:
    finish, reads = _finish(body, known, "Element element")
    return ["#define WRITES_ELEMENTS", _list("ElementReads", reads), finish]


def _pick_hooks(body: Body, known: dict[int, str]) -> list[str]:
    assert body.gather is not None
    data, indices = body.nodes[body.gather].inputs
    pick, position = _Hook(body, [data], known), _Hook(body, [indices], {})
    finish, reads = _finish(body, {body.gather: "picked"}, "Picked picked")
    return [
        "#define WRITES_PICKS",
        f"using Picked = {body.nodes[data].dtype};",
        _list("ElementReads", pick.reads),
        _list("ResultReads", position.reads + reads),
        pick.define("Picked", "pick", ", Element element", [f"return n{data};"]),
        position.define("int64", "pick_position", "", [f"return n{indices};"]),
        finish,
    ]


def _result_hooks(body: Body, known: dict[int, str]) -> list[str]:
    monoids, additions, results = [], [], {}
    for number, position in enumerate(body.reductions):
        node = body.nodes[position]
        (term,) = node.inputs
        wide = f"Wide<{body.nodes[term].dtype}>"
        monoid = {
            "ReduceSum": f"Sum<{wide}>",
            "ReduceMax": f"Max<{wide}>",
            "ArgMax": f"ArgMax<{wide}, {node.value}>",
        }[node.op]
        monoids.append(f"Numbered<{number}, {monoid}>")
        additions.append(f"member<{number}>(totals).add(widen(n{term}), position);")
        results[position] = f"round_to<{node.dtype}>(member<{number}>(totals).result())"
    terms = _Hook(body, [body.nodes[n].inputs[0] for n in body.reductions], known)
    finish, reads = _finish(body, results, "Reductions& totals")
    parameters = ", Element element, Index position, Reductions& totals"
    return [
        f"using Reductions = Together<{', '.join(monoids)}>;",
        _list("ElementReads", terms.reads),
        _list("ResultReads", reads),
        terms.define("void", "accumulate", parameters, additions),
        finish,
    ]
