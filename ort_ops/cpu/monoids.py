"""The reductions, each written once for every mapping.

A row is folded a segment at a time, in a narrow and fast *state*. Each segment's state is then
promoted to a *total*, which for long rows has wider types, and the totals are merged.
"""

import math
from abc import ABC, abstractmethod

import numpy as np

from ort_ops.cpu.functions import maximum
from ort_ops.cpu.values import Value, at_least, at_most, constant, select
from ort_ops.ops.dtypes import FLOATS, ITEMSIZE, SIGNED, compute_type
from ort_ops.ops.problem import Node

State = list[Value]


class Monoid(ABC):
    def __init__(self, dtype: str, long_rows: bool) -> None:
        self.dtype, self.long_rows = dtype, long_rows

    @abstractmethod
    def identity(self) -> State: ...

    @abstractmethod
    def merge(self, left: State, right: State) -> State:
        """Joins two states, or two totals, in either order."""

    def add(self, state: State, x: Value, index: Value, fresh: Value | None) -> State:
        """`index` counts from the segment's start. Lanes that are not `fresh` are repeats."""
        return self.merge(state, [x])

    def promote(self, state: State, segment_start: Value) -> State:
        return state

    def result(self, total: State) -> Value:
        return total[0]


def _lowest(dtype: str) -> Value:
    return constant(-math.inf if dtype in FLOATS else np.iinfo(dtype).min, dtype)


def _integer_as_wide_as(dtype: str) -> str:
    """It can use a comparison's mask without repacking the lanes."""
    return "int64" if ITEMSIZE[dtype] == 8 else "int32"


def _once(x: Value, fresh: Value | None) -> Value:
    return x if fresh is None else select(fresh, x, 0)


class Max(Monoid):
    def identity(self) -> State:
        return [_lowest(self.dtype)]

    def merge(self, left: State, right: State) -> State:
        return [maximum(left[0], right[0])]


class Peak(Monoid):
    """What a softmax subtracts: the largest number, but never -inf, and blind to NaN.

    A part of a row may be all -inf, and a NaN reaches the result through the sum anyway.
    """

    def identity(self) -> State:
        return [constant(float(np.finfo(self.dtype).min), self.dtype)]

    def merge(self, left: State, right: State) -> State:
        return [at_least(left[0], right[0])]


class FloatSum(Monoid):
    def identity(self) -> State:
        return [constant(0, self.dtype)]

    def merge(self, left: State, right: State) -> State:
        return [left[0] + right[0]]

    def add(self, state: State, x: Value, index: Value, fresh: Value | None) -> State:
        return self.merge(state, [_once(x, fresh)])

    def promote(self, state: State, segment_start: Value) -> State:
        return [value.astype("float64") for value in state] if self.long_rows else state

    def result(self, total: State) -> Value:
        return total[0].astype(self.dtype)


class SumBesideLargest(FloatSum):
    """Of numbers from 0 up: the sum of all but the largest, and that one."""

    def identity(self) -> State:
        return super().identity() * 2

    def merge(self, left: State, right: State) -> State:
        return self._admit([left[0] + right[0], left[1]], right[1])

    def add(self, state: State, x: Value, index: Value, fresh: Value | None) -> State:
        return self._admit(state, _once(x, fresh))

    @staticmethod
    def _admit(state: State, x: Value) -> State:
        rest, largest = state
        # In this order a NaN goes to the sum, where it stays.
        return [rest + at_most(x, largest), at_least(largest, x)]


class IntegerSum(Monoid):
    """Exact, and clamped at the end.

    A state is the sum modulo 2^64 and the sum of the elements' upper 32 bits; a total is the low
    and the high word of the 128-bit sum, told apart by its unsigned low word.
    """

    def identity(self) -> State:
        return [constant(0), constant(0)]

    def add(self, state: State, x: Value, index: Value, fresh: Value | None) -> State:
        x = _once(x, fresh)
        upper = (x >> 32).view("int64") if ITEMSIZE[self.dtype] == 8 else constant(0)
        return [state[0] + x.astype("int64"), state[1] + upper]

    def merge(self, left: State, right: State) -> State:
        low, high = left[0] + right[0], left[1] + right[1]
        return [low, high + (low < left[0]).astype("int64") if low.dtype == "uint64" else high]

    def promote(self, state: State, segment_start: Value) -> State:
        wrapped, upper = state
        # A segment is short, so what its upper halves leave of the sum fits in 64 bits.
        lower = wrapped - (upper << 32)
        return [wrapped.view("uint64"), (upper + (lower >> 32)) >> 32]

    def result(self, total: State) -> Value:
        low, high = total
        narrowed = low.astype(self.dtype)
        extended = narrowed.astype("int64")
        sign = extended >> 63 if self.dtype in SIGNED else constant(0)
        fits = (extended == low.view("int64")) & (high == sign)
        limits = np.iinfo(self.dtype)
        return select(fits, narrowed, select(high < 0, _lowest(self.dtype), limits.max))


class ArgMax(Monoid):
    """NaN counts as largest. The identity's index of 0 only wins where every element ties."""

    def __init__(self, dtype: str, long_rows: bool, last_wins: bool) -> None:
        super().__init__(dtype, long_rows)
        self.last_wins = last_wins

    def identity(self) -> State:
        return [_lowest(self.dtype), constant(0, _integer_as_wide_as(self.dtype))]

    @staticmethod
    def _beats(challenger: Value, holder: Value) -> Value:
        return challenger.compare(">", holder, if_nan=True) & (holder == holder)

    def add(self, state: State, x: Value, index: Value, fresh: Value | None) -> State:
        best, best_index = state
        wins = ~self._beats(best, x) if self.last_wins else self._beats(x, best)
        return [select(wins, x, best), select(wins, index.astype(best_index.dtype), best_index)]

    def merge(self, left: State, right: State) -> State:
        wins_tie = right[1] > left[1] if self.last_wins else right[1] < left[1]
        wins = self._beats(right[0], left[0]) | (wins_tie & ~self._beats(left[0], right[0]))
        return [select(wins, new, old) for old, new in zip(left, right, strict=True)]

    def promote(self, state: State, segment_start: Value) -> State:
        index = state[1].astype("int64") if self.long_rows else state[1]
        return [state[0], index + segment_start.astype(index.dtype)]

    def result(self, total: State) -> Value:
        return total[1]


def monoid_for(node: Node, input_type: str, long_rows: bool) -> Monoid:
    dtype = compute_type(input_type)
    if node.op == "ArgMax":
        return ArgMax(dtype, long_rows, last_wins=bool(node.value))
    if node.op == "ReduceMax":
        return Max(dtype, long_rows)
    return (FloatSum if dtype in FLOATS else IntegerSum)(dtype, long_rows)
