"""A long axis over a few columns that do not fill vectors: each slab is read as one run."""

from math import gcd

from ort_ops.cuda.regimes.work import (
    LARGE_BLOCK,
    MAX_BLOCK,
    WORKSPACE_BYTES,
    Work,
    ceil_div,
    ceil_pow2,
)
from ort_ops.cuda.schedule import WARP, Schedule, Spread

# Smaller slabs leave a thread too little to pay for handing over its slots.
_SMALLEST_SLAB_BYTES = 4 << 10
_SHORTEST_AXIS = 64
_SMALLEST_BLOCK = 40
# Reductions gain from this mapping only in blocks up to this size.
_LARGEST_REDUCING_BLOCK = 700


def suits(work: Work) -> bool:
    inner, length = work.inner, work.length
    return (
        inner > 1
        and length >= _SHORTEST_AXIS
        and length * inner * work.itemsize >= _SMALLEST_SLAB_BYTES // (1 + work.holds)
        and not (work.is_small and (inner > 16 or length < 256))
        and work.is_plain_slab
        and work.all_dense
        and work.problem.kept[-1] == inner
        and inner % _vector(work) != 0
    )


def schedule(work: Work) -> Schedule:
    vector = _vector(work)
    if work.holds:
        if held := _held(work, vector):
            return held
        if work.inner % 4:
            vector = 4  # Streaming needs two sets of slots.
    return _streamed(work, vector)


def _vector(work: Work) -> int:
    """8, 4, or 1 if neither will do: a block needs a lane for each position that may be peeled."""
    is_brief = work.is_small or work.length * work.inner < 4096
    for vector in (4,) if is_brief else (8, 4):
        threads = max(LARGE_BLOCK, vector * work.inner)
        most = MAX_BLOCK if work.holds else _LARGEST_REDUCING_BLOCK
        if vector <= work.width and threads <= min(
            most, _threads_in(WORKSPACE_BYTES, work, vector)
        ):
            return vector
    return 1


def _threads_in(shared_bytes: int, work: Work, vector: int) -> int:
    return shared_bytes // ((vector + 1) * work.state_bytes)


def _least_lanes(inner: int, vector: int) -> int:
    return max(vector // gcd(vector, inner), ceil_div(_SMALLEST_BLOCK, inner))


def _held(work: Work, vector: int) -> Schedule | None:
    """The slab stays in registers between its two passes, if they can hold it."""
    inner = work.inner
    slabs, count = work.rows // inner, work.length * inner // vector
    is_light = count <= 1024 or (slabs * count < 4 * work.resident and count <= 16384)
    items = min(4 if is_light else 8, work.most_items(vector))
    threads = ceil_div(count, items)
    largest = min(MAX_BLOCK, _threads_in(work.limits.shared_bytes, work, vector))
    alone = largest - inner if work.fills_device(slabs) else LARGE_BLOCK
    least = _least_lanes(inner, vector)
    block = LARGE_BLOCK if least * inner > LARGE_BLOCK // 2 else LARGE_BLOCK // 2
    parts, spread = work.hold(threads, threads if threads <= alone else block, inner)
    lanes = max(least, ceil_div(threads, parts * inner))
    if lanes * inner > (largest if parts == 1 else LARGE_BLOCK):
        return None
    return _schedule(vector, items, lanes, inner, parts, spread)


def _streamed(work: Work, vector: int) -> Schedule:
    inner = work.inner
    slabs, count = work.rows // inner, work.length * inner // vector
    is_heavy = work.traits.score_bytes or vector > 4
    items = min(4 if is_heavy or work.is_small else 8, work.most_items(vector))
    block = LARGE_BLOCK if slabs < 3 * work.limits.processors else LARGE_BLOCK // 2
    if slabs >= 12 * work.limits.processors and not work.holds:
        # Several turns for each thread spread the cost of handing over its slots.
        block = min(block, max(2 * WARP, ceil_pow2(count // (4 * items))))
    lanes = max(_least_lanes(inner, vector), min(block // inner, ceil_div(count, items * inner)))
    turns = ceil_div(count, items * lanes * inner)
    parts, spread = work.split(slabs, lanes * inner, vector, turns, inner)
    return _schedule(vector, items, lanes, inner, parts, spread)


def _schedule(
    vector: int, items: int, lanes: int, inner: int, parts: int, spread: Spread
) -> Schedule:
    most = LARGE_BLOCK if vector > 4 and lanes * inner <= LARGE_BLOCK else MAX_BLOCK
    return Schedule("SLABS", vector, items, lanes, inner, parts, spread, True, max_threads=most)
