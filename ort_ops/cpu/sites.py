"""Covers a dimension with vectors, and reads and writes operands under their lanes.

There are no masked accesses, which most hosts lack or run slowly. The last vector steps back to
overlap the one before; where a dimension is shorter than a vector, lanes repeat its last element.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from ort_ops.cpu.control import CACHE_LINE, Pointer, loop
from ort_ops.cpu.values import (
    Value,
    at_most,
    constant,
    integers,
    opaque,
    pack,
    select,
    shuffle,
)
from ort_ops.cpu.variant import LANES, Access
from ort_ops.ops.dtypes import ITEMSIZE


class Span(NamedTuple):
    """One vector's place in a dimension."""

    slot: Value
    """Its place in tables, where vectors never overlap."""
    start: Value
    lanes: int
    fresh: Value | None = None
    """Which lanes are not repeats; None for all."""
    last_lane: Value | None = None
    """The lanes after this one repeat it."""

    def lane(self, number: int) -> Value:
        lane = constant(number)
        return lane if self.last_lane is None else at_most(lane, self.last_lane)

    def indices(self) -> Value:
        lanes = integers(range(self.lanes))
        if self.last_lane is not None:
            lanes = at_most(lanes, self.last_lane.astype("int32"))
        return lanes + self.start.astype("int32")


def whole_spans(size: Value, lanes: int) -> Iterator[Span]:
    for slot in loop(0, size & -lanes, lanes):
        yield Span(slot, slot, lanes)


def overlapping_spans(size: Value, first: Value | int = 0) -> Iterator[Span]:
    """For a dimension that fills at least one vector."""
    for slot in loop(first, size, LANES):
        start = at_most(slot, size - LANES)
        yield Span(slot, start, LANES, integers(range(LANES)) >= (slot - start).astype("int32"))


def clamped_spans(size: Value, first: Value | int = 0) -> Iterator[Span]:
    for slot in loop(first, size, LANES):
        last_lane = size - slot - 1
        yield Span(
            slot, slot, LANES, integers(range(LANES)) <= last_lane.astype("int32"), last_lane
        )


@dataclass(frozen=True, eq=False)
class Site:
    """A vector of rows, or of elements, in every operand."""

    span: Span
    origins: Sequence[Pointer]
    """Where the lanes' dimension starts."""
    strides: Sequence[Value]
    accesses: Sequence[Access]
    row: Value
    """The slot in the tile's tables."""
    lane_rows: Sequence[int]
    """Each lane's row, counted from there; just (0,) if all lanes share it."""
    stash_slot: Value | int = 0
    sweep: Sequence[Value] = ()
    """For strided lanes: offsets that take a loop's prefetches through memory in order."""

    def moved(self, steps: Value, strides: Sequence[Value]) -> "Site":
        """The same lanes, further along another dimension."""
        pairs = zip(self.origins, strides, strict=True)
        return replace(self, origins=[origin.at(steps * stride) for origin, stride in pairs])

    def load(self, operand: int) -> Value:
        access = self.accesses[operand]
        if access is Access.STRIDED:
            return pack([self.address(operand, lane).load() for lane in range(self.span.lanes)])
        return self.address(operand).load(self.span.lanes if access is Access.CONTIGUOUS else 1)

    def store(self, operand: int, value: Value) -> None:
        if self.accesses[operand] is Access.CONTIGUOUS:
            self.address(operand).store(value.spread(self.span.lanes))
            return
        lanes = range(self.span.lanes)
        # A real lane must be written after those that share its address.
        for lane in lanes if self.span.last_lane is None else reversed(lanes):
            self.address(operand, lane).store(value[lane])

    def update(self, operand: int, value: Value) -> None:
        """Stores only the fresh lanes: the others may have been computed from their own results."""
        if self.span.fresh is not None:
            # Or LLVM would turn this into a masked store.
            old = opaque(self.load(operand).spread(self.span.lanes))
            value = select(self.span.fresh, value, old)
        self.store(operand, value)

    def prefetch(self, operand: int, distance: Value | int) -> None:
        if self.accesses[operand] is Access.CONTIGUOUS:
            ahead = self.address(operand).at(distance)
            for offset in range(0, self.span.lanes, CACHE_LINE // ITEMSIZE[ahead.dtype]):
                ahead.at(offset).prefetch()
        elif self.accesses[operand] is Access.STRIDED and self.sweep:
            self.address(operand).at(self.sweep[operand] + distance).prefetch()

    def address(self, operand: int, lane: int = 0) -> Pointer:
        origin, access = self.origins[operand], self.accesses[operand]
        if access is Access.BROADCAST:
            return origin
        stride = constant(1) if access is Access.CONTIGUOUS else self.strides[operand]
        first = origin.at(self.span.start * stride)
        return first.at(self.span.lane(lane) * stride) if lane else first


class Table:
    """Arrays that hold some values for each row of a tile."""

    def __init__(self, columns: Sequence[Pointer]) -> None:
        self.columns = columns

    def read(self, row: Value, lanes: int) -> list[Value]:
        return [column.at(row).load(lanes) for column in self.columns]

    def write(self, row: Value, values: Sequence[Value]) -> None:
        for column, value in zip(self.columns, values, strict=True):
            column.at(row).store(value)

    def get(self, site: Site) -> list[Value]:
        rows = site.lane_rows
        if len(rows) == 1:
            return self.read(site.row, 1)
        values = self.read(site.row, 1 << max(rows).bit_length())
        return [shuffle(value, value, rows) for value in values]
