"""Chooses which way vectors run over a problem, and the size of its tiles and segments."""

from functools import cache
from math import prod
from typing import NamedTuple

import llvmlite.binding as llvm

from ort_ops.cpu.traits import Traits
from ort_ops.cpu.variant import LANES, Direction, Stash, table_rows
from ort_ops.cpu.walks import Walk, ceil_div, cut
from ort_ops.ops.problem import Problem

MAX_CHAIN = 128
"""A float32 lane adds at most this many numbers in a row, which bounds the error by 8e-6."""
# The rest of the chain is left for a segment's remainder and for merging the lanes.
_SEGMENT_VECTORS = MAX_CHAIN - LANES

# Shorter rows are faster with a lane each, although their loads are then strided.
_MIN_ALONG = 20
# Shorter rows go several abreast, to share a loop's overhead.
_MIN_ALONE = 64
_ROWS_ABREAST = 4
# In shorter rows, the remainder after the widest vectors would weigh too much.
_MIN_LONG_SOFTMAX = 128
# These numbers of columns would leave many of the lanes across them idle.
_INTERLEAVED_ROWS = frozenset(range(2, 12)) - {LANES}
_MIN_INTERLEAVED_RUN = 128

# Elements in a tile that should stay in the first-level cache between passes.
_TILE_ELEMENTS = 4096
# Only one of a softmax's passes waits for memory, which idles unless the others are over soon.
_SOFTMAX_TILE_ELEMENTS = 2048
# Tiles across rows are multiples of the widest vector.
_TILE_ROWS = 4 * LANES
# Shorter runs of memory than this many elements are slow to fetch.
_MIN_RUN = 256
# Far-apart runs of memory that are read side by side; caches have about this many ways.
_STREAMS = 8
# Hardware prefetches runs of memory that are read side by side only if they are longer than this.
_SHORT_STREAM = 2048
# Inputs of this many elements come from main memory, and leave enough tasks in the widest tiles.
_LARGE_INPUT = 1 << 22
_SMALL_TILE_ROWS = 1024
# How far ahead to prefetch, in elements.
_READ_AHEAD = 512


class Tiling(NamedTuple):
    direction: Direction
    lane_strides: list[int]
    """Each operand's, from one lane to the next."""
    underfilled: bool
    width: int
    abreast: int
    tiles: Walk
    segments: Walk
    reads_ahead: bool = False
    may_use_stack: bool = True
    """For a softmax's stash."""


def choose_tiling(problem: Problem, traits: Traits) -> Tiling:
    if _is_interleaved(problem, traits):
        return _interleaved(problem)
    dense = problem.dense
    row_dimension = _inner_dimension(problem.kept, dense.kept)
    if _has_short_runs(problem):
        return _runs(problem, row_dimension)
    element_dimension = _inner_dimension(problem.reduced, dense.reduced)
    rows, length = problem.kept[row_dimension], problem.reduced[element_dimension]
    if rows < LANES:
        goes_along = length > rows
    else:
        shortest = (
            _MIN_ALONG
            if dense.reduced[element_dimension] == 1 and not traits.merges_slowly
            else _MIN_ALONE
        )
        goes_along = dense.kept[row_dimension] > 1 and length >= shortest
    return (_along if goes_along else _across)(problem, traits, row_dimension, element_dimension)


def _inner_dimension(sizes: tuple[int, ...], dense: tuple[int, ...]) -> int:
    """The dimension for inner loops: the innermost that is long enough, else the longest."""
    for dimension in reversed(range(len(sizes))):
        if sizes[dimension] >= (LANES if dense[dimension] == 1 else _TILE_ROWS):
            return dimension
    return sizes.index(max(sizes))


def _is_interleaved(problem: Problem, traits: Traits) -> bool:
    rows = problem.kept[-1]
    return (
        problem.dense.kept[-1] == 1
        and rows in _INTERLEAVED_ROWS
        and rows <= traits.copies
        and rows * problem.reduced[-1] >= _MIN_INTERLEAVED_RUN
        and all(
            (strides.kept[-1], strides.reduced[-1]) in ((1, rows), (0, 0))
            for operand, strides in enumerate(problem.strides)
            if operand in traits.element_operands
        )
    )


def _interleaved(problem: Problem) -> Tiling:
    kept, reduced = problem.kept, problem.reduced
    strides = [strides.kept[-1] for strides in problem.strides]
    tiles = cut(kept, len(kept) - 1, kept[-1])
    segments = cut(reduced, len(reduced) - 1, _SEGMENT_VECTORS * LANES, LANES)
    return Tiling(Direction.INTERLEAVED, strides, False, LANES, kept[-1], tiles, segments)


def _has_short_runs(problem: Problem) -> bool:
    return (
        prod(problem.reduced[:-1]) >= _STREAMS
        and LANES <= problem.reduced[-1] < _MIN_RUN // 2
        and problem.body.softmax is None
        and problem.dense.reduced[-1] == 1
        and all(strides.reduced[-1] <= 1 for strides in problem.strides)
    )


