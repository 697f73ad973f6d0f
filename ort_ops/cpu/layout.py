"""Chooses a problem's mapping, tiles, segments and tasks, from its shape alone."""

from math import prod
from typing import NamedTuple

from ort_ops.cpu.variant import (
    LANES,
    STASH_BYTES,
    Access,
    Header,
    Stash,
    Variant,
    WalkHeader,
    table_rows,
)
from ort_ops.ops.dtypes import ITEMSIZE, compute_type
from ort_ops.ops.problem import Body, Problem

# Shorter rows are faster with a lane each, although their loads are strided.
_MIN_ALONG = 16
# A float32 lane adds at most this many numbers in a row, which bounds the error by 8e-6.
_MAX_CHAIN = 128
# Elements in a tile that should stay in the first-level cache between passes.
_TILE_ELEMENTS = 4096
# Far-apart runs of memory that are read side by side; caches have about this many ways.
_STREAMS = 8
# Less work than this, in summed elements, is not worth waking a thread for.
_TASK_WORK = 1 << 17
_SOFTMAX_WORK = 8
_MAX_TASKS = 256
# Rows are split until there are this many tasks.
_ENOUGH_TASKS = 32


class Walk(NamedTuple):
    """Dimensions, one of which is taken in blocks."""

    sizes: tuple[int, ...]
    dimension: int
    block: int
    blocks: int
    last_block: int

    @property
    def steps(self) -> int:
        return self.blocks * prod(self.sizes[: self.dimension] + self.sizes[self.dimension + 1 :])

    @property
    def largest_block(self) -> int:
        return max(self.block, self.last_block)

    def words(self, strides: list[tuple[int, ...]]) -> list[int]:
        rank = len(self.sizes)
        words = [*WalkHeader(rank, rank - 1 - self.dimension, self.block, self.last_block)]
        words += [operand[self.dimension] for operand in strides]
        for dimension in reversed(range(rank)):
            blocked = dimension == self.dimension
            words.append(self.blocks if blocked else self.sizes[dimension])
            words += [operand[dimension] * (self.block if blocked else 1) for operand in strides]
        return words


class Layout(NamedTuple):
    variant: Variant
    header: Header
    walks: list[int]


def choose_layout(problem: Problem) -> Layout:
    body, kept, reduced = problem.body, problem.kept, problem.reduced
    row_dimension = _inner_dimension(kept, problem.dense.kept)
    element_dimension = _inner_dimension(reduced, problem.dense.reduced)
    along = _goes_along(problem, row_dimension, element_dimension)
    if along:
        lane_count = reduced[element_dimension]
        lane_strides = [strides.reduced[element_dimension] for strides in problem.strides]
    else:
        lane_count = kept[row_dimension]
        lane_strides = [strides.kept[row_dimension] for strides in problem.strides]
    underfilled = lane_count < LANES
    accesses = tuple(_access(stride, underfilled) for stride in lane_strides)
    width = _width(body, along, accesses, lane_count)

    if along:
        tiles, segments = _along_walks(problem, row_dimension, element_dimension, width)
    else:
        tiles, segments = _across_walks(problem, row_dimension, element_dimension)
    tiles_per_task, segments_per_part = _task_size(problem, tiles.steps, segments.steps)
    parts = _ceil_div(segments.steps, segments_per_part)
    table_pitch = _whole_vectors(tiles.largest_block)
    if along:
        stash_pitch = _whole_vectors(lane_count) * (segments.steps // segments.blocks)
        stashed = stash_pitch * tiles.largest_block
        long_rows = segments.steps > 1
    else:
        stash_pitch = table_pitch
        stashed = stash_pitch * prod(reduced)
        long_rows = segments.largest_block + segments.steps > _MAX_CHAIN or parts > 1
    stash = _stash(body, fits=parts == 1 and stashed <= _stash_capacity(body))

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
        row_length=reduced[0],
        picks=problem.picks,
        segment_walk=len(tile_words),
    )
    return Layout(
        Variant(body, along, accesses, underfilled, width, long_rows, stash, parts > 1),
        header,
        tile_words + segments.words([strides.reduced for strides in problem.strides]),
    )


