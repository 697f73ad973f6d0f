"""Merges a monoid's state between the lanes of vectors."""

from collections.abc import Sequence
from functools import reduce

from ort_ops.cpu.monoids import Monoid, State
from ort_ops.cpu.values import shuffle
from ort_ops.cpu.variant import LANES
from ort_ops.ops.dtypes import ITEMSIZE

# Rounds that halve the number of vectors: which lanes of two are kept, and how far their partners
# are. Hosts shuffle cheaply within 128 bits, so only the last round moves lanes further.
_HALVES = (0, 1, 2, 3, 8, 9, 10, 11), 4
_NEIGHBOURS = (0, 2, 8, 10, 4, 6, 12, 14), 1
_ROUNDS = _NEIGHBOURS, _NEIGHBOURS, _HALVES
# With 8-byte lanes, a vector's halves are whole registers.
_ROUNDS_OF_8_BYTES = _HALVES, ((0, 8, 2, 10, 4, 12, 6, 14), 1), ((0, 1, 8, 9, 4, 5, 12, 13), 2)


def narrow(monoid: Monoid, state: State) -> State:
    """A wide vector's state in `LANES` lanes."""
    while state[0].lanes > LANES:
        half = state[0].lanes // 2
        state = _merge_lanes(monoid, state, state, range(half), half)
    return state


def merge_each(monoid: Monoid, states: list[State]) -> State:
    """Lane n of the result merges all lanes of `states[n]`."""
    rounds = _ROUNDS
    if ITEMSIZE[states[0][0].dtype] == 8:
        rounds, states = _ROUNDS_OF_8_BYTES, [states[n] for n in (0, 4, 1, 5, 2, 6, 3, 7)]
    for lanes, distance in rounds:
        pairs = zip(states[::2], states[1::2], strict=True)
        states = [_merge_lanes(monoid, first, second, lanes, distance) for first, second in pairs]
    return states[0]


def merge_interleaved(monoid: Monoid, states: list[State], first_row: int) -> State:
    """The rows from `first_row` on, where as many rows as `states` take turns in their lanes."""
    rows, windows = len(states), []
    for element in range(LANES):
        vector, lane = divmod(first_row + element * rows, LANES)
        windows.append(
            _pick(states[vector], states[(vector + 1) % rows], range(lane, lane + LANES))
        )
    return reduce(monoid.merge, windows)


def _merge_lanes(
    monoid: Monoid, first: State, second: State, lanes: Sequence[int], distance: int
) -> State:
    """Merges each of `lanes` with the one `distance` after it."""
    partners = [lane + distance for lane in lanes]
    return monoid.merge(_pick(first, second, lanes), _pick(first, second, partners))


def _pick(first: State, second: State, lanes: Sequence[int]) -> State:
    return [shuffle(left, right, lanes) for left, right in zip(first, second, strict=True)]
