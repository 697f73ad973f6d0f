"""Chooses a schedule from the problem's shape and the device's limits, never from a timing."""

from math import gcd, prod

from ort_ops.cuda.launches import needs_wide_index
from ort_ops.cuda.schedule import VECTOR_BYTES, WARP, Limits, Schedule
from ort_ops.cuda.traits import state_bytes, traits_of
from ort_ops.ops.dtypes import ITEMSIZE
from ort_ops.ops.problem import Problem

_BLOCK = 256
_MAX_PARTS = 65535
# Bounds the chain of roundings in a thread's sum.
_MAX_CHUNKS = 64


def choose_schedule(problem: Problem, aligned: bool, limits: Limits) -> Schedule:
    work = _Work(problem, aligned, limits)
    if work.suits_tiles():
        return work.tiles()
    return work.rows() if work.inner == 1 and (work.run >= 8 or work.count == 1) else work.columns()


def _ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def _ceil_pow2(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def _floor_pow2(n: int) -> int:
    return 1 << max(n, 1).bit_length() - 1


class _Work:
    def __init__(self, problem: Problem, aligned: bool, limits: Limits) -> None:
        self.problem, self.aligned, self.limits = problem, aligned, limits
        body = problem.body
        self.traits = traits = traits_of(body)
        self.count, self.length = prod(problem.kept), prod(problem.reduced)
        self.inner, self.run = problem.dense.reduced[-1], problem.reduced[-1]
        dense = [
            ITEMSIZE[body.operand_types[n]]
            for n in traits.per_element
            if problem.strides[n] == problem.dense
        ]
        self.dense_bytes = sum(dense)
        self.itemsize = max(dense, default=0) or max(ITEMSIZE[t] for t in body.operand_types)
        reads = len(problem.strides) - len(body.stores)
        loaded = sum(
            ITEMSIZE[body.operand_types[n]]
            for n in traits.per_element
            if n < reads and any(problem.strides[n].reduced)
        )
        self.live_bytes = max(loaded, traits.score_bytes, 1)
        self.width = VECTOR_BYTES // self.itemsize if aligned else 1
        self.threads = limits.processors * limits.threads_per_processor // 2
        self.state = state_bytes(body, needs_wide_index(problem))

    def most_items(self, vector: int) -> int:
        budget = 128 if self.traits.rereads else 64
        return min(16, _floor_pow2(budget // max(4, vector * self.live_bytes)))

    def suits_tiles(self) -> bool:
        slab = self.length * self.inner
        if (
            self.length < 2
            or len(self.problem.reduced) > 1
            or self.problem.picks
            or not self.dense_bytes
        ):
            return False
        if self.inner == 1:
            size = self.length * self.itemsize
            return size < 32 or (size < 256 and self.length % max(self.width, 2) != 0)
        vectors = self.width > 1 and self.inner % self.width == 0
        return slab * self.dense_bytes <= 40960 and not (
            vectors and self.inner * self.itemsize >= 64
        )

    def tiles(self) -> Schedule:
        slab_bytes = self.length * self.inner * self.dense_bytes
        slabs = self.count // self.inner
        target = 32768 if self.traits.rereads else 16384
        per_tile = max(1, min(target // slab_bytes, _ceil_div(slabs, 2 * self.limits.processors)))
        rows = per_tile * self.inner
        lanes = min(
            _BLOCK,
            max(_floor_pow2(_BLOCK // rows), _ceil_pow2(_ceil_div(self.length, 16))),
            _ceil_pow2(self.length),
        )
        teams = _BLOCK // lanes
        if self.inner == 1 and rows > teams:
            rows -= rows % teams
        items = min(self.most_items(1), max(2, _ceil_pow2(_ceil_div(self.length, lanes))))
        return Schedule("TILES", 1, items, lanes, teams, tile_rows=rows)

    def rows(self) -> Schedule:
        vector = gcd(self.width, self.run)
        peel = vector < self.width and len(self.problem.reduced) == 1 and self.dense_bytes > 0
        if peel:
            vector = self.width
        count = self.length // vector
        items = self.most_items(vector)
        wanted = max(
            _ceil_div(count, items),
            min(count, self.threads // self.count),
            vector if peel else min(count, 2),
            1,
        )
        if not self.traits.rereads and wanted > _BLOCK:
            wanted = max(
                min(wanted, 8 * self.threads // self.count), _BLOCK, _ceil_div(wanted, _MAX_CHUNKS)
            )
        if wanted <= WARP:
            lanes = _ceil_pow2(wanted)
            parts, spread = 1, "BLOCK"
        else:
            parts, spread, lanes = self.split(wanted, count, items, _BLOCK, 1024, self.count)
            lanes += -lanes % WARP
        items = min(
            items, _ceil_pow2(_ceil_div(_ceil_div(count, parts) + (7 if parts > 1 else 0), lanes))
        )
        teams = 1 if parts > 1 else max(1, _BLOCK // 2 // lanes)
        return Schedule("ROWS", vector, items, lanes, teams, parts, spread, peel)

    def split(self, wanted, count, items, usual, most, tiles):
        cluster = self.limits.cluster
        needed = _ceil_div(count + 8 * cluster, items)
        if wanted <= 2 * usual or (cluster == 1 and needed <= most):
            return 1, "BLOCK", min(wanted, most)
        if self.traits.rereads:
            fits = needed <= cluster * most
        else:
            fits = wanted <= cluster * 2 * usual or needed <= cluster * most
        if cluster > 1 and fits:
            parts = min(cluster, _ceil_pow2(_ceil_div(wanted, usual)))
            return (
                parts,
                "CLUSTER",
                min(most, _ceil_div(max(wanted, needed) if self.traits.rereads else wanted, parts)),
            )
        parts = min(_ceil_div(needed, usual), _ceil_div(self.limits.processors * 8, tiles))
        parts = min(_MAX_PARTS, max(parts, _ceil_div(needed, usual * _MAX_CHUNKS)))
        return parts, "GRID" if parts > 1 else "BLOCK", usual

    def columns(self) -> Schedule:
        problem = self.problem
        side_by_side = problem.dense.kept[-1] == 1 and not problem.picks
        vector = gcd(min(self.width, 8), problem.kept[-1]) if side_by_side else 1
        while vector > 1 and vector * self.state > 64:
            vector //= 2
        columns = self.count // vector
        items = self.most_items(vector)
        needed = _ceil_div(self.length, items)
        wanted = max(1, min(self.length // 2, self.threads // columns))
        wanted = max(wanted, needed if self.traits.rereads else _ceil_div(needed, 16))
        if not self.traits.rounds:
            wanted = 1
        run = self.inner // vector if side_by_side else columns
        teams = max(_BLOCK // _ceil_pow2(wanted), 128 // (vector * self.itemsize))
        teams = min(teams, columns, WARP if wanted > 8 else _BLOCK)
        if run < 2 * teams and wanted * run >= 64:
            teams = max(run, 1)
        usual = max(1, _BLOCK // teams)
        parts, spread, lanes = self.split(
            wanted, self.length, items, usual, 512 // teams, _ceil_div(columns, teams)
        )
        items = min(items, _ceil_pow2(_ceil_div(self.length, parts * lanes)))
        return Schedule("COLUMNS", vector, items, lanes, teams, parts, spread, max_threads=512)
