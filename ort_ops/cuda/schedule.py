"""Schedules, which say how threads cover a problem, and the compiled variant that each needs."""

from typing import Literal, NamedTuple

from ort_ops.ops.problem import Body

WARP = 32
VECTOR_BYTES = 16
LINE_BYTES = 128
VECTORS_PER_LINE = LINE_BYTES // VECTOR_BYTES

Mapping = Literal["ROWS", "COLUMNS", "TILES", "SLABS"]
Spread = Literal["BLOCK", "CLUSTER", "GRID"]


class Limits(NamedTuple):
    """What schedules depend on, of a device."""

    architecture: int
    """90 for sm_90."""
    processors: int
    threads_per_processor: int
    cluster: int
    """The most blocks in a cluster; 1 if there are no clusters."""
    shared_bytes: int
    """The most that a block may have."""

    @property
    def resident(self) -> int:
        """Threads that run at once, at 64 registers each."""
        return self.processors * min(self.threads_per_processor, 1024)


class Schedule(NamedTuple):
    mapping: Mapping
    """ROWS: neighbouring threads read along a row. COLUMNS: they own neighbouring rows.
    TILES: as ROWS, on a copy of whole rows in shared memory.
    SLABS: as COLUMNS, but a block owns all the rows of an outer index and reads them as one run."""
    vector: int
    """Elements in one load."""
    items: int
    """Vectors that a thread loads at once."""
    lanes: int
    """Threads of a block that share a row."""
    teams: int
    """Such groups in a block."""
    parts: int = 1
    """Blocks that share a row."""
    spread: Spread = "BLOCK"
    """How those blocks merge: not at all, in a CLUSTER, or over the GRID with another launch."""
    peel: bool = False
    """Rows start anywhere, and their ends are read singly."""
    tile_rows: int = 0
    max_threads: int = 1024
    """What the kernel is compiled for. Halving it doubles the registers that a thread may use."""


class Variant(NamedTuple):
    """All that is fixed when a kernel is compiled. It holds no sizes."""

    body: Body
    mapping: Mapping
    vector: int
    items: int
    lanes: int
    """0 if it is left to the launch."""
    spread: Spread
    peel: bool
    held: bool
    """One chunk covers a thread's share, so a softmax's scores stay in registers."""
    wide_index: bool
    kept_rank: int
    reduced_rank: int
    operands: tuple[tuple[str, str], ...]
    """Each operand's Access and Source in operands.cuh."""
    max_threads: int
