"""Turns a schedule into a variant and the launches of it."""

from collections.abc import Callable
from math import gcd, prod
from operator import mul

from ort_ops.cuda.schedule import VECTOR_BYTES, VECTORS_PER_LINE, WARP, Limits, Schedule, Variant
from ort_ops.cuda.traits import Traits, state_bytes, traits_of
from ort_ops.ops.problem import Problem
from ort_ops.runtime.plan import Launch

_FIRST_ARCHITECTURE_WITH_OVERLAP = 90
# MAX_ROUNDS bells, in parts.cuh.
_BELLS_BYTES = 16
_PICKS_PER_THREAD = 2
# A pick costs about as much as folding this many elements from the cache.
_ELEMENTS_PER_PICK = 4


def needs_wide_index(problem: Problem) -> bool:
    """32-bit indices serve below 2^31, which leaves room to step past a row's end."""
    if problem.picks:  # A gather's rows may be only a corner of its data.
        sizes = (*problem.kept, max(problem.reduced[0], problem.picks))
        reaches = [sum(map(mul, sizes, kept + reduced)) for kept, reduced in problem.strides]
        return max(prod(sizes), *reaches) >= 1 << 31
    return prod(problem.kept) * (prod(problem.reduced) or 1) >= 1 << 31


def make_launches(
    problem: Problem, schedule: Schedule, limits: Limits, compiled: Callable[[Variant], int]
) -> tuple[list[Launch], int]:
    """The launches, and the scratch bytes that they need."""
    body, kept, reduced, _, addresses, strides, picks, scratch = problem
    mapping, vector, items, lanes, teams, parts, spread, peel, tile_rows, max_threads = schedule
    traits = traits_of(body)
    rows, length = prod(kept), prod(reduced)
    wide_index = needs_wide_index(problem)
    operands = _describe_operands(problem, schedule, traits)
    walkers, items_per_part, peel_mask = _walk(schedule, length)
    held = traits.rereads and spread != "GRID" and items_per_part <= items * walkers
    # Where threads handle little, constant offsets and no merging are worth another variant.
    fixed_lanes = lanes if lanes == 1 or tile_rows else 0
    function = compiled(
        Variant(
            body, mapping, vector, items, fixed_lanes, spread, peel, held, wide_index,
            len(kept), len(reduced), operands, max_threads,
        )
    )  # fmt: skip

    # Shared memory holds the block's workspace, then its bells and mailboxes, or its tiles.
    across = mapping == "COLUMNS" or mapping == "SLABS"
    block_rows = teams * vector if mapping == "COLUMNS" else teams
    state = state_bytes(body, wide_index)
    slots = (vector + (mapping == "SLABS")) * lanes * teams if across and lanes > 1 else WARP
    shared_bytes = workspace_bytes = slots * state + -slots * state % VECTOR_BYTES
    if spread == "CLUSTER":
        shared_bytes += _BELLS_BYTES + traits.rounds * parts * block_rows * state
    tile_offsets = [0] * len(operands)
    for operand, (_, source) in enumerate(operands if tile_rows else ()):
        if source == "STAGED":
            tile_offsets[operand] = shared_bytes
            size = tile_rows * length * traits.itemsizes[operand]
            shared_bytes += size + -size % VECTOR_BYTES + VECTOR_BYTES

    # These mirror `Arguments` in operands.cuh, from `rows` on.
    words = [rows, length, picks, parts, items_per_part, peel_mask, tile_rows, workspace_bytes]
    for size in (walkers, *kept, *reduced):
        # n / size = (high word of n * multiplier, plus n) >> shift, with the multiplier's low word.
        shift = (size - 1).bit_length()
        words += (size, 0 if wide_index or not size else (1 << 32 + shift) // size + 1, shift)
    for kept_strides, reduced_strides in strides:
        words += kept_strides + reduced_strides
    words += tile_offsets

    blocks = -(-rows // (tile_rows or block_rows))
    height = parts
    if spread != "CLUSTER" and not (spread == "GRID" and body.stores_elements):
        # The last launch has no parts to walk, or one that every block walks for itself.
        height = _picking_blocks(problem, schedule, blocks, limits) if picks else 1
    last = Launch(
        function,
        (*addresses, scratch),
        [traits.rounds if spread == "GRID" else 0, *words],
        (blocks, height),
        (teams, lanes) if across else (lanes, teams),
        shared_bytes,
        parts if spread == "CLUSTER" else 1,
        limits.architecture >= _FIRST_ARCHITECTURE_WITH_OVERLAP,
    )
    if spread != "GRID":
        return [last], 0
    earlier = [last._replace(words=[n, *words], grid=(blocks, parts)) for n in range(traits.rounds)]
    return [*earlier, last], traits.rounds * rows * parts * state


def _picking_blocks(problem: Problem, schedule: Schedule, blocks: int, limits: Limits) -> int:
    """How many blocks share a row's picks. Only those join that would otherwise be idle."""
    idle = limits.resident // (blocks * max(schedule.lanes * schedule.teams, WARP))
    useful = problem.picks // (_PICKS_PER_THREAD * schedule.lanes)
    if schedule.spread == "BLOCK" and problem.body.softmax is not None:
        # Each folds the row again, which must not cost more than its share of the picks.
        useful = min(useful, _ELEMENTS_PER_PICK * problem.picks // (problem.reduced[0] or 1))
    return max(1, min(idle, useful))


def _walk(schedule: Schedule, length: int) -> tuple[int, int, int]:
    """How many threads take turns at a part's items, how many those are, and the peel's mask."""
    vector, lanes, parts = schedule.vector, schedule.lanes, schedule.parts
    if schedule.mapping == "COLUMNS":
        return lanes, -(-length // parts), 0
    if schedule.mapping == "SLABS":
        inner = schedule.teams
        walkers, items, granule = lanes * inner, length * inner // vector, inner
        alignment = vector // gcd(vector, inner)
    else:
        walkers, items, granule = lanes, length // vector, VECTORS_PER_LINE
        # Peeling to a whole cache line keeps each warp's loads and stores within full lines.
        alignment = min(1 << lanes.bit_length() - 1, vector * VECTORS_PER_LINE)
    if parts > 1:
        items = -(-items // (parts * granule)) * granule
    return walkers, items, alignment - 1


def _describe_operands(
    problem: Problem, schedule: Schedule, traits: Traits
) -> tuple[tuple[str, str], ...]:
    """Each operand's Access and Source, as operands.cuh names them."""
    mapping, dense = schedule.mapping, problem.dense
    read_count = len(problem.strides) - len(problem.body.stores) if problem.reduced[0] else 0
    descriptions = []
    for operand, strides in enumerate(problem.strides):
        is_dense = strides == dense and operand in traits.per_element
        if is_dense and mapping == "SLABS":
            descriptions.append(("PACKED", "FLAT"))
            continue
        kept, reduced = strides
        along, others = (kept, reduced) if mapping == "COLUMNS" else (reduced, kept)
        if along[-1] != 1:
            access = "STRIDED" if along[-1] else "REPEATED"
        elif is_dense if schedule.peel else gcd(*along[:-1], *others) % schedule.vector == 0:
            access = "PACKED"
        else:
            access = "STRIDED"
        if is_dense and mapping == "TILES":
            source = "STAGED"
        else:
            source = "PER_ROW" if operand < read_count and not any(reduced) else "GLOBAL"
        descriptions.append((access, source))
    return tuple(descriptions)
