"""Merges a monoid's state between the lanes of vectors."""

from collections.abc import Sequence
from functools import reduce

from ort_ops.cpu.monoids import Monoid, State
from ort_ops.cpu.values import shuffle
from ort_ops.cpu.variant import LANES

# Hosts shuffle cheaply within 128 bits, so only the last round moves lanes between the halves.
_NEIGHBOURS = (0, 2, 8, 10, 4, 6, 12, 14)
_HALVES = (0, 1, 2, 3, 8, 9, 10, 11)


def narrow(monoid: Monoid, state: State) -> State:
    """A wide vector's state in `LANES` lanes."""
    while state[0].lanes > LANES:
        half = state[0].lanes // 2
        state = _merge_lanes(monoid, state, state, range(half), half)
    return state


def merge_each(monoid: Monoid, states: list[State]) -> State:
    """Lane n of the result merges all lanes of `states[n]`."""
    for lanes, distance in ((_NEIGHBOURS, 1), (_NEIGHBOURS, 1), (_HALVES, 4)):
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
