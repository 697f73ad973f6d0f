"""Short rows and small slabs that do not fill vectors: many of them go through shared memory."""

from ort_ops.cuda.regimes.work import Work, ceil_div, ceil_pow2, floor_pow2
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
        if length * inner * work.dense_bytes > _LARGEST_SLAB_BYTES or (length <= 8 and not stores):
            return False
        in_vectors = inner % work.width == 0 and work.width > 1
        return inner * itemsize < (32 if in_vectors else 512 if stores else 128)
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
    slabs = max(1, _TILE_BYTES * (1 + work.holds) // slab_bytes)
    lanes = ceil_pow2(
        ceil_div(length, most if work.holds and work.itemsize < 8 else 64 // min(work.itemsize, 2))
    )
    lanes = min(
        _BLOCK, max(lanes, min(floor_pow2(_BLOCK // (slabs * inner)), floor_pow2(length // 8)))
    )
    teams = _BLOCK // lanes
    if teams >= inner:
        # Whole turns of the block, or nearly.
        slabs = max(1, round(slabs * inner / teams)) * teams // inner
    items = min(most if work.holds else min(most, 8), max(2, ceil_pow2(ceil_div(length, lanes))))
    return Schedule("TILES", 1, items, lanes, teams, tile_rows=slabs * inner)