def _ceil_div(size: int, step: int) -> int:
    return -(-size // step)


def _whole_vectors(size: int) -> int:
    return size + -size % LANES


def _inner_dimension(sizes: tuple[int, ...], dense: tuple[int, ...]) -> int:
    """The dimension for inner loops: the innermost that is long enough, else the longest."""
    for dimension in reversed(range(len(sizes))):
        if sizes[dimension] >= (LANES if dense[dimension] == 1 else 4 * LANES):
            return dimension
    return sizes.index(max(sizes))


def _goes_along(problem: Problem, row_dimension: int, element_dimension: int) -> bool:
    rows, length = problem.kept[row_dimension], problem.reduced[element_dimension]
    if rows < LANES:
        return length > rows
    if problem.dense.kept[row_dimension] == 1:
        return False
    contiguous = problem.dense.reduced[element_dimension] == 1
    return length >= (_MIN_ALONG if contiguous else 4 * LANES)


def _access(stride: int, underfilled: bool) -> Access:
    if stride == 0:
        return Access.BROADCAST
    return Access.CONTIGUOUS if stride == 1 and not underfilled else Access.STRIDED


def _width(body: Body, along: bool, accesses: tuple[Access, ...], lane_count: int) -> int:
    """Wide vectors are several registers, whose instructions hide each other's latency."""
    if Access.STRIDED in accesses or lane_count < LANES:
        return LANES
    return 4 * LANES if all(ITEMSIZE[node.dtype] <= 4 for node in body.nodes) else 2 * LANES


def _walk(sizes: tuple[int, ...], dimension: int, block: int, shortest: int) -> Walk:
    """A remainder below `shortest` joins the block before it: no vector may span two blocks."""
    size = sizes[dimension]
    blocks = max(1, (size - shortest) // block + 1)
    return Walk(sizes, dimension, min(block, size), blocks, size - (blocks - 1) * block)


def _along_walks(
    problem: Problem, row_dimension: int, element_dimension: int, width: int
) -> tuple[Walk, Walk]:
    segments = _walk(problem.reduced, element_dimension, _MAX_CHAIN * width, LANES)
    length = segments.block if problem.body.softmax is None else prod(problem.reduced)
    rows = _TILE_ELEMENTS // max(length, 1)
    if problem.dense.kept[row_dimension] < problem.dense.reduced[element_dimension]:
        # These rows are interleaved, so they share their cache lines.
        rows = max(rows, LANES)
    rows = min(rows & -LANES or rows or 1, table_rows(problem.body))
    return _walk(problem.kept, row_dimension, rows, 1), segments


def _across_walks(
    problem: Problem, row_dimension: int, element_dimension: int
) -> tuple[Walk, Walk]:
    body, length = problem.body, max(prod(problem.reduced), 1)
    rows = table_rows(body)
    row_stride = problem.dense.kept[row_dimension]
    if row_stride > 1:
        rows = min(rows, max(_TILE_ELEMENTS // row_stride, 4 * LANES))
    if body.softmax is not None:
        fitting = _stash_capacity(body) // length - LANES
        if fitting >= 8 * LANES:
            rows = min(rows, fitting, max(_TILE_ELEMENTS // length, 32 * LANES))
    tiles = _walk(problem.kept, row_dimension, rows & -(4 * LANES), LANES)
    # Where a row's elements lie close together, a segment is one run of memory however long.
    element_stride = max(problem.dense.reduced[element_dimension], 1)
    block = min(max(_TILE_ELEMENTS // element_stride, _STREAMS), _MAX_CHAIN // 2)
    return tiles, _walk(problem.reduced, element_dimension, block, 1)


def _task_size(problem: Problem, tiles: int, segments: int) -> tuple[int, int]:
    """Tiles for each task, and segments for each part."""
    body = problem.body
    length = prod(problem.reduced)
    if body.softmax is not None:
        length *= _SOFTMAX_WORK
    elif not body.reductions:
        length = 1
    work = prod(problem.kept) * (length + problem.picks + 1)
    tasks = min(max(work // _TASK_WORK, 1), _MAX_TASKS)
    parts = max(min(tasks, _ENOUGH_TASKS) // tiles, 1)
    if body.softmax is None and not body.reductions:
        parts = 1
    return _ceil_div(tiles, tasks), _ceil_div(segments, parts)


def _stash_capacity(body: Body) -> int:
    if body.softmax is None:
        return 0
    return STASH_BYTES // ITEMSIZE[compute_type(body.nodes[body.softmax].dtype)]


def _stash(body: Body, fits: bool) -> Stash:
    if body.softmax is None:
        return Stash.NOWHERE
    if fits:
        return Stash.STACK
    softmax = body.nodes[body.softmax]
    stored_types = [body.operand_types[operand] for operand, _ in body.stores]
    holds_terms = body.stores_elements and stored_types == [compute_type(softmax.dtype)]
    return Stash.OUTPUT if holds_terms and softmax.op == "Softmax" else Stash.NOWHERE
