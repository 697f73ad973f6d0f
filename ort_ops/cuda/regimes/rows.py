"""Rows that run along memory: from one thread for each row, to many blocks for each."""

from math import gcd

from ort_ops.cuda.regimes.work import LARGE_BLOCK, MAX_BLOCK, Work, ceil_div, ceil_pow2, floor_pow2
from ort_ops.cuda.schedule import VECTORS_PER_LINE, WARP, Schedule, Spread

_SMALL_BLOCK = 128
# Scattered axes that end in a run shorter than this are better read across the rows,
_SHORTEST_RUN = 6
# unless the input is so small that the cache serves what neighbouring rows leave.
_CACHED_BYTES = 8 << 20
# A thread reads a row this short by itself: the cache serves what its neighbours leave.
_SOLO_BYTES = 48
# In vectors: a shorter row is mostly ends.
_SHORTEST_PEELED = 4

# Items, lanes, parts and spread.
_Layout = tuple[int, int, int, Spread]


def suits(work: Work) -> bool:
    reduced = work.problem.reduced
    long_run = len(reduced) == 1 or reduced[-1] >= _SHORTEST_RUN
    is_cached = work.length >= 512 and work.rows * work.length * work.itemsize <= _CACHED_BYTES
    return work.rows == 1 or (work.inner == 1 and (long_run or (is_cached and work.rows >= 256)))