def _runs(problem: Problem, row_dimension: int) -> Tiling:
    *outer, length = problem.reduced
    strides = [strides.reduced[-1] for strides in problem.strides]
    run_dimension = _inner_dimension(tuple(outer), problem.dense.reduced)
    runs = min(
        _SEGMENT_VECTORS // ceil_div(length, LANES),
        _STREAMS if problem.dense.reduced[run_dimension] > _MIN_RUN else MAX_CHAIN,
    )
    tiles = cut(
        problem.kept,
        row_dimension,
        min(table_rows(problem.body), _TILE_ELEMENTS // length & -LANES),
    )
    segments = cut(tuple(outer), run_dimension, runs)
    return Tiling(Direction.RUNS, strides, False, LANES, 1, tiles, segments, reads_ahead=True)


@cache
def has_wide_registers() -> bool:
    """Whether a register holds two vectors of `LANES`. Any width runs on any host."""
    return bool(llvm.get_host_cpu_features().get("avx512f"))


def _along(problem: Problem, traits: Traits, row_dimension: int, element_dimension: int) -> Tiling:
    body, reduced, dense = problem.body, problem.reduced, problem.dense
    strides = [strides.reduced[element_dimension] for strides in problem.strides]
    length = reduced[element_dimension]
    # Rows abreast may be repeats, which is only safe while a softmax stashes on the stack.
    may_repeat = body.softmax is None or len(reduced) == 1
    width, abreast, may_use_stack = traits.width, 1, True
    if length < LANES:
        width = LANES
    elif max(strides) > 1:
        width = min(width, 2 * LANES)
    elif length < _MIN_ALONE and may_repeat and traits.copies >= _ROWS_ABREAST:
        width, abreast = LANES, _ROWS_ABREAST
    elif body.softmax is not None and length >= _MIN_LONG_SOFTMAX:
        # Stashing in the output overlaps the writes to memory with the arithmetic of exp.
        may_use_stack = not traits.spares_stack
        if width == 4 * LANES and has_wide_registers():
            # An exp is a long chain of instructions: it takes four registers to keep a core busy.
            width *= 2
    segments = cut(reduced, element_dimension, _SEGMENT_VECTORS * width, LANES)

    if body.softmax is None:
        rows = _TILE_ELEMENTS // max(length, 1)
    else:
        in_output = not may_use_stack and traits.large_stash is Stash.OUTPUT
        rows = ceil_div(_SOFTMAX_TILE_ELEMENTS // (2 if in_output else 1), prod(reduced))
    is_one_pass = body.softmax is None and segments.blocks == 1
    if is_one_pass or dense.kept[row_dimension] < dense.reduced[element_dimension]:
        # Rows finish a vector of them at a time, and strided ones share their cache lines.
        rows = max(rows, LANES)
    rows = min(rows & -LANES or rows or 1, table_rows(body))
    tiles = cut(problem.kept, row_dimension, rows)
    tiling = Tiling(Direction.ALONG, strides, length < LANES, width, abreast, tiles, segments)
    return tiling._replace(may_use_stack=may_use_stack)


def _across(problem: Problem, traits: Traits, row_dimension: int, element_dimension: int) -> Tiling:
    body, dense = problem.body, problem.dense
    strides = [strides.kept[row_dimension] for strides in problem.strides]
    underfilled = problem.kept[row_dimension] < LANES
    width = LANES if underfilled or max(strides) > 1 else traits.width

    row_stride, pitch = dense.kept[row_dimension], max(dense.reduced[element_dimension], 1)
    length = max(prod(problem.reduced), 1)

    rows = table_rows(body)
    if body.softmax is None and (length <= _STREAMS or length * prod(problem.kept) < _LARGE_INPUT):
        # Wider tiles read longer streams, but write their results in bursts and make fewer tasks.
        rows = min(rows, _SMALL_TILE_ROWS)
    if row_stride > 1:
        rows = min(rows, max(_TILE_ELEMENTS // row_stride, _TILE_ROWS))
    stashable = traits.stash_capacity // length - LANES
    if stashable >= _TILE_ROWS:
        rows = min(rows, stashable, max(_TILE_ELEMENTS // length, _MIN_RUN))
    tiles = cut(problem.kept, row_dimension, rows & -_TILE_ROWS, LANES)

    reads_ahead = body.softmax is None and (
        row_stride > 2 * LANES if row_stride > 1 else width < pitch <= _SHORT_STREAM
    )
    # Where a row's elements lie close together, a segment is one run of memory however long.
    run = _READ_AHEAD if reads_ahead and row_stride == 1 else _TILE_ELEMENTS
    block = min(max(run // pitch, _STREAMS), MAX_CHAIN // 2)
    segments = cut(problem.reduced, element_dimension, block)
    return Tiling(Direction.ACROSS, strides, underfilled, width, 1, tiles, segments, reads_ahead)
