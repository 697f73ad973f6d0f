"""What the planner and the kernels agree on: the compile-time choices and the argument words.

Rows are taken a *tile* at a time and their elements a *segment* at a time. A task runs some
consecutive tiles: whole, or, when rows are few and long, one *part* of their segments.
"""

from enum import IntEnum, StrEnum
from typing import NamedTuple

from ort_ops.ops.problem import Body

LANES = 8
"""The narrowest vector. It is the same on every host, and so is the order of every sum."""

STASH_BYTES = 160 << 10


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
    along: bool
    """Lanes run along a row; otherwise each lane has a row of its own."""
    accesses: tuple[Access, ...]
    underfilled: bool
    """The lanes' dimension is shorter than a vector."""
    width: int
    """Lanes in the main loops."""
    long_rows: bool
    """Totals need float64 sums and 64-bit indices."""
    stash: Stash
    split: bool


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


def table_rows(body: Body) -> int:
    """The most rows in a tile. Each reduction keeps a total for each of them on the stack."""
    return max(8 * LANES, 2048 >> len(body.reductions).bit_length())


def scratch_fields(body: Body) -> int:
    """Eight-byte values that each part of a row may leave: three for a softmax, two a reduction."""
    return 3 * (body.softmax is not None) + 2 * len(body.reductions)
