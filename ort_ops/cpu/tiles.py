"""Finds a task's tiles, segments and operands from the kernel's argument block."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ort_ops.cpu.control import Pointer, Variables, loop, pointer_from
from ort_ops.cpu.formats import storage_type
from ort_ops.cpu.values import Value, at_most, constant, select
from ort_ops.cpu.variant import LANES, Direction, Header, Variant, WalkHeader


def header_start(variant: Variant) -> int:
    """After the fault flag, the operands' addresses and that of the scratch memory."""
    return 1 + len(variant.body.operand_types) + variant.split


def _read(words: Pointer, count: int) -> list[Value]:
    return [words.at(n).load() for n in range(count)]


class Walk:
    def __init__(self, words: Pointer, operands: int) -> None:
        fields = len(WalkHeader._fields)
        self._rank, self._blocked, self.block, self._last_block = _read(words, fields)
        self.strides = _read(words.at(fields), operands)
        self._dimensions = words.at(fields + operands)

    def seek(self, step: Value, origins: Sequence[Pointer]) -> tuple[list[Pointer], Value]:
        """Where each operand stands at `step`, and the size of the block there."""
        place = Variables([step, self.block, *(constant(0) for _ in origins)])
        for dimension in loop(0, self._rank - 1):
            steps = self._entry(dimension).load()
            remaining = place.get()[0]
            quotient = remaining // steps
            self._advance(place, dimension, remaining - quotient * steps, quotient)
        # The outermost dimension, often the only one, needs no division.
        self._advance(place, self._rank - 1, place.get()[0], constant(0))
        _, size, *offsets = place.get()
        return [origin.at(offset) for origin, offset in zip(origins, offsets, strict=True)], size

    def _entry(self, dimension: Value) -> Pointer:
        return self._dimensions.at(dimension * (1 + len(self.strides)))

    def _advance(self, place: Variables, dimension: Value, index: Value, remaining: Value) -> None:
        steps, *strides = _read(self._entry(dimension), 1 + len(self.strides))
        _, size, *offsets = place.get()
        is_last = (dimension == self._blocked) & (index == steps - 1)
        offsets = [offset + index * stride for offset, stride in zip(offsets, strides, strict=True)]
        place.set([remaining, select(is_last, self._last_block, size), *offsets])


class Segment(NamedTuple):
    origins: list[Pointer]
    size: Value
    start: Value
    """The index of its first element, where rows have one dimension."""
    slot: Value
    """How many elements this task has stashed before it, for each row."""
    is_first: Value


class Tile:
    """Some rows, and the segments of them that this task covers."""

    def __init__(self, variant: Variant, block: Pointer, number: Value, part: Value) -> None:
        body, self.number, self.part = variant.body, number, part
        self.fault_flag = block
        words = block._replace(read_only=True)
        header = words.at(header_start(variant))
        self._words = dict(zip(Header._fields, _read(header, len(Header._fields)), strict=True))
        operands = len(body.operand_types)
        addresses = _read(words.at(1), operands + variant.split)
        stored = {operand for operand, _ in body.stores}
        buffers = [
            pointer_from(addresses[n], storage_type(dtype), read_only=n not in stored)
            for n, dtype in enumerate(body.operand_types)
        ]
        self.scratch = pointer_from(addresses[-1], "int64") if variant.split else None
        walks = header.at(len(Header._fields))
        self.row_walk = Walk(walks, operands)
        self.element_walk = Walk(walks.at(self.word("segment_walk")), operands)
        self.origins, self.rows = self.row_walk.seek(number, buffers)
        self._granule = 1 if variant.direction is Direction.ACROSS else LANES

    def word(self, name: str) -> Value:
        return self._words[name]

    def segments(self) -> Iterator[Segment]:
        count = self.word("segments_per_part")
        first = self.part * count
        stashed = Variables([constant(0)])
        for number in loop(first, at_most(first + count, self.word("segments"))):
            origins, size = self.element_walk.seek(number, self.origins)
            (slot,) = stashed.get()
            yield Segment(origins, size, number * self.element_walk.block, slot, number == first)
            stashed.set([slot + ((size + (self._granule - 1)) & -self._granule)])
