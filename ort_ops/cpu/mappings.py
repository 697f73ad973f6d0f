"""The ways to lay vectors over a tile, each written once for every op."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

from ort_ops.cpu.control import Pointer, Variables, loop, stack_array, when
from ort_ops.cpu.merging import merge_each, merge_interleaved, narrow
from ort_ops.cpu.monoids import Monoid, State
from ort_ops.cpu.sites import Site, Span, Table, clamped_spans, overlapping_spans, whole_spans
from ort_ops.cpu.tiles import Segment, Tile
from ort_ops.cpu.values import Value, at_most, constant, integers
from ort_ops.cpu.variant import LANES, Access, Direction, Variant, table_rows


class Fold(NamedTuple):
    """Reductions that share one pass over a tile."""

    monoids: Sequence[Monoid]
    inputs: Callable[[Site], Sequence[Value]]
    """One for each monoid."""

    def start(self, lanes: int) -> list[Variables]:
        return [
            Variables([value.spread(lanes) for value in monoid.identity()])
            for monoid in self.monoids
        ]

    def add(self, states: list[Variables], site: Site, index: Value, fresh: Value | None) -> None:
        for monoid, state, x in zip(self.monoids, states, self.inputs(site), strict=True):
            state.set(monoid.add(state.get(), x, index, fresh))

    def narrowed(self, states: list[Variables]) -> list[Variables]:
        pairs = zip(self.monoids, states, strict=True)
        return [Variables(narrow(monoid, state.get())) for monoid, state in pairs]


class Mapping(ABC):
    def __init__(self, variant: Variant, tile: Tile) -> None:
        self.variant, self.tile = variant, tile

    def rows(self) -> Iterator[Site]:
        """Vectors of the tile's rows, at their first element."""
        tile = self.tile
        accesses = [Access.STRIDED] * len(tile.origins)
        for span in chain(
            whole_spans(tile.rows, LANES), clamped_spans(tile.rows, tile.rows & -LANES)
        ):
            yield Site(span, tile.origins, tile.row_walk.strides, accesses, span.slot, range(LANES))

    def read_ahead(self, operand: int) -> Value:
        """The distance to what a plain reduction reads next."""
        walk = self.tile.element_walk
        return walk.block * walk.strides[operand]

    def picks(self) -> Iterator[tuple[Site, Site]]:
        """Vectors of a gather's positions, each with the start of its lanes' rows."""
        for rows in self.rows():
            for pick in loop(0, self.tile.word("picks")):
                yield rows.moved(pick, self.tile.element_walk.strides), rows

    @abstractmethod
    def elements(self) -> Iterator[Site]: ...

    @abstractmethod
    def _fold_segment(self, fold: Fold, segment: Segment) -> Iterator[tuple[Value, list[State]]]:
        """Yields a slot of the tile's tables and the states of the rows from there on."""

    def new_table(self, dtypes: Sequence[str]) -> Table:
        return Table(
            [stack_array(dtype, table_rows(self.variant.body) + LANES) for dtype in dtypes]
        )

    def fold(self, fold: Fold) -> list[Table]:
        """Each monoid's totals."""
        tables = [
            self.new_table(
                [value.dtype for value in monoid.promote(monoid.identity(), constant(0))]
            )
            for monoid in fold.monoids
        ]
        for segment in self.tile.segments():
            for row, states in self._fold_segment(fold, segment):
                for monoid, table, state in zip(fold.monoids, tables, states, strict=True):
                    total = Variables(monoid.promote(state, segment.start))
                    with when(~segment.is_first):
                        total.set(monoid.merge(table.read(row, state[0].lanes), total.get()))
                    table.write(row, total.get())
        return tables

    def _main_spans(self, size: Value) -> Iterator[Span]:
        if self.variant.width > LANES:
            yield from whole_spans(size, self.variant.width)

    def _last_spans(self, size: Value) -> Iterator[Span]:
        if self.variant.underfilled:
            return clamped_spans(size)
        width = self.variant.width
        return overlapping_spans(size, size & -width if width > LANES else 0)

    def _spans(self, size: Value) -> Iterator[Span]:
        yield from self._main_spans(size)
        yield from self._last_spans(size)


