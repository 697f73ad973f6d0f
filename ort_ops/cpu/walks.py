"""Cuts rows into tiles, and their elements into segments."""

from math import prod
from typing import NamedTuple

from ort_ops.cpu.variant import WalkHeader


def ceil_div(size: int, step: int) -> int:
    return -(-size // step)


class Walk(NamedTuple):
    """Dimensions, one of which is taken in blocks."""

    sizes: tuple[int, ...]
    dimension: int
    block: int
    blocks: int
    last_block: int
    steps: int
    """Blocks, over all dimensions."""

    @property
    def largest_block(self) -> int:
        return max(self.block, self.last_block)

    def words(self, strides: list[tuple[int, ...]]) -> list[int]:
        """`strides` holds each operand's."""
        rank = len(self.sizes)
        columns = list(zip(*strides, strict=True))
        inner = columns[self.dimension]
        words = [*WalkHeader(rank, rank - 1 - self.dimension, self.block, self.last_block), *inner]
        for dimension in reversed(range(rank)):
            if dimension == self.dimension:
                words += [self.blocks, *[stride * self.block for stride in inner]]
            else:
                words += [self.sizes[dimension], *columns[dimension]]
        return words


def cut(sizes: tuple[int, ...], dimension: int, block: int, shortest: int = 1) -> Walk:
    """A remainder below `shortest` joins the block before it, so no vector spans two blocks."""
    size = sizes[dimension]
    blocks = max(1, (size - shortest) // block + 1)
    steps = blocks * prod(sizes[:dimension] + sizes[dimension + 1 :])
    return Walk(sizes, dimension, min(block, size), blocks, size - (blocks - 1) * block, steps)