def schedule(work: Work) -> Schedule:
    problem = work.problem
    vector = gcd(work.width, problem.reduced[-1]) if work.inner == 1 else 1
    peel = (
        vector < work.width
        and work.length >= _SHORTEST_PEELED * work.width
        and work.inner == 1
        and len(problem.reduced) == 1
        and work.dense_bytes > 0
    )
    if peel:
        vector = work.width
    count = work.length // vector
    most = min(work.most_items(vector), 8)
    # Every lane must be able to take one peeled element. Two lanes' stores fill a 32-byte sector.
    least = vector if peel else 2 if count > 1 and vector == work.width and work.holds else 1
    least = max(least, min(WARP, floor_pow2(problem.picks // 2)))  # Picks lie side by side too.
    if (
        least == 1
        and work.length * work.itemsize <= _SOLO_BYTES
        and (count <= 4 or not work.is_small)
    ):
        return Schedule("ROWS", vector, min(most, 4, ceil_pow2(count)), 1, 2 * _SMALL_BLOCK)
    layout = _held(work, count, most, least, vector) if work.holds else _dealt(work, count, most)
    items, lanes, parts, spread = layout or _streamed(work, count, most, least, vector)
    block = (
        2 * _SMALL_BLOCK if lanes <= WARP and items * vector * work.itemsize < 32 else _SMALL_BLOCK
    )
    teams = 1 if parts > 1 else max(1, block // lanes)
    # So many float64 exponentials spill at 64 registers. Small blocks can afford more.
    spills = work.traits.score_bytes == 8 and items == 8 and (layout is None or parts == 1)
    most_threads = LARGE_BLOCK if spills and lanes <= LARGE_BLOCK // 2 else MAX_BLOCK
    return Schedule("ROWS", vector, items, lanes, teams, parts, spread, peel, 0, most_threads)


def _whole_warps(lanes: int) -> int:
    return ceil_pow2(lanes) if lanes <= WARP else lanes + -lanes % WARP


def _held(work: Work, count: int, most: int, least: int, vector: int) -> _Layout | None:
    """The row stays in registers between its two passes, if they can hold it."""
    # Few items a thread keep more warps in flight; many let a small team hold a long row.
    is_peeled, is_float64 = work.length % vector != 0, work.traits.score_bytes == 8
    few = 64 if is_peeled or is_float64 else 256  # Those take the registers that two would save.
    items = 2 if count <= few and vector == work.width else 4 if count <= 1280 else 8
    if is_float64 and is_peeled and not work.is_small:
        items = 8 if count > 16 else 4  # Each lane spends two exponentials on the row's ends.
    elif count <= least or (work.is_small and vector == 8 and count <= WARP):
        items = 1
    elif work.is_small and count <= 2 * LARGE_BLOCK:
        items = min(items, 2 if vector > 1 else 4)
    elif work.is_small:
        items = 4
    items = min(items, most, ceil_pow2(count))
    threads = ceil_div(count, items)
    shuns_clusters = work.limits.cluster == 1 or (is_float64 and work.fills_device(work.rows))
    alone = MAX_BLOCK if shuns_clusters else LARGE_BLOCK
    waves = work.rows * count // work.resident
    if threads <= alone and (waves >= 4 or count <= 1024 or shuns_clusters):
        return items, _whole_warps(max(least, threads)), 1, "BLOCK"
    items = min(most, 2 if waves < 3 else 4 if waves < (4 if is_peeled else 32) else 8)
    parts, spread = work.hold(
        ceil_div(count, items), LARGE_BLOCK if waves >= 10 else 2 * _SMALL_BLOCK
    )
    share = ceil_div(count, parts)
    share += -share % VECTORS_PER_LINE
    block = MAX_BLOCK if waves < 2 and share > MAX_BLOCK else LARGE_BLOCK
    items = min(most, max(items, ceil_pow2(ceil_div(share, block))))
    lanes = _whole_warps(max(WARP, ceil_div(share, items)))
    # A block that fills a processor leaves it idle while it merges, if others wait their turn.
    return (items, lanes, parts, spread) if lanes <= max(block, 7 * MAX_BLOCK // 8) else None


def _dealt(work: Work, count: int, most: int) -> _Layout | None:
    """A few long rows to reduce: clusters of small blocks spread them evenly, in one launch."""
    rows, processors = work.rows, work.limits.processors
    # One or two large blocks for each row do better where they come to a block for each processor.
    fits_exactly = any(0.8 * processors <= rows * parts <= processors for parts in (1, 2))
    if count <= 2048 or rows >= 1.5 * processors or fits_exactly or not work.traits.rounds:
        return None
    waves = ceil_div(rows * count, work.resident)
    items = min(most, 2 if waves <= 2 else 4 if waves <= 8 or work.traits.score_bytes else 8)
    threads = min(ceil_div(count, items), floor_pow2(3 * work.resident // (2 * rows)))
    parts, spread = work.hold(threads, _SMALL_BLOCK * (1 if rows > 8 else 2))
    lanes = min(LARGE_BLOCK, _whole_warps(max(WARP, ceil_div(threads, parts))))
    is_brief = count <= 3 * items * lanes * parts
    return (items, lanes, parts, spread) if parts > 1 and is_brief else None


def _streamed(work: Work, count: int, most: int, least: int, vector: int) -> _Layout:
    processors, is_narrow = work.limits.processors, work.is_narrow(vector)
    is_scattered = len(work.problem.reduced) > 1 and vector < work.width
    fills_once = work.fills_device(work.rows) and work.rows <= processors * (1 + is_narrow)
    # A float64 softmax does best in small blocks, whose threads may have more registers.
    is_roomy = work.traits.score_bytes == 8 and not fills_once
    if (work.traits.score_bytes and not is_roomy) or (is_scattered and work.rows >= 3 * processors):
        most = min(most, 4)  # A softmax needs registers of its own, and so do scattered addresses.
    elif vector == 1 and is_narrow:
        most = work.most_items(vector)
    elif work.state_bytes > 4 and vector >= 4:
        most = min(most, 4)  # Indices take registers too.
    # As few items as let all the threads run at once.
    items = max(2, ceil_pow2(ceil_div(work.rows * count, work.resident)))
    if count <= 4 * WARP:
        items = min(4 if count > 8 else 2, max(items, ceil_pow2(ceil_div(count, WARP))))
    elif count > 2 * LARGE_BLOCK and work.is_small:
        items = max(items, 4)
    items = min(items, most, ceil_pow2(count))
    block = MAX_BLOCK if fills_once else LARGE_BLOCK
    if (work.rows >= 3 * processors and not work.holds) or is_roomy:
        block = LARGE_BLOCK // 2
    lanes = max(least, min(block, ceil_pow2(ceil_div(count, items))))
    parts, spread = work.split(work.rows, lanes, vector, ceil_div(count, items * lanes))
    if spread == "GRID" and parts == 4 and count <= 64 * MAX_BLOCK and work.limits.cluster > 1:
        # A pair of blocks can be placed anywhere, so it saves the second launch at no cost.
        return min(items, 4), MAX_BLOCK, 2, "CLUSTER"
    return items, lanes, parts, spread
