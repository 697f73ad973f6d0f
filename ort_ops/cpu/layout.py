"""Chooses a problem's direction, tiles, segments and tasks, from its shape alone."""

from functools import lru_cache
from math import prod
from typing import NamedTuple

from ort_ops.cpu.variant import (
    LANES,
    STASH_BYTES,
    Access,
    Direction,
    Header,
    Stash,
    Variant,
    table_rows,
)
from ort_ops.cpu.walks import Walk, ceil_div, cut
from ort_ops.ops.dtypes import ITEMSIZE, compute_type
from ort_ops.ops.problem import Body, Problem, Strides

# Shorter rows are faster with a lane each, although their loads are then strided.
_MIN_ALONG = 20
# Shorter rows go several abreast, to share a loop's overhead.
_MIN_ALONE = 64
# These numbers of columns would leave a quarter or more of the lanes across them idle.
_INTERLEAVED_ROWS = frozenset(range(2, 12)) - {LANES}
# A float32 lane adds at most this many numbers in a row, which bounds the error by 8e-6.
_MAX_CHAIN = 128
# Elements in a tile that should stay in the first-level cache between passes.
_TILE_ELEMENTS = 4096
# Far-apart runs of memory that are read side by side; caches have about this many ways.
_STREAMS = 8
# Less work than this, counted in summed elements, is not worth waking a thread for.
_TASK_WORK = 1 << 17
_MAX_TASKS = 256
# Rows are split until there are this many tasks.
_ENOUGH_TASKS = 32

_STEP_WORK = {"Load": 0, "Constant": 0, "ArgMax": 2, "Softmax": 8, "LogSoftmax": 8}
_STEP_WORK |= dict.fromkeys(("Exp", "Log", "Tanh", "Erf", "Sigmoid"), 8)
# Bodies with more work than this get no unrolling: it would gain little and be slow to compile.
_MAX_UNROLLED_WORK = 32


class Layout(NamedTuple):
    variant: Variant
    header: Header
    walks: list[int]


class _Traits(NamedTuple):
    """What layouts depend on in a body."""

    work: int
    """For each element."""
    width: int
    """Wide vectors are several registers, whose instructions hide each other's latency."""
    stash_capacity: int
    large_stash: Stash
    """For tiles that exceed that capacity."""


class _Lanes(NamedTuple):
    """How a direction lays vectors over a problem."""

    direction: Direction
    strides: list[int]
    """Each operand's, from one lane to the next."""
    size: int
    """Of the lanes' dimension."""
    width: int
    abreast: int
    tiles: Walk
    segments: Walk


