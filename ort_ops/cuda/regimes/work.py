"""The measures of a problem that regimes decide by, and how a row is split between blocks."""

from math import prod

from ort_ops.cuda.launches import needs_wide_index
from ort_ops.cuda.schedule import VECTOR_BYTES, Limits, Spread
from ort_ops.cuda.traits import state_bytes, traits_of
from ort_ops.ops.problem import Problem, scratch_budget

MAX_BLOCK = 1024
# Two of these fit a processor whatever their registers, and one hides the other's merging.
LARGE_BLOCK = 512
# For a block's merging, and again for its mailboxes: every device has room for that.
WORKSPACE_BYTES = 40 << 10
# Of a thread's 64 registers, what may hold loaded data.
_DATA_BYTES = 160
# Bounds the chain of roundings in a thread's sum, and so the error however long the row.
_MAX_CHUNKS = 64
_MAX_GRID_HEIGHT = 65535
# Beyond this much input, a cluster's wait for its slowest block costs more than a second launch.
_CLUSTERED_BYTES = 6 << 20


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def ceil_pow2(n: int) -> int:
    return 1 << (n - 1).bit_length() if n > 1 else 1


def floor_pow2(n: int) -> int:
    return 1 << n.bit_length() - 1 if n > 1 else 1


class Work:
    def __init__(self, problem: Problem, aligned: bool, limits: Limits) -> None:
        self.problem, self.limits = problem, limits
        body, dense, strides = problem.body, problem.dense, problem.strides
        self.traits = traits = traits_of(body)
        self.holds = traits.rereads
        self.rows, self.length = prod(problem.kept), prod(problem.reduced)
        self.inner = dense.reduced[-1]
        sizes = [traits.itemsizes[n] for n in traits.per_element if strides[n] == dense]
        self.dense_bytes = sum(sizes)
        """For each element, of the operands that span the whole problem."""
        self.all_dense = len(sizes) == len(traits.per_element)
        self.itemsize = max(sizes or traits.itemsizes)
        self.width = VECTOR_BYTES // self.itemsize if aligned else 1
        self.resident = limits.resident
        self.is_small = self.rows * self.length * max(self.itemsize, 4) <= 40 * self.resident
        """Over in a few microseconds, so that a thread's chain of steps matters, not bandwidth."""
        self.wide_index = needs_wide_index(problem)

    @property
    def state_bytes(self) -> int:
        return state_bytes(self.problem.body, self.wide_index)

    @property
    def is_plain_slab(self) -> bool:
        """The operands that matter are [outer, length, inner] blocks of memory."""
        problem = self.problem
        return len(problem.reduced) == 1 and not problem.picks and self.dense_bytes > 0

    def most_items(self, vector: int, across: bool = False) -> int:
        """How many vectors of each operand fit in a thread's registers."""
        loaded = 0
        for operand in self.traits.loaded:
            kept, reduced = self.problem.strides[operand]
            if any(reduced):
                count = vector if (kept if across else reduced)[-1] else 1
                loaded += max(4, count * self.traits.itemsizes[operand])
        most = 8 if self.traits.score_bytes == 8 else 16
        return min(
            most, floor_pow2(_DATA_BYTES // max(4, loaded, vector * self.traits.score_bytes))
        )

    def fills_device(self, blocks: int) -> bool:
        """So many large blocks draw all the bandwidth, though some processors stay idle."""
        return blocks >= 0.65 * self.limits.processors

    def is_narrow(self, vector: int) -> bool:
        """Such loads take few registers, and need more threads to keep as much in flight."""
        return vector * self.itemsize < 8

    def split(
        self, blocks: int, threads: int, vector: int, chunks: int, block_rows: int = 1
    ) -> tuple[int, Spread]:
        """Parts for rows that are streamed. Unsplit, `blocks` blocks of `block_rows` rows each
        would cover the problem, and each of their `threads` would take `chunks` turns."""
        if not self.traits.rounds:  # Nothing walks the row.
            return 1, "BLOCK"
        processors, cluster = self.limits.processors, self._cluster_limit(block_rows)
        if (
            self.holds
            and 8 <= cluster < chunks <= 16 * cluster
            and blocks * cluster > processors
            and (block_rows == 1 or (block_rows <= 8 and vector >= 4))
        ):
            # A cluster keeps few rows in flight, so that the cache has them for the second pass.
            # With more rows to a block, its mail costs more than that saves.
            return cluster, "CLUSTER"
        parts = 1
        if chunks > (2 if block_rows == 1 else 4) and not self.fills_device(blocks):
            at_once = processors * (1 + (threads <= LARGE_BLOCK)) * (1 + self.is_narrow(vector))
            parts = min(chunks, at_once // blocks)
        needed = ceil_div(chunks, _MAX_CHUNKS)
        if needed > parts:
            # Several full waves, so that the last, which leaves processors idle, matters little,
            # but not so many parts that merging them takes long.
            waves = min(chunks // 4, 16 * processors // blocks, 128 * threads // block_rows)
            parts = max(needed, waves)
        if parts == 1:
            return 1, "BLOCK"
        input_bytes = self.rows * self.length * min(self.traits.itemsizes[0], self.itemsize)
        clustered = min(cluster, ceil_pow2(parts))
        is_brief = input_bytes <= _CLUSTERED_BYTES and chunks <= 2 * clustered
        if clustered > 1 and (is_brief or (parts == 2 and self.holds)):
            return clustered, "CLUSTER"
        part_bytes = self.rows * self.state_bytes * self.traits.rounds
        affordable = scratch_budget(input_bytes) // part_bytes
        parts = min(max(needed, min(parts, affordable)), _MAX_GRID_HEIGHT)
        return parts, "GRID" if parts > 1 else "BLOCK"

    def hold(self, threads: int, block: int, block_rows: int = 1) -> tuple[int, Spread]:
        """Parts for rows that `threads` threads hold in registers, in blocks of about `block`."""
        parts = ceil_pow2(ceil_div(threads, block))
        if parts > 1:
            parts = min(parts, self._cluster_limit(block_rows))
        return parts, "CLUSTER" if parts > 1 else "BLOCK"

    def _cluster_limit(self, block_rows: int) -> int:
        """Each block has a mailbox for each of its rows, from every block, in every round."""
        if self.problem.picks > self.length:  # They need more blocks than a cluster has.
            return 1
        mailbox_bytes = max(1, self.traits.rounds) * block_rows * self.state_bytes
        return floor_pow2(min(self.limits.cluster, WORKSPACE_BYTES // mailbox_bytes))
