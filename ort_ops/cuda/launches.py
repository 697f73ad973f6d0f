"""Turns a schedule into a variant and the launches of it."""

from collections.abc import Callable
from math import gcd, prod
from operator import mul

from ort_ops.cuda.schedule import VECTOR_BYTES, VECTORS_PER_LINE, WARP, Limits, Schedule, Variant
from ort_ops.cuda.traits import state_bytes, traits_of
from ort_ops.ops.dtypes import ITEMSIZE
from ort_ops.ops.problem import Problem
from ort_ops.runtime.plan import Launch

_FIRST_ARCHITECTURE_WITH_OVERLAP = 90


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
    across = mapping in ("COLUMNS", "SLABS")
    walkers, item_count, granule = lanes, length // vector, VECTORS_PER_LINE
    # Peeling to a whole cache line keeps each warp's loads and stores within full lines.
    peel_mask = min(1 << lanes.bit_length() - 1, vector * VECTORS_PER_LINE) - 1
    if mapping == "COLUMNS":
        item_count, granule = length, 1
    elif mapping == "SLABS":
        walkers, item_count, granule = lanes * teams, length * teams // vector, teams
        peel_mask = vector // gcd(vector, teams) - 1
    items_per_part = -(-item_count // parts)
    if parts > 1:
        items_per_part += -items_per_part % granule
    wide_index = needs_wide_index(problem)
    operands = _describe_operands(problem, schedule)
    variant = Variant(
        body,
        mapping,
        vector,
        items,
        # Where threads handle little, constant offsets and no merging are worth another variant.
        lanes if lanes == 1 or tile_rows else 0,
        spread,
        peel,
        traits.rereads and spread != "GRID" and items_per_part <= items * walkers,
        wide_index,
        len(kept),
        len(reduced),
        operands,
        max_threads,
    )

    block_rows = teams * vector if mapping == "COLUMNS" else teams
    state = state_bytes(body, wide_index)
    slots = vector + 1 if mapping == "SLABS" else vector
    shared_bytes = workspace_bytes = state * (
        slots * lanes * teams if across and lanes > 1 else WARP
    )
    if spread == "CLUSTER":
        shared_bytes += traits.rounds * parts * block_rows * state
    tile_offsets = [0] * len(operands)
    if tile_rows:
        for operand, description in enumerate(operands):
            if description.endswith("STAGED"):
                tile_offsets[operand] = shared_bytes
                size = tile_rows * length * ITEMSIZE[body.operand_types[operand]]
                shared_bytes += size + -size % VECTOR_BYTES + VECTOR_BYTES

    words = [rows, length, picks, parts, items_per_part, peel_mask, tile_rows, workspace_bytes]
    for size in (walkers, *kept, *reduced):
        shift = (size - 1).bit_length()
        words += (size, 0 if wide_index or not size else (1 << 32 + shift) // size + 1, shift)
    for kept_strides, reduced_strides in strides:
        words += kept_strides + reduced_strides
    words += tile_offsets

    function = compiled(variant)
    phases = traits.rounds + 1 if spread == "GRID" else 1
    launches = [
        Launch(
            function,
            (*addresses, scratch),
            [phase, *words],
            (
                -(-rows // (tile_rows or block_rows)),
                # The last phase only merges, unless it has every element to write.
                1 if phase == traits.rounds and phase and not body.stores_elements else parts,
            ),
            (teams, lanes) if across else (lanes, teams),
            shared_bytes,
            parts if spread == "CLUSTER" else 1,
            limits.architecture >= _FIRST_ARCHITECTURE_WITH_OVERLAP,
        )
        for phase in range(phases)
    ]
    return launches, (phases - 1) * rows * parts * state


def _describe_operands(problem: Problem, schedule: Schedule) -> tuple[str, ...]:
    """Each operand's Access and Source, as operands.cuh names them."""
    body, mapping, vector = problem.body, schedule.mapping, schedule.vector
    per_element = traits_of(body).per_element
    read_count = len(problem.strides) - len(body.stores)
    descriptions = []
    for operand, strides in enumerate(problem.strides):
        kept, reduced = strides
        is_dense = operand in per_element and strides == problem.dense
        step, others = (
            (kept[-1], kept[:-1] + reduced)
            if mapping == "COLUMNS"
            else (reduced[-1], kept + reduced[:-1])
        )
        if is_dense and mapping == "SLABS":
            descriptions.append("PACKED, FLAT")
            continue
        if step == 0:
            access = "REPEATED"
        elif step == 1 and (is_dense if schedule.peel else gcd(*others) % vector == 0):
            access = "PACKED"
        else:
            access = "STRIDED"
        if is_dense and mapping == "TILES":
            source = "STAGED"
        elif operand < read_count and not any(reduced) and problem.reduced[0]:
            source = "PER_ROW"
        else:
            source = "GLOBAL"
        descriptions.append(f"{access}, {source}")
    return tuple(descriptions)
