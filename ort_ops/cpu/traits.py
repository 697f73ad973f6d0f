"""What the planner needs to know about a body, worked out once."""

from functools import lru_cache
from typing import NamedTuple

from ort_ops.cpu.variant import LANES, STASH_BYTES, Stash, plain_operand
from ort_ops.ops.dtypes import INTEGERS, ITEMSIZE, compute_type
from ort_ops.ops.problem import Body

# What a step costs for each element, counted in additions; the others cost 1.
_STEP_WORK = {"Load": 0, "Constant": 0, "ArgMax": 2} | dict.fromkeys(
    ("Softmax", "LogSoftmax", "Exp", "Log", "Tanh", "Erf", "Sigmoid"), 8
)
# Repeating more work than this in one loop gains little, and is slow to compile.
_MAX_UNROLLED_WORK = 128


class Traits(NamedTuple):
    work: int
    """For each element."""
    copies: int
    """How many vectors of `LANES` one loop may hold."""
    width: int
    """Wide vectors are several registers, whose instructions hide each other's latency."""
    merges_slowly: bool
    """Merging lanes at the end of a row costs as much as dozens of its elements."""
    element_operands: frozenset[int]
    """Those that loops over a row's elements read or write."""
    stash_capacity: int
    large_stash: Stash
    """For tiles that exceed that capacity."""
    spares_stack: bool
    """Without the stack, no work is repeated and the first pass writes nothing."""


@lru_cache(maxsize=4096)
def traits_of(body: Body) -> Traits:
    work = max(sum(_STEP_WORK.get(node.op, 1) for node in body.nodes), 1)
    copies = _MAX_UNROLLED_WORK // work
    row_steps = [body.nodes[n] for n in (body.softmax, *body.reductions) if n is not None]
    # These need twice the registers: an ArgMax or an integer sum keeps two values in each lane.
    is_bulky = any(ITEMSIZE[node.dtype] == 8 or node.dtype in INTEGERS for node in row_steps)
    width = LANES if copies < 4 else 2 * LANES if is_bulky else 4 * LANES
    merges_slowly = any(
        node.op == "ArgMax" and ITEMSIZE[body.nodes[node.inputs[0]].dtype] == 8
        for node in row_steps
    )

    stores = body.stores if body.stores_elements else ()
    roots = [node.inputs[0] for node in row_steps] + [node for _, node in stores]
    loaded = {body.nodes[n].value for n in body.needed(roots) if body.nodes[n].op == "Load"}
    operands = frozenset(loaded | {operand for operand, _ in stores})
    return Traits(work, copies, width, merges_slowly, operands, *_stashes(body))


def _stashes(body: Body) -> tuple[int, Stash, bool]:
    if body.softmax is None:
        return 0, Stash.NOWHERE, True
    softmax = body.nodes[body.softmax]
    dtype = compute_type(softmax.dtype)
    stored_types = [body.operand_types[operand] for operand, _ in body.stores]
    # LogSoftmax needs each exp only once anyway.
    uses_output = softmax.op == "Softmax" and body.stores_elements and stored_types == [dtype]
    is_plain = plain_operand(body, body.softmax) is not None
    spares_stack = is_plain and (uses_output or softmax.op == "LogSoftmax")
    large_stash = Stash.OUTPUT if uses_output else Stash.NOWHERE
    return STASH_BYTES // ITEMSIZE[dtype], large_stash, spares_stack