def choose_layout(problem: Problem) -> Layout:
    body, traits = problem.body, _traits(problem.body)
    direction, lane_strides, lane_count, width, abreast, tiles, segments = _lanes(problem, traits)
    underfilled = lane_count < LANES
    accesses = tuple(_access(stride, underfilled) for stride in lane_strides)
    tiles_per_task, segments_per_part = _task_size(problem, traits, tiles.steps, segments.steps)
    parts = ceil_div(segments.steps, segments_per_part)

    table_pitch = _round_up(tiles.largest_block, LANES)
    inner_length = problem.reduced[segments.dimension]
    padded_length = _round_up(inner_length, LANES) * (segments.steps // segments.blocks)
    if direction is Direction.ACROSS:
        stash_pitch, stashed = table_pitch, prod(problem.reduced) * table_pitch
        long_rows = segments.largest_block + segments.steps > _MAX_CHAIN or parts > 1
    else:
        stash_pitch, stashed = (
            padded_length,
            padded_length * _round_up(tiles.largest_block, abreast),
        )
        long_rows = segments.steps > 1
    fits = body.softmax is not None and parts == 1 and stashed <= traits.stash_capacity
    stash = Stash.STACK if fits else traits.large_stash

    tile_words = tiles.words([strides.kept for strides in problem.strides])
    header = Header(
        tiles=tiles.steps,
        tiles_per_task=tiles_per_task,
        launch_parts=parts,
        stage=0,
        parts=parts,
        segments=segments.steps,
        segments_per_part=segments_per_part,
        table_pitch=table_pitch,
        stash_pitch=stash_pitch,
        row_length=problem.reduced[0],
        picks=problem.picks,
        segment_walk=len(tile_words),
    )
    return Layout(
        Variant(
            body, direction, accesses, underfilled, width, abreast, long_rows, stash, parts > 1
        ),
        header,
        tile_words + segments.words([strides.reduced for strides in problem.strides]),
    )


@lru_cache(maxsize=4096)
def _traits(body: Body) -> _Traits:
    work = max(sum(_STEP_WORK.get(node.op, 1) for node in body.nodes), 1)
    # An ArgMax or an integer sum keeps two values a lane, and their results take 8 bytes.
    row_steps = [body.nodes[n] for n in (body.softmax, *body.reductions) if n is not None]
    is_bulky = any(ITEMSIZE[node.dtype] == 8 or "int" in node.dtype for node in row_steps)
    width = LANES if work > _MAX_UNROLLED_WORK else 2 * LANES if is_bulky else 4 * LANES
    if body.softmax is None:
        return _Traits(work, width, 0, Stash.NOWHERE)
    softmax = body.nodes[body.softmax]
    dtype = compute_type(softmax.dtype)
    stored_types = [body.operand_types[operand] for operand, _ in body.stores]
    output_holds_terms = (
        softmax.op == "Softmax" and body.stores_elements and stored_types == [dtype]
    )
    large_stash = Stash.OUTPUT if output_holds_terms else Stash.NOWHERE
    return _Traits(work, width, STASH_BYTES // ITEMSIZE[dtype], large_stash)


def _round_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def _access(stride: int, underfilled: bool) -> Access:
    if stride == 0:
        return Access.BROADCAST
    return Access.CONTIGUOUS if stride == 1 and not underfilled else Access.STRIDED


def _inner_dimension(sizes: tuple[int, ...], dense: tuple[int, ...]) -> int:
    """The dimension for inner loops: the innermost that is long enough, else the longest."""
    for dimension in reversed(range(len(sizes))):
        if sizes[dimension] >= (LANES if dense[dimension] == 1 else 4 * LANES):
            return dimension
    return sizes.index(max(sizes))


def _lanes(problem: Problem, traits: _Traits) -> _Lanes:
    if traits.width > LANES and _is_interleaved(problem):
        return _interleaved(problem)
    row_dimension = _inner_dimension(problem.kept, problem.dense.kept)
    element_dimension = _inner_dimension(problem.reduced, problem.dense.reduced)
    rows, length = problem.kept[row_dimension], problem.reduced[element_dimension]
    if rows < LANES:
        goes_along = length > rows
    else:
        shortest = _MIN_ALONG if problem.dense.reduced[element_dimension] == 1 else _MIN_ALONE
        goes_along = problem.dense.kept[row_dimension] > 1 and length >= shortest
    return (_along if goes_along else _across)(problem, traits, row_dimension, element_dimension)


def _is_interleaved(problem: Problem) -> bool:
    rows = problem.kept[-1]
    return (
        rows in _INTERLEAVED_ROWS
        and problem.reduced[-1] >= _MIN_ALONE
        and problem.dense.kept[-1] == 1
        and all(
            (strides.kept[-1], strides.reduced[-1]) in ((1, rows), (0, 0))
            for strides in _element_strides(problem)
        )
    )


def _element_strides(problem: Problem) -> list[Strides]:
    """Each operand's; 0 for those that loops over elements never touch."""
    unused = Strides((0,) * len(problem.kept), (0,) * len(problem.reduced))
    used = _element_operands(problem.body)
    return [strides if n in used else unused for n, strides in enumerate(problem.strides)]


@lru_cache(maxsize=4096)
def _element_operands(body: Body) -> frozenset[int]:
    roots = [body.nodes[n].inputs[0] for n in (body.softmax, *body.reductions) if n is not None]
    stores = body.stores if body.stores_elements else ()
    needed = [body.nodes[n] for n in body.needed([*roots, *(node for _, node in stores)])]
    loaded = {node.value for node in needed if node.op == "Load"}
    return frozenset(loaded | {operand for operand, _ in stores})


def _interleaved(problem: Problem) -> _Lanes:
    kept, reduced = problem.kept, problem.reduced
    rows = kept[-1]
    return _Lanes(
        Direction.INTERLEAVED,
        [strides.kept[-1] for strides in _element_strides(problem)],
        rows * reduced[-1],
        LANES,
        rows,
        cut(kept, len(kept) - 1, rows),
        cut(reduced, len(reduced) - 1, (_MAX_CHAIN - LANES) * LANES, LANES),
    )


def _along(problem: Problem, traits: _Traits, row_dimension: int, element_dimension: int) -> _Lanes:
    body, reduced, dense = problem.body, problem.reduced, problem.dense
    strides = [strides.reduced[element_dimension] for strides in _element_strides(problem)]
    length = reduced[element_dimension]
    width, abreast = traits.width, 1
    if length < LANES:
        width = LANES
    elif max(strides) > 1:
        width = min(width, 2 * LANES)
    elif length < _MIN_ALONE and width > LANES and (body.softmax is None or len(reduced) == 1):
        width, abreast = LANES, 4
    segments = cut(reduced, element_dimension, (_MAX_CHAIN - LANES) * width, LANES)

    rows = _TILE_ELEMENTS // max(segments.block if body.softmax is None else prod(reduced), 1)
    if body.softmax is None or dense.kept[row_dimension] < dense.reduced[element_dimension]:
        # Rows finish a vector of them at a time, and strided ones share their cache lines.
        rows = max(rows, LANES)
    rows = min(rows & -LANES or rows or 1, table_rows(body))
    tiles = cut(problem.kept, row_dimension, rows)
    return _Lanes(Direction.ALONG, strides, length, width, abreast, tiles, segments)


def _across(
    problem: Problem, traits: _Traits, row_dimension: int, element_dimension: int
) -> _Lanes:
    body, dense = problem.body, problem.dense
    strides = [strides.kept[row_dimension] for strides in problem.strides]
    count = problem.kept[row_dimension]
    width = LANES if count < LANES or max(strides) > 1 else traits.width

    rows = table_rows(body)
    if dense.kept[row_dimension] > 1:
        rows = min(rows, max(_TILE_ELEMENTS // dense.kept[row_dimension], 4 * LANES))
    if body.softmax is not None:
        length = max(prod(problem.reduced), 1)
        fitting = traits.stash_capacity // length - LANES
        if fitting >= 64:
            rows = min(rows, fitting, max(_TILE_ELEMENTS // length, 256))
    tiles = cut(problem.kept, row_dimension, rows & -(4 * LANES), LANES)
    # Where a row's elements lie close together, a segment is one run of memory however long.
    element_stride = max(dense.reduced[element_dimension], 1)
    block = min(max(_TILE_ELEMENTS // element_stride, _STREAMS), _MAX_CHAIN // 2)
    segments = cut(problem.reduced, element_dimension, block)
    return _Lanes(Direction.ACROSS, strides, count, width, 1, tiles, segments)


def _task_size(problem: Problem, traits: _Traits, tiles: int, segments: int) -> tuple[int, int]:
    """Tiles for each task, and segments for each part."""
    folds_rows = problem.body.softmax is not None or bool(problem.body.reductions)
    elements = prod(problem.reduced) * folds_rows + problem.picks + 1
    tasks = min(max(prod(problem.kept) * elements * traits.work // _TASK_WORK, 1), _MAX_TASKS)
    parts = max(min(tasks, _ENOUGH_TASKS) // tiles, 1) if folds_rows else 1
    return ceil_div(tiles, tasks), ceil_div(segments, parts)
