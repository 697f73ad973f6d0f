"""What the planner and the kernels agree on: the compile-time choices and the argument words.

Rows are taken a *tile* at a time and their elements a *segment* at a time. A task runs some
consecutive tiles: whole, or, when rows are few and long, one *part* of their segments.
"""

from enum import IntEnum, StrEnum
from typing import NamedTuple

from ort_ops.ops.dtypes import compute_type
from ort_ops.ops.problem import Body

LANES = 8
"""The narrowest vector, the same on every host."""

STASH_BYTES = 160 << 10


class Direction(StrEnum):
    """Which way a vector's lanes run."""

    ALONG = "along"
    """Along one row."""
    ACROSS = "across"
    """Each lane in a row of its own."""
    RUNS = "runs"
    """Along one row, which is many short runs of memory. A segment counts whole runs."""
    INTERLEAVED = "interleaved"
    """Along a few rows at once, whose elements alternate in memory."""


class Access(StrEnum):
    """How an operand's elements lie under a vector's lanes."""

    BROADCAST = "broadcast"
    CONTIGUOUS = "contiguous"
    STRIDED = "strided"


class Stash(StrEnum):
    """Where a softmax keeps a tile's values between its passes, to compute them only once."""

    NOWHERE = "nowhere"
    STACK = "stack"
    OUTPUT = "output"


class Stage(IntEnum):
    """The launches of a split problem. They pass totals through scratch memory."""

    NORMALIZE = 0
    CONSUME = 1
    FINISH = 2


class Variant(NamedTuple):
    """One compiled kernel. It holds classes of layouts, never a size."""

    body: Body
    direction: Direction
    accesses: tuple[Access, ...]
    underfilled: bool
    """The lanes' dimension is shorter than a vector."""
    width: int
    """Lanes in the main loops."""
    abreast: int
    """Rows that one loop runs along together: the interleaved ones, or a few short ones."""
    reads_ahead: bool
    """A plain reduction prefetches, because it reads in an order that hardware does not foresee."""
    long_rows: bool
    """Totals need float64 sums and 64-bit indices."""
    stash: Stash
    split: bool
    along_picks: bool
    """Lanes run along a gather's positions too."""

    @property
    def input_is_plain(self) -> bool:
        """Whether the softmax's input is as cheap to read again as to stash."""
        body = self.body
        assert body.softmax is not None
        # A tile's columns may all fall in the same few cache sets, which their copy does not.
        is_scattered = self.direction is Direction.ACROSS
        # LogSoftmax reads it while writing the output, which a caller may bind to the same memory.
        is_overwritten = body.nodes[body.softmax].op == "LogSoftmax" and body.stores_elements
        if self.stash is Stash.STACK and (is_scattered or is_overwritten):
            return False
        operand = plain_operand(body, body.softmax)
        return operand is not None and self.accesses[operand] is Access.CONTIGUOUS


class Header(NamedTuple):
    """The first words. The walk over tiles follows, then the walk over segments."""

    tiles: int
    tiles_per_task: int
    launch_parts: int
    """`parts`, or 1 in a launch that only reads the parts' totals."""
    stage: int
    parts: int
    segments: int
    segments_per_part: int
    table_pitch: int
    """The rows of the largest tile, rounded up to whole vectors."""
    stash_pitch: int
    """Stashed values between one row (along) or one element (across) and the next."""
    row_length: int
    """In the innermost dimension."""
    picks: int
    segment_walk: int
    """Where that walk starts, counted from the other's start."""


class WalkHeader(NamedTuple):
    """A walk steps through dimensions in row-major order, taking one of them in blocks.

    After these words come each operand's stride within a block. Then, for each dimension from the
    innermost on, come its number of steps and each operand's stride for one step.
    """

    rank: int
    blocked_dimension: int
    block: int
    last_block: int
    """The size of the last block, which takes the remainder."""


def plain_operand(body: Body, step: int) -> int | None:
    """The operand that a step takes just as it lies in memory, if any."""
    source = body.nodes[body.nodes[step].inputs[0]]
    is_plain = source.op == "Load" and source.dtype == compute_type(source.dtype)
    return source.value if is_plain else None


def table_rows(body: Body) -> int:
    """The most rows in a tile. Each reduction keeps a total for each of them on the stack."""
    # A softmax needs the stack for its stash.
    totals = 16384 if body.softmax is None else 2048
    return max(8 * LANES, totals >> len(body.reductions).bit_length())


def scratch_fields(body: Body) -> int:
    """Eight-byte values that each part of a row may leave: three for a softmax, two a reduction."""
    return 3 * (body.softmax is not None) + 2 * len(body.reductions)