class Across(Mapping):
    """Each lane has a row: for strided axes, and for rows too short to fill vectors."""

    def read_ahead(self, operand: int) -> Value:
        if self.variant.accesses[operand] is not Access.STRIDED:
            return super().read_ahead(operand)
        return self.tile.row_walk.block * self.tile.row_walk.strides[operand]

    def rows(self) -> Iterator[Site]:
        spans = clamped_spans if self.variant.underfilled else overlapping_spans
        for span in spans(self.tile.rows):
            yield self._site(span, self.tile.origins)

    def elements(self) -> Iterator[Site]:
        for segment in self.tile.segments():
            for span in self._spans(self.tile.rows):
                for index in loop(0, segment.size):
                    yield self._element(span, segment, index)

    def _fold_segment(self, fold: Fold, segment: Segment) -> Iterator[tuple[Value, list[State]]]:
        for span in self._spans(self.tile.rows):
            if self.variant.body.softmax is None:
                # Or the writes of short rows' results would wait for memory, with no reads to hide.
                for operand, _ in self.variant.body.stores:
                    self._site(span, self.tile.origins).prefetch(operand, 0)
            states = fold.start(span.lanes)
            for index in loop(0, segment.size):
                fold.add(states, self._element(span, segment, index), index, None)
            yield span.slot, [state.get() for state in states]

    def _element(self, span: Span, segment: Segment, index: Value) -> Site:
        stash_slot = (segment.slot + index) * self.tile.word("stash_pitch") + span.slot
        site = self._site(span, segment.origins, stash_slot)
        strides = self.tile.element_walk.strides
        # Each step uses an element for every lane, so it fetches as many.
        sweep = [index * stride * (span.lanes - 1) for stride in strides]
        return replace(site.moved(index, strides), sweep=sweep)

    def _site(self, span: Span, origins: list[Pointer], stash_slot: Value | int = 0) -> Site:
        strides, accesses = self.tile.row_walk.strides, self.variant.accesses
        return Site(span, origins, strides, accesses, span.slot, range(span.lanes), stash_slot)


class Along(Mapping):
    """Lanes run along a row. Rows finish a vector of them at a time, so short ones stay cheap."""

    def picks(self) -> Iterator[tuple[Site, Site]]:
        if not self.variant.along_picks:
            yield from super().picks()
            return
        tile, accesses = self.tile, self.variant.accesses
        for row in loop(0, tile.rows):
            for span in overlapping_spans(tile.word("picks")):
                site = Site(span, tile.origins, tile.element_walk.strides, accesses, row, (0,))
                site = site.moved(row, tile.row_walk.strides)
                yield site, replace(site, accesses=[Access.BROADCAST] * len(accesses))

    def elements(self) -> Iterator[Site]:
        for segment in self.tile.segments():
            for first in loop(0, self.tile.rows, self.variant.abreast):
                for span in self._spans(segment.size):
                    yield from self._elements_abreast(span, segment, first)

    def _fold_segment(self, fold: Fold, segment: Segment) -> Iterator[tuple[Value, list[State]]]:
        squares = [
            Table([stack_array(value.dtype, LANES * LANES) for value in monoid.identity()])
            for monoid in fold.monoids
        ]
        for first in loop(0, self.tile.rows, LANES):
            for row in loop(0, at_most(self.tile.rows - first, LANES), self.variant.abreast):
                for n, states in enumerate(self._fold_abreast(fold, segment, first + row)):
                    for square, state in zip(squares, states, strict=True):
                        square.write((row + n) * LANES, state.get())
            # Lanes past the tile's end get leftovers, which never reach an output.
            slots = [constant(row * LANES) for row in range(LANES)]
            merged = [
                merge_each(monoid, [square.read(slot, LANES) for slot in slots])
                for monoid, square in zip(fold.monoids, squares, strict=True)
            ]
            yield first, merged

    def _fold_abreast(self, fold: Fold, segment: Segment, first: Value) -> list[list[Variables]]:
        """For each row and monoid, a state of `LANES` lanes."""
        rows = [fold.start(self.variant.width) for _ in range(self.variant.abreast)]
        for spans in (self._main_spans, self._last_spans):
            for span in spans(segment.size):
                sites = self._elements_abreast(span, segment, first)
                for states, site in zip(rows, sites, strict=True):
                    fold.add(states, site, span.indices(), span.fresh)
            rows = [fold.narrowed(states) for states in rows]
        return rows

    def _elements_abreast(self, span: Span, segment: Segment, first: Value) -> Iterator[Site]:
        """Rows past the tile's end repeat its last one, in slots of their own."""
        tile = self.tile
        strides, accesses = tile.element_walk.strides, self.variant.accesses
        for n in range(self.variant.abreast):
            row = first + n
            stash_slot = row * tile.word("stash_pitch") + segment.slot + span.slot
            site = Site(span, segment.origins, strides, accesses, row, (0,), stash_slot)
            yield site.moved(at_most(row, tile.rows - 1) if n else row, tile.row_walk.strides)


