"""Chooses a problem's kernel variant, its tasks and its argument words, from its shape alone."""

from math import prod
from typing import NamedTuple

from ort_ops.cpu.tiling import MAX_CHAIN, Tiling, choose_tiling
from ort_ops.cpu.traits import Traits, traits_of
from ort_ops.cpu.variant import LANES, Access, Direction, Header, Stash, Variant, scratch_fields
from ort_ops.cpu.walks import ceil_div
from ort_ops.ops.dtypes import ITEMSIZE
from ort_ops.ops.problem import Problem, scratch_budget

# Less work than this, counted in additions, is not worth handing to another thread.
_TASK_WORK = 1 << 15
_MAX_TASKS = 256
# Splitting rows costs another launch and a trip through scratch memory.
_PART_WORK = 1 << 17
# A softmax's second launch reads each part again, perhaps on another core.
_SOFTMAX_PART_WORK = 1 << 18
_ENOUGH_SOFTMAX_TILES = 8
# Rows are split until there are this many tasks.
_ENOUGH_TASKS = 32


class Layout(NamedTuple):
    variant: Variant
    header: Header
    walks: list[int]
    scratch_bytes: int


def choose_layout(problem: Problem) -> Layout:
    traits = traits_of(problem.body)
    tiling = choose_tiling(problem, traits)
    tiles, segments = tiling.tiles, tiling.segments
    tiles_per_task, segments_per_part = _task_size(problem, traits, tiling)
    parts = ceil_div(segments.steps, segments_per_part)
    stash_pitch, stashed = _stash_size(problem, tiling)
    fits = parts == 1 and 0 < stashed <= traits.stash_capacity and tiling.may_use_stack
    if tiling.direction is Direction.ACROSS:
        long_rows = parts > 1 or segments.largest_block + segments.steps > MAX_CHAIN
    else:
        long_rows = segments.steps > 1
    variant = Variant(
        problem.body,
        tiling.direction,
        tuple(_access(stride, tiling.underfilled) for stride in tiling.lane_strides),
        tiling.underfilled,
        tiling.width,
        tiling.abreast,
        tiling.reads_ahead,
        long_rows,
        stash=Stash.STACK if fits else traits.large_stash,
        split=parts > 1,
        along_picks=tiling.direction is Direction.ALONG and problem.picks >= LANES,
    )
    tile_words = tiles.words([strides.kept for strides in problem.strides])
    segment_words = segments.words([strides.reduced for strides in problem.strides])
    header = Header(
        tiles=tiles.steps,
        tiles_per_task=tiles_per_task,
        launch_parts=parts,
        stage=0,
        parts=parts,
        segments=segments.steps,
        segments_per_part=segments_per_part,
        table_pitch=_table_pitch(tiling),
        stash_pitch=stash_pitch,
        row_length=problem.reduced[-1],
        picks=problem.picks,
        segment_walk=len(tile_words),
    )
    scratch_bytes = parts * _part_bytes(problem, tiling) if variant.split else 0
    return Layout(variant, header, tile_words + segment_words, scratch_bytes)


def _round_up(size: int, multiple: int) -> int:
    return size + -size % multiple


def _access(stride: int, underfilled: bool) -> Access:
    if stride == 0:
        return Access.BROADCAST
    return Access.CONTIGUOUS if stride == 1 and not underfilled else Access.STRIDED


def _stash_size(problem: Problem, tiling: Tiling) -> tuple[int, int]:
    """The pitch, and all that the largest tile would stash."""
    rows, segments = tiling.tiles.largest_block, tiling.segments
    if tiling.direction is Direction.ACROSS:
        pitch = _table_pitch(tiling)
        return pitch, pitch * prod(problem.reduced)
    runs = segments.steps // segments.blocks
    pitch = runs * _round_up(problem.reduced[segments.dimension], LANES)
    return pitch, pitch * _round_up(rows, tiling.abreast)


def _task_size(problem: Problem, traits: Traits, tiling: Tiling) -> tuple[int, int]:
    """Tiles for each task, and segments for each part."""
    folds_rows = problem.body.softmax is not None or bool(problem.body.reductions)
    elements = prod(problem.reduced) * folds_rows + problem.picks + 1
    work = prod(problem.kept) * elements * traits.work
    tasks = min(max(work // _TASK_WORK, 1), _MAX_TASKS)
    if problem.body.softmax is None:
        part_work, may_split = _PART_WORK, folds_rows
    else:
        part_work, may_split = _SOFTMAX_PART_WORK, tiling.tiles.steps < _ENOUGH_SOFTMAX_TILES
    parts = min(work // part_work, _ENOUGH_TASKS) // tiling.tiles.steps if may_split else 1
    if parts > 1:
        input_bytes = prod(problem.kept + problem.reduced) * ITEMSIZE[problem.body.operand_types[0]]
        parts = min(parts, scratch_budget(input_bytes) // _part_bytes(problem, tiling))
    return ceil_div(tiling.tiles.steps, tasks), ceil_div(tiling.segments.steps, max(parts, 1))


def _part_bytes(problem: Problem, tiling: Tiling) -> int:
    """The scratch memory for one part of every row."""
    return 8 * scratch_fields(problem.body) * tiling.tiles.steps * _table_pitch(tiling)


def _table_pitch(tiling: Tiling) -> int:
    return _round_up(tiling.tiles.largest_block, LANES)
