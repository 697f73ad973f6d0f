"""Problems: the device-neutral work of one kernel.

A problem is a set of independent *rows*. A row is numbered by its coordinates in `kept`, and an
element of it by its coordinates in `reduced`; both count in row-major order. The `Body` says what
to compute and holds no sizes, so that compiled kernels are shared between shapes.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from ort_ops.ops.program import REDUCTIONS, SOFTMAXES


def scratch_budget(input_bytes: int) -> int:
    """The most that a back end may spend on the partial results of split rows."""
    return max(1 << 20, input_bytes // 100)


class Node(NamedTuple):
    """One scalar operation. `inputs` are positions of earlier nodes in the body."""

    op: str
    """Load, Constant, an elementwise step, a softmax, a reduction or GatherElements."""
    dtype: str
    inputs: tuple[int, ...] = ()
    value: int = 0
    """Load: which operand. Constant: its bits. ArgMax: 1 if the last index wins ties."""


@dataclass(frozen=True, eq=False)
class Body:
    """Equal bodies are one object, so they hash and compare by identity.

    A body holds at most one softmax, and is of one of three kinds:

    - `gather`: for each row and each of `picks` positions, the indices (`inputs[1]`) are read at
      that position, the data (`inputs[0]`, which may hold the softmax) at the element that they
      name, and the stored nodes are written at that position.
    - `stores_elements`: a softmax with no reduction. Stored nodes are written for every element.
    - Otherwise each of zero or more `reductions` folds its input (which may hold the softmax) over
      the row, and the stored nodes are written once for each row.
    """

    nodes: tuple[Node, ...]
    operand_types: tuple[str, ...]
    stores: tuple[tuple[int, int], ...]
    """(operand, node) pairs. Stored operands come last, and are never loaded."""

    @cached_property
    def softmax(self) -> int | None:
        return next(iter(self._find(SOFTMAXES)), None)

    @cached_property
    def reductions(self) -> tuple[int, ...]:
        return self._find(REDUCTIONS)

    @cached_property
    def gather(self) -> int | None:
        return next(iter(self._find({"GatherElements"})), None)

    @cached_property
    def stores_elements(self) -> bool:
        return self.softmax is not None and not self.reductions and self.gather is None

    def needed(self, roots: Iterable[int], given: Iterable[int | None] = ()) -> list[int]:
        """The nodes to evaluate, in order, to get `roots` when the nodes `given` are known."""
        wanted, known = set(roots), set(given)
        for position in reversed(range(len(self.nodes))):
            if position in wanted and position not in known:
                wanted.update(self.nodes[position].inputs)
        return sorted(wanted - known)

    def _find(self, ops: Iterable[str]) -> tuple[int, ...]:
        return tuple(position for position, node in enumerate(self.nodes) if node.op in ops)


class Address(NamedTuple):
    """Buffers are numbered: the node's inputs, then its outputs, then its scratch memory."""

    buffer: int
    offset: int = 0
    """In bytes; a multiple of 256."""


class Strides(NamedTuple):
    """In elements; 0 where an operand is broadcast."""

    kept: tuple[int, ...]
    reduced: tuple[int, ...]


class Problem(NamedTuple):
    body: Body
    kept: tuple[int, ...]
    """At least one size, and no 0. Neighbours are merged wherever every operand allows."""
    reduced: tuple[int, ...]
    """Likewise, but it may be (0,). One size for ArgMax and GatherElements."""
    dense: Strides
    """Those of a contiguous tensor that holds every element of every row. `dense.reduced[-1]` is
    the inner size: 1 for rows that run along memory, more for a strided axis. Rows of one element
    count as the outermost axis."""
    addresses: tuple[Address, ...]
    """One for each operand."""
    strides: tuple[Strides, ...]
    """One for each operand. Those used once for each row have reduced strides of 0; those used at
    a gather's positions have the stride between positions."""
    picks: int
    """How many elements a gather takes from each row; otherwise 0."""
    scratch: Address
    """Where the back end's own scratch memory may start."""
