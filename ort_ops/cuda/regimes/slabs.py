"""A long axis over a few columns that do not fill vectors: each slab is read as one run."""

from math import gcd

from ort_ops.cuda.regimes.work import LARGE_BLOCK, MAX_BLOCK, Work, ceil_div, floor_pow2
from ort_ops.cuda.schedule import Schedule, Spread

# Smaller slabs leave a thread too little to pay for handing over its slots.
_SMALLEST_SLAB_BYTES = 4 << 10
_SHORTEST_AXIS = 64
_WORKSPACE_BYTES = 40 << 10


def _vector(work: Work) -> int:
    """A block needs a lane for each peeled position, and room for a state for each element."""
    room = _WORKSPACE_BYTES // (LARGE_BLOCK * work.state_bytes) - 1
    is_brief = work.is_small or work.length * work.inner < 4096
    return floor_pow2(min(work.width, 4 if is_brief else 8, 700 // work.inner, room))


def suits(work: Work) -> bool:
    inner = work.inner
    return (
        inner > 1
        and work.length >= _SHORTEST_AXIS
        and work.length * inner * work.itemsize >= _SMALLEST_SLAB_BYTES // (1 + work.holds)
        and not (work.is_small and (inner > 16 or work.length < 256))
        and work.is_plain_slab
        and work.all_dense
        and work.problem.kept[-1] == inner
        and inner % (vector := _vector(work)) != 0
        and vector > 2
    )


def schedule(work: Work) -> Schedule:
    inner, vector = work.inner, _vector(work)
    slabs, count = work.rows // inner, work.length * inner // vector
    least = max(vector // gcd(vector, inner), ceil_div(40, inner))
    items = min(8, work.most_items(vector))
    if work.holds:
        if count <= 1024 or (slabs * count < 4 * work.resident and count <= 16384):
            items = min(items, 4)
        threads = ceil_div(count, items)
        parts, spread = work.hold(
            threads, LARGE_BLOCK if threads <= LARGE_BLOCK else LARGE_BLOCK // 2
        )
        lanes = max(least, ceil_div(count, parts * items * inner))
        if lanes * inner <= LARGE_BLOCK:
            return _schedule(vector, items, lanes, inner, parts, spread)
        vector = min(vector, 4) if inner % 4 else vector
        count = work.length * inner // vector
    items = min(items, 4 if work.traits.score_bytes else 8)
    block = LARGE_BLOCK if slabs < 3 * work.limits.processors else LARGE_BLOCK // 2
    if work.is_small:
        items = min(items, 4)
    lanes = max(least, min(block // inner, ceil_div(count, items * inner)))
    parts, spread = work.split(slabs, ceil_div(count, items * lanes * inner))
    return _schedule(vector, items, lanes, inner, parts, spread)


def _schedule(
    vector: int, items: int, lanes: int, inner: int, parts: int, spread: Spread
) -> Schedule:
    roomy = vector > 4 and lanes * inner <= LARGE_BLOCK
    most = LARGE_BLOCK if roomy else MAX_BLOCK
    return Schedule("SLABS", vector, items, lanes, inner, parts, spread, True, max_threads=most)
