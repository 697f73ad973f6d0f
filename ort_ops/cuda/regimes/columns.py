"""A strided axis: threads side by side own neighbouring rows, and lanes share the axis."""

from math import gcd

from ort_ops.cuda.regimes.work import (
    LARGE_BLOCK,
    MAX_BLOCK,
    WORKSPACE_BYTES,
    Work,
    ceil_div,
    ceil_pow2,
    floor_pow2,
)
from ort_ops.cuda.schedule import LINE_BYTES, WARP, Schedule, Spread

_BLOCK = 256
# A softmax down a longer axis is split between blocks, which must merge every row's state.
_LONG_AXIS = 1024
_LONGEST_CACHED_AXIS = 8192
# Of a thread's states, so that a block's fit the shared memory that every device has.
_STATES_BYTES = 64


def schedule(work: Work) -> Schedule:
    problem = work.problem
    side_by_side = problem.dense.kept[-1] == 1 and not problem.picks
    vector = 1
    if side_by_side:
        # Wider vectors save little, and their states cost registers.
        is_cheap = work.length <= _LONG_AXIS if work.holds else work.state_bytes <= 4
        most = 8 if is_cheap else 4
        most = min(most, work.width, floor_pow2(_STATES_BYTES // work.state_bytes))
        vector = gcd(most, problem.kept[-1])
    chosen = (_held(work, vector) or _cached(work, vector)) if work.holds else None
    return chosen or _streamed(work, vector)


def _teams(work: Work, vector: int, wanted: int) -> int:
    """About `wanted` threads side by side, or all of a narrow slab, which is then read in order."""
    run = max(1, min(work.inner, work.rows) // vector)
    if work.inner > 1 and run < 2 * wanted and work.length * run >= 2 * _BLOCK and run <= 64:
        return run
    return min(wanted, work.rows // vector)


def _held(work: Work, vector: int) -> Schedule | None:
    """The axis stays in registers between its two passes, if they can hold it."""
    length = work.length
    most = work.most_items(vector, across=True)
    if work.is_small and length <= 256:
        most = min(most, 4)
    elif vector > 1 and (length <= _LONG_AXIS or work.itemsize > 2):
        most = min(most, 8 if length > 16 else 4)
    elif 16 < length <= 128:
        most = min(most, 8)
    threads = ceil_div(length, most)
    line = LINE_BYTES // (vector * work.itemsize)
    narrowest = max(1, min(8, line // 4) if work.is_small else min(16, line // 2))
    teams = _teams(
        work,
        vector,
        max(
            floor_pow2(_BLOCK // threads),
            min(line, 8 if vector > 1 and length > _LONG_AXIS else 32),
        ),
    )
    largest = _largest_block(work, vector, LARGE_BLOCK)
    # A narrower strip is worth it if it saves a cluster, or a second read.
    room = largest if threads * narrowest <= largest else largest * work.limits.cluster
    if threads * teams > room >= threads * narrowest:
        teams = floor_pow2(room // threads) if work.is_small else _teams(work, vector, narrowest)
    parts, spread = work.hold(threads * teams, largest, teams * vector)
    lanes = ceil_div(ceil_div(length, parts), most)
    if lanes * teams > largest or (vector == 1 and parts > 4):
        return None
    # With single elements or float64, a second read from the cache beats a cluster's mail.
    is_costly = teams >= WARP if vector == 1 else work.traits.score_bytes == 8
    if parts > 1 and is_costly and work.fills_device(work.rows // (teams * vector)):
        return None
    items = min(most, ceil_pow2(ceil_div(length, parts * lanes)))
    return _schedule(vector, items, lanes, teams, parts, spread)


def _cached(work: Work, vector: int) -> Schedule | None:
    """Clusters keep so few rows in flight that the cache still has them for the second pass."""
    if vector > 1 or work.inner < 2 * WARP or work.itemsize == 8:
        return None
    lanes, items = _BLOCK // WARP, min(work.most_items(1, across=True), 32 // max(2, work.itemsize))
    parts, spread = work.hold(work.length, 1, WARP)
    is_long = lanes * items * parts < work.length <= _LONGEST_CACHED_AXIS
    is_busy = work.rows // WARP * parts >= 4 * work.limits.processors
    if parts < 8 or not is_busy or not is_long:
        return None
    return _schedule(1, items, lanes, WARP, parts, spread)


def _streamed(work: Work, vector: int) -> Schedule:
    columns = work.rows // vector
    is_light = vector * work.state_bytes <= 16 and columns <= 64 and not work.is_small
    most = 8 if work.is_narrow(vector) or is_light else 4
    if (
        vector == 1
        and work.is_narrow(1)
        and work.length > 128
        and not (work.holds or work.is_small)
    ):
        most = 16
    items = min(most, work.most_items(vector, across=True), ceil_pow2(work.length))
    chunks = ceil_div(work.length, items) if work.traits.rounds else 1
    lanes = _lanes_to_fill(work, vector, chunks)
    if work.holds and vector == 1:
        lanes = max(lanes, min(WARP, floor_pow2(chunks // 4)))  # Few rows in flight stay cached.

    line = max(1, min(WARP, LINE_BYTES // (vector * work.itemsize)))
    teams = _teams(work, vector, max(_BLOCK // lanes, line if lanes == WARP else 2 * line))
    # Narrower blocks reach every processor without a second launch.
    if columns < 0.85 * work.limits.processors * teams and work.fills_device(columns // line):
        teams = _teams(work, vector, line)
    if work.is_small and lanes * teams > LARGE_BLOCK:
        teams = _teams(work, vector, max(1, line // 2))

    blocks, largest = ceil_div(columns, teams), _largest_block(work, vector, MAX_BLOCK)
    if not work.fills_device(blocks) and chunks * teams > 2 * largest:
        largest = min(largest, LARGE_BLOCK)
    else:
        if 1 < blocks / work.limits.processors <= 1.5:
            largest = min(largest, LARGE_BLOCK)  # Or a few blocks would make a wave of their own.
        blocks = max(blocks, work.limits.processors)  # Splitting would not pay.
    # However many rows there are, a block is not tiny and a thread's walk is not endless.
    least = max(1, min(chunks, _BLOCK // 2 // teams), chunks // 32)
    lanes = max(1, min(max(lanes, least), largest // teams))
    turns = ceil_div(chunks, lanes)
    parts, spread = work.split(blocks, lanes * teams, vector, turns, teams * vector)
    return _schedule(vector, items, lanes, teams, parts, spread)


def _lanes_to_fill(work: Work, vector: int, chunks: int) -> int:
    """For one wave of threads that all fit at once, or so many that the last matters little."""
    columns = work.rows // vector
    if columns > work.resident // 2:
        lanes = min(ceil_div(chunks, 8), ceil_div(6 * work.resident, columns))
        return floor_pow2(max(lanes, chunks // 16))
    wave = work.resident * (1 + work.is_narrow(vector))
    return floor_pow2(min(ceil_pow2(chunks), wave * 3 // 2 // columns))


def _largest_block(work: Work, vector: int, limit: int) -> int:
    fitting = floor_pow2(WORKSPACE_BYTES // (vector * work.state_bytes))
    return min(limit, fitting, LARGE_BLOCK if vector > 4 else MAX_BLOCK)


def _schedule(
    vector: int, items: int, lanes: int, teams: int, parts: int, spread: Spread
) -> Schedule:
    most = LARGE_BLOCK if vector > 4 else MAX_BLOCK
    return Schedule("COLUMNS", vector, items, lanes, teams, parts, spread, max_threads=most)
