"""Short rows and small slabs that do not fill vectors: many of them go through shared memory."""

from ort_ops.cuda.regimes.work import WORKSPACE_BYTES, Work, ceil_div, ceil_pow2, floor_pow2
from ort_ops.cuda.schedule import Schedule

_BLOCK = 128
_TILE_BYTES = 8 << 10
_LARGEST_SLAB_BYTES = 12 << 10


def suits(work: Work) -> bool:
    length, inner, itemsize = work.length, work.inner, work.itemsize
    if length < 2 or work.is_small or not work.is_plain_slab:
        return False
    stores = work.problem.body.stores_elements
    if inner > 1:
        # Down so short an axis, the cache joins neighbouring threads' accesses just as well.
        is_short = length <= (8 if not stores else 6 if itemsize == 2 else 0)
        if length * inner * work.dense_bytes > _LARGEST_SLAB_BYTES or is_short:
            return False
        if inner % min(work.width, 4) == 0 and work.width > 1:
            return inner * itemsize < 32
        return inner * itemsize < (
            128 if not stores else 256 if length <= 16 or itemsize < 4 else 512
        )
    row_bytes = length * itemsize
    if length % work.width == 0 and work.width > 1:
        return False
    # The shortest rows need no help: the cache joins the loads and stores of neighbouring threads.
    if (row_bytes == 8 or (row_bytes < 16 and itemsize > 2)) if stores else row_bytes <= 32:
        return False
    # The longest have enough whole vectors to pay for peeling their ends.
    return length < (48 if stores else 16 * work.width if itemsize < 4 else 48)


def schedule(work: Work) -> Schedule:
    length, inner = work.length, work.inner
    most = work.most_items(1)
    slab_bytes = length * inner * work.dense_bytes
    # Merging narrow elements' indices costs as much as reading them, so fewer lanes share a row.
    merges_slowly = not work.holds and inner > 1 and work.itemsize <= 2 and work.state_bytes > 4
    # Smaller tiles where there would be too few to hide one another's waits.
    even_share = work.rows * length * work.dense_bytes // (12 * work.limits.processors)
    tile_bytes = _TILE_BYTES * (1 + (work.holds or merges_slowly))
    slabs = max(1, min(tile_bytes, max(_TILE_BYTES, even_share)) // slab_bytes)
    if work.holds and (work.itemsize < 8 or length <= 32):
        per_lane = most
    else:
        per_lane = 64 // min(work.itemsize, 2) * (1 + merges_slowly)
    lanes = ceil_pow2(ceil_div(length, per_lane))
    lanes = min(
        _BLOCK, max(lanes, min(floor_pow2(_BLOCK // (slabs * inner)), floor_pow2(length // 8)))
    )
    teams = _BLOCK // lanes
    if teams >= inner:
        # Whole turns of the block, or nearly.
        slabs = max(1, round(slabs * inner / teams)) * teams // inner
    slabs = min(slabs, max(1, WORKSPACE_BYTES // slab_bytes))
    items = min(most if work.holds else min(most, 8), max(2, ceil_pow2(ceil_div(length, lanes))))
    return Schedule("TILES", 1, items, lanes, teams, tile_rows=slabs * inner)