class Runs(Along):
    """For sums over scattered axes, where finishing after every short run would cost the most."""

    def _fold_abreast(self, fold: Fold, segment: Segment, first: Value) -> list[list[Variables]]:
        states = fold.start(LANES)
        for span in overlapping_spans(self.tile.word("row_length")):
            (first_run,) = self._elements_abreast(span, segment, first)
            for run in loop(0, segment.size):
                site = first_run.moved(run, self.tile.element_walk.strides)
                fold.add(states, site, span.indices(), span.fresh)
        return [states]


class Interleaved(Mapping):
    """A long axis over a few columns is one run of memory. The tile's rows are those columns."""

    def elements(self) -> Iterator[Site]:
        for segment in self.tile.segments():
            size = segment.size
            for group in chain(whole_spans(size, LANES), overlapping_spans(size, size & -LANES)):
                yield from (site for site, _ in self._vectors(segment, group))

    def _fold_segment(self, fold: Fold, segment: Segment) -> Iterator[tuple[Value, list[State]]]:
        rows = self.variant.abreast
        vectors = [fold.start(LANES) for _ in range(rows)]
        for group in overlapping_spans(segment.size):
            for states, (site, index) in zip(vectors, self._vectors(segment, group), strict=True):
                fold.add(states, site, index, site.span.fresh)
        for first in range(0, rows, LANES):
            merged = [
                merge_interleaved(monoid, [states[n].get() for states in vectors], first)
                for n, monoid in enumerate(fold.monoids)
            ]
            yield constant(first), merged

    def _vectors(self, segment: Segment, group: Span) -> Iterator[tuple[Site, Value]]:
        """`LANES` elements of every row fill as many vectors as there are rows. With indices."""
        rows, accesses = self.variant.abreast, self.variant.accesses
        for first in range(0, rows * LANES, LANES):
            places = range(first, first + LANES)
            index = integers([place // rows for place in places]) + group.start.astype("int32")
            fresh = None if group.fresh is None else index >= group.slot.astype("int32")
            span = Span(group.slot * rows + first, group.start * rows + first, LANES, fresh)
            lane_rows = [place % rows for place in places]
            slot = segment.slot * rows + span.slot
            yield Site(span, segment.origins, (), accesses, constant(0), lane_rows, slot), index


MAPPINGS: dict[Direction, type[Mapping]] = {
    Direction.ALONG: Along,
    Direction.RUNS: Runs,
    Direction.ACROSS: Across,
    Direction.INTERLEAVED: Interleaved,
}
