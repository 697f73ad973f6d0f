"""Short rows and small slabs that do not fill vectors: many of them go through shared memory."""

from ort_ops.cuda.regimes.work import Work, ceil_div, ceil_pow2, floor_pow2
from ort_ops.cuda.schedule import Schedule

_BLOCK = 128
_TILE_BYTES = 8 << 10
_LARGEST_SLAB_BYTES = 12 << 10
# Longer rows have enough whole vectors to pay for peeling their ends.
_LONGEST_ROW = 64
# Without stores, threads may read this much each straight from global memory.
_DIRECT_BYTES = 48


def suits(work: Work) -> bool:
    length, inner = work.length, work.inner
    if length < 2 or not work.is_plain_slab:
        return False
    stores = work.problem.body.stores_elements
    if inner == 1:
        if length % work.width == 0 and work.width > 1:
            return False
        if length * work.itemsize <= (16 if stores and work.itemsize > 2 else 0 if stores else _DIRECT_BYTES):
            return False
        return length <= max(_LONGEST_ROW, 8 * work.width)
    if length * inner * work.dense_bytes > _LARGEST_SLAB_BYTES or (length <= 8 and not stores):
        return False
    in_vectors = inner % work.width == 0 and work.width > 1
    return inner * work.itemsize < (32 if in_vectors else 128)


def schedule(work: Work) -> Schedule:
    length, inner = work.length, work.inner
    most = min(work.most_items(1), 8 if work.itemsize == 8 else 16)
    slab_bytes = length * inner * work.dense_bytes
    # Small problems take small tiles, to reach every processor.
    slabs = max(1, min(_TILE_BYTES // slab_bytes, work.rows // inner // work.limits.processors))
    lanes = ceil_pow2(ceil_div(length, most if work.holds else 64))
    lanes = min(_BLOCK, max(lanes, min(floor_pow2(_BLOCK // (slabs * inner)), floor_pow2(length // 8))))
    teams = _BLOCK // lanes
    if teams >= inner:
        # Whole turns of the block, or nearly.
        slabs = max(1, round(slabs * inner / teams)) * teams // inner
    items = min(most if work.holds else min(most, 8), max(2, ceil_pow2(ceil_div(length, lanes))))
    return Schedule("TILES", 1, items, lanes, teams, tile_rows=slabs * inner)
