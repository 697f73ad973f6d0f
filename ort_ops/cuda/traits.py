"""What a body asks of a thread: the registers and shared memory that schedules must allow for."""

from functools import lru_cache
from typing import NamedTuple

from ort_ops.ops.dtypes import FLOATS, ITEMSIZE, compute_type
from ort_ops.ops.problem import Body, Node


class Traits(NamedTuple):
    per_element: tuple[int, ...]
    """The operands that are read or written all along a row."""
    loaded: tuple[int, ...]
    """Those of them that are read."""
    itemsizes: tuple[int, ...]
    """Of every operand."""
    score_bytes: int
    """The size of a softmax's score; 0 without a softmax."""
    rereads: bool
    """The scores are needed again once the softmax's statistics are known."""
    rounds: int
    """How many times the threads of a row merge what they have found."""


@lru_cache(maxsize=4096)
def traits_of(body: Body) -> Traits:
    nodes = body.nodes
    folds = [position for position in (body.softmax, *body.reductions) if position is not None]
    if body.gather is not None:
        roots = [nodes[body.gather].inputs[0]]
    else:
        roots = [node for _, node in body.stores] if body.stores_elements else folds
    loaded = tuple(loaded_by(body, body.needed(roots)))
    stored = tuple(operand for operand, _ in body.stores if body.stores_elements)
    has_softmax = body.softmax is not None
    return Traits(
        loaded + stored,
        loaded,
        tuple(ITEMSIZE[dtype] for dtype in body.operand_types),
        0 if body.softmax is None else ITEMSIZE[nodes[body.softmax].dtype],
        has_softmax and body.gather is None,
        has_softmax + bool(body.reductions),
    )


def loaded_by(body: Body, positions: list[int]) -> list[int]:
    return [body.nodes[n].value for n in positions if body.nodes[n].op == "Load"]


@lru_cache(maxsize=4096)
def state_bytes(body: Body, wide_index: bool) -> int:
    """Room for any of the body's monoids. The kernel asserts that this is enough."""
    sizes = [_state_size(body, body.nodes[n], 8 if wide_index else 4) for n in body.reductions]
    alignment = max(sizes, default=4)
    together = alignment * len(sizes)
    if body.softmax is None:
        return max(together, alignment)
    normalizer = 2 * ITEMSIZE[compute_type(body.nodes[body.softmax].dtype)]
    size = max(together, normalizer)
    return size + -size % max(alignment, normalizer)


def _state_size(body: Body, node: Node, index_bytes: int) -> int:
    dtype = body.nodes[node.inputs[0]].dtype
    value_bytes = max(ITEMSIZE[dtype], 4)
    if node.op == "ArgMax":
        return 2 * max(value_bytes, index_bytes)
    return 16 if node.op == "ReduceSum" and dtype not in FLOATS else value_bytes
