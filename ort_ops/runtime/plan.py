"""Plans: all that the bridge needs to run a node on one set of input shapes, without Python."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from ort_ops.ops.problem import Address, Problem
from ort_ops.ops.shapes import Shape


class Launch(NamedTuple):
    """One kernel call.

    The kernel's argument is a block of int64 words: a fault flag, then one pointer for each of
    `addresses`, then `words`. A GPU kernel takes the block by value. A CPU kernel is a C function
    `void(int64_t *block, size_t task)`, called once for each task in `range(grid[0])` on ORT's
    thread pool; it sets the flag if a gather index is out of range.
    """

    function: int
    """A CUfunction or a C function's address. It must stay valid for the life of the process."""
    addresses: tuple[Address, ...]
    words: list[int] | tuple[int, ...]
    grid: tuple[int, int] = (1, 1)
    block: tuple[int, int] = (1, 1)
    shared_bytes: int = 0
    cluster: int = 1
    """Blocks in a cluster, along the grid's second dimension."""
    overlaps: bool = False
    """The kernel waits for its predecessor itself, so the driver may start it early."""


class Plan(NamedTuple):
    output_shapes: tuple[Shape, ...]
    launches: list[Launch]
    scratch_bytes: int = 0
    callback: Callable[[list[int], int], None] | None = None
    """Called on every run with the buffers' addresses and the CUDA stream: for users' own ops."""


class Backend(Protocol):
    def __call__(self, problem: Problem, aligned: bool) -> tuple[list[Launch], int]:
        """Launches that solve `problem`, and the bytes they use from `problem.scratch` on.

        `aligned` says that every buffer starts at a multiple of 16 bytes.
        """
