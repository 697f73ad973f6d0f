"""The real kernels in every regime, on the host emulator and on a GPU, between guard bands."""

import random

import numpy as np
import pytest

from ort_ops.cuda import launches
from ort_ops.cuda.schedule import Schedule
from ort_ops.cuda.source import kernel_source
from ort_ops.ops.dtypes import FLOATS
from ort_ops.ops.elementwise import ELEMENTWISE
from ort_ops.ops.program import INPUT_TYPES, Program, Step
from tests.cuda import emulator
from tests.cuda.conftest import HOST, TOY_LIMITS
from tests.cuda.regime_cases import REGIMES
from tests.program_cases import UNUSUAL, Case, fused, many_picks, single

OPS = ("Softmax", "LogSoftmax", "ArgMax", "ReduceSum")
each_regime = pytest.mark.parametrize("name", REGIMES)


def rotating(options, name, shift=0):
    """A different choice for each regime, which covers more than it costs."""
    return options[(list(REGIMES).index(name) + shift) % len(options)]


def special_rows(length, dtype):
    """The ops' edge cases, with the oddity at either end of a row and inside it."""
    ramp = np.arange(length) % 7 - 3.0
    lowest = -65504 if dtype == "float16" else -3e38
    yield from (np.full(length, value) for value in (-np.inf, lowest, 0.0))
    yield ramp + 1024
    yield np.where(np.arange(length) % 2, 0.0, -0.0)
    for position in (0, length // 2, length - 1):
        here = np.arange(length) == position
        yield from (np.where(here, value, ramp) for value in (np.nan, -np.nan, np.inf, -np.inf))
        yield np.where(here, 1.0, -np.inf)
        yield np.where(here, 0.0, -18.0)
        yield np.where(here, 0.0, -104.0)
        yield np.where(here, 2e-40, 1e-40)
        yield np.where(np.arange(length) >= position, np.nan, ramp)


@each_regime
@pytest.mark.parametrize("op", OPS)
def test_ordinary_and_special_rows(machine, name, op):
    shape, schedule = REGIMES[name]
    last = op == "ArgMax" and rotating([False, True], name)
    dtype = rotating(["float32", "float16", "float32", "bfloat16", "float64"], name, OPS.index(op))
    if dtype == "float64" and schedule.peel and schedule.mapping == "ROWS":
        dtype = "float32"
    machine.check(single(op, dtype, shape, 1, select_last_index=last), schedule)

    rows = np.array(list(special_rows(shape[1], dtype)))
    inner = shape[2] if len(shape) > 2 else 1
    rows = np.resize(rows, (-(-len(rows) // inner), inner, shape[1]))
    x = rows.transpose(0, 2, 1).reshape(-1, *shape[1:]).astype(dtype)
    machine.check(single(op, dtype, x.shape, 1, select_last_index=last), schedule, inputs=[x])


def _fused_choices():
    for name, (_, schedule) in REGIMES.items():
        # Slabs take only operands that span the problem; gathers take no vectors across rows.
        if schedule.mapping == "SLABS":
            yield name, "confidence"
            continue
        kinds = ["guarded", "upcast", "confidence", "expectation", "pooling"]
        yield from ((name, rotating(kinds, name, shift)) for shift in (0, 2))
        if schedule.mapping != "TILES":
            yield name, "scores"


@pytest.mark.parametrize(("name", "kind"), list(_fused_choices()))
def test_fused(machine, name, kind):
    shape, schedule = REGIMES[name]
    if kind == "scores" and schedule.mapping == "COLUMNS":
        schedule = schedule._replace(vector=1)
    machine.check(fused(shape, 1, rotating(["float32", "float16"], name))[kind], schedule)


@pytest.mark.parametrize("name", ["rows-grid", "columns-cluster", "tiles-lanes", "slabs-grid"])
def test_64_bit_indices(machine, name, monkeypatch):
    monkeypatch.setattr(launches, "needs_wide_index", lambda problem: True)
    shape, schedule = REGIMES[name]
    machine.check(fused(shape, 1)["confidence"], schedule)


@each_regime
def test_integers_are_exact(machine, name):
    shape, schedule = REGIMES[name]
    op = rotating(["ReduceSum", "ArgMax"], name)
    dtype = rotating(sorted(INPUT_TYPES[op] - FLOATS), name, list(REGIMES).index(name) // 2)
    check_extremes(machine, op, dtype, shape, schedule)


@pytest.mark.parametrize("name", ["rows-block", "rows-cluster"])
@pytest.mark.parametrize("dtype", ["int32", "uint32"])
def test_whole_warps_rank_integers_of_either_sign(machine, name, dtype):
    shape, schedule = REGIMES[name]
    check_extremes(machine, "ArgMax", dtype, shape, schedule)
    # One lane alone finds a value on the other side of the sign bit.
    x = np.full(shape, np.iinfo(dtype).min + 1, dtype)
    x[:, shape[1] // 2] = np.iinfo(dtype).max - 1
    machine.check(single("ArgMax", dtype, shape, 1), schedule, inputs=[x])


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "ArgMax"])
def test_warps_without_a_maximum_instruction(op):
    """As on sm_75."""

    def compile_without(variant):
        return emulator.compile_source("#undef HAS_WARP_MAX\n" + kernel_source(variant))

    test_ordinary_and_special_rows(HOST._replace(compiled=compile_without), "rows-block", op)


def check_extremes(machine, op, dtype, shape, schedule):
    limits, rng = np.iinfo(dtype), np.random.default_rng(0)
    extremes = np.array([limits.min, limits.min + 1, 0, 1, limits.max - 1, limits.max], dtype)
    for x in (rng.choice(extremes, shape), np.full(shape, limits.min, dtype)):
        machine.check(single(op, dtype, shape, 1), schedule, inputs=[x])


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_programs(machine, name):
    machine.check(UNUSUAL[name])


@pytest.mark.parametrize("dtype", ["float16", "float64", "int32", "bool"])
def test_every_elementwise_step(machine, dtype):
    ops = [op for op, entry in ELEMENTWISE.items() if dtype in entry.types]
    for start in range(0, len(ops), 8):
        steps = [
            Step(op, (2, 0, 1) if op == "Where" else (0, 1)[: ELEMENTWISE[op].arity])
            for op in ops[start : start + 8]
        ]
        steps = [step._replace(dtype="float32") if step.op == "Cast" else step for step in steps]
        program = Program((dtype, dtype, "bool"), tuple(steps), tuple(range(3, 3 + len(steps))))
        machine.check(Case(program, ((9, 24), (24,), (9, 1))))


@pytest.mark.parametrize("name", ["rows-lanes", "rows-cluster", "rows-grid", "columns-grid"])
def test_blocks_share_a_rows_many_picks(machine, name):
    shape, schedule = REGIMES[name]
    schedule = schedule._replace(vector=1) if schedule.mapping == "COLUMNS" else schedule
    case = many_picks(shape, 1001)
    machine.check(case, schedule)
    machine.check(case)


def test_a_gather_index_out_of_range_gives_nan(machine):
    case = fused((4, 33), 1)["scores"]
    x, indices, weights = case.inputs()
    indices[:, 1] = [33, -34, 2**40, -(2**63)]
    (result,) = machine.run(case, [x, indices, weights])
    np.testing.assert_array_equal(np.isnan(result), [[False, True, False]] * 4)


@pytest.mark.parametrize("shape", [(1, 1 << 21), (1 << 19, 4), (700001, 3)])
def test_long_sums_do_not_drift(machine, shape):
    case = single("ReduceSum", "float32", shape, int(shape[0] == 1))
    machine.check(case, inputs=[np.full(shape, 0.1, "float32")])


def test_sums_of_many_parts_do_not_drift(machine):
    schedule = Schedule("COLUMNS", 1, 2, 1, 32, 2500, "GRID")
    case = single("ReduceSum", "float32", (5000, 32), 0)
    machine.check(case, schedule, inputs=[np.full((5000, 32), 1.03, "float32")])


def _random_case(rng):
    def size(limit):
        return rng.choice([1 + int(limit ** rng.random()), 1 << rng.randrange(limit.bit_length())])

    op = rng.choice(OPS)
    dtype = rng.choice(["float32", "float16"])
    while True:
        shape = (size(300), size(20000), rng.choice([1, 1, 1, 2, 3, 5, size(300)]))
        axes = (1,)
        if op == "ReduceSum" and rng.random() < 0.5:
            shape, axes = tuple(size(60) for _ in range(4)), rng.choice([(0, 2), (1, 3), (0, 3)])
        if np.prod(shape) <= 60000:
            return single(op, dtype, shape, *axes)


@pytest.mark.parametrize("seed", range(30))
def test_chosen_schedules(machine, seed):
    """Also as on a device without clusters, and with buffers that are only element-aligned."""
    rng = random.Random(seed)
    cluster = 1 if seed % 2 else min(machine.limits.cluster, TOY_LIMITS.cluster)
    toy = machine._replace(
        limits=TOY_LIMITS._replace(architecture=machine.limits.architecture, cluster=cluster)
    )
    for _ in range(3):
        toy.check(_random_case(rng), aligned=seed % 5 != 0)
