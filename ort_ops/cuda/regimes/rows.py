"""Rows that run along memory: from one thread for each row, to many blocks for each."""

from math import gcd

from ort_ops.cuda.regimes.work import LARGE_BLOCK, MAX_BLOCK, Work, ceil_div, ceil_pow2, floor_pow2
from ort_ops.cuda.schedule import WARP, Schedule, Spread

_SMALL_BLOCK = 128
# Scattered axes that end in a run shorter than this are better read across the rows.
_SHORTEST_RUN_BYTES = 32
# A thread reads a row this short by itself: the cache serves what its neighbours leave.
_SOLO_BYTES = 48
# Parts start on cache lines, which can lengthen each by this many vectors.
_PART_SLACK = 7


def suits(work: Work) -> bool:
    reduced = work.problem.reduced
    long_run = len(reduced) == 1 or reduced[-1] * work.itemsize >= _SHORTEST_RUN_BYTES
    return work.rows == 1 or (work.inner == 1 and long_run)


def schedule(work: Work) -> Schedule:
    vector = gcd(work.width, work.problem.reduced[-1]) if work.inner == 1 else 1
    is_short = work.length * work.itemsize <= _SOLO_BYTES
    peel = vector < work.width and not is_short and work.dense_bytes > 0
    peel = peel and work.inner == 1 and len(work.problem.reduced) == 1
    if peel:
        vector = work.width
    count = work.length // vector
    most = work.most_items(vector)
    # Every lane must be able to take one peeled element. Two lanes fill a 32-byte sector.
    least = vector if peel else 2 if count > 1 and vector == work.width and work.holds else 1
    layout = _held(work, count, min(most, 8), least) if work.holds else None
    items, lanes, parts, spread = layout or _streamed(work, count, most, least)
    if is_short and least == 1:
        items, lanes = min(most, 4 if count > 2 else 2), 1
    teams = max(1, (_SMALL_BLOCK if lanes > WARP else 2 * _SMALL_BLOCK) // lanes)
    return Schedule("ROWS", vector, items, lanes, 1 if parts > 1 else teams, parts, spread, peel)


def _whole_warps(lanes: int) -> int:
    return ceil_pow2(lanes) if lanes <= WARP else lanes + -lanes % WARP


def _held(work: Work, count: int, most: int, least: int) -> tuple[int, int, int, Spread] | None:
    """The row stays in registers between its two passes, if they can hold it."""
    # Few items a thread keep more warps in flight; many let a small team hold a long row.
    items = min(most, 1 if count <= least else 2 if count <= 256 else 4 if count <= 1280 else 8)
    threads = ceil_div(count, items)
    plenty = work.rows * threads >= 4 * work.resident
    alone = MAX_BLOCK if work.limits.cluster == 1 or (plenty and threads > 768) else LARGE_BLOCK
    if threads <= alone and (plenty or count <= 2048 or work.limits.cluster == 1):
        return items, _whole_warps(max(least, threads)), 1, "BLOCK"
    parts, spread = work.hold(threads, LARGE_BLOCK if plenty else _SMALL_BLOCK)
    share = ceil_div(count, parts)
    share += -share % (_PART_SLACK + 1)
    if not plenty:
        items = min(most, max(2, ceil_pow2(ceil_div(share, LARGE_BLOCK))))
    lanes = _whole_warps(max(WARP, ceil_div(share, items)))
    return (items, lanes, parts, spread) if lanes <= MAX_BLOCK else None


def _streamed(work: Work, count: int, most: int, least: int) -> tuple[int, int, int, Spread]:
    # A softmax needs registers of its own for each chunk.
    most = min(most, 4 if work.traits.score_bytes else 8)
    fills = work.rows * count >= 8 * work.resident
    if count <= 1024:
        items = min(most, 2 if count <= 2 or (not fills and count <= 256) else 8 if fills and count > 128 else 4)
        lanes = max(least, ceil_pow2(ceil_div(count, items)))
        return min(items, ceil_pow2(ceil_div(count, lanes))), lanes, 1, "BLOCK"
    items = most if fills else min(most, 4)
    lanes = LARGE_BLOCK if work.rows < 3 * work.limits.processors else LARGE_BLOCK // 2
    if work.holds:
        # Fewer rows in flight, so that the cache still has them for the second pass.
        lanes = MAX_BLOCK if work.rows >= work.limits.processors else LARGE_BLOCK
    lanes = min(lanes, floor_pow2(ceil_div(count, items)))
    parts, spread = work.split(work.rows, ceil_div(count, items * lanes))
    return items, lanes, parts, spread
