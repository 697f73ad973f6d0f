"""What must hold of the launches for any shape, on any device. Nothing here runs a kernel."""

import random
from itertools import product
from math import prod

import pytest

from benchmarks import cases
from ort_ops.cuda.compiler import compile_cubin
from ort_ops.cuda.launches import make_launches
from ort_ops.cuda.regimes import choose_schedule
from ort_ops.cuda.schedule import WARP, Limits
from ort_ops.cuda.source import header, kernel_source
from ort_ops.errors import OrtOpsError
from ort_ops.ops.dtypes import FLOATS, ITEMSIZE
from ort_ops.ops.lowering import lower
from ort_ops.ops.program import Program, Step
from tests.cuda.regime_cases import REGIMES
from tests.program_cases import Case, fused, many_picks, single

DEVICES = {
    "sm_75": Limits(75, 40, 1024, 1, 64 << 10),
    "sm_80": Limits(80, 108, 2048, 1, 163 << 10),
    "sm_89": Limits(89, 58, 1536, 1, 99 << 10),
    "sm_90": Limits(90, 132, 2048, 16, 227 << 10),
    "sm_90 in part": Limits(90, 14, 2048, 7, 227 << 10),
    "sm_120": Limits(120, 170, 1536, 16, 99 << 10),
}
each_device = pytest.mark.parametrize("limits", DEVICES.values(), ids=DEVICES)


def plan(case, limits, aligned=True, schedule=None):
    (problem,) = lower(case.program, case.shapes).problems
    schedule = schedule or choose_schedule(problem, aligned, limits)
    variants = []
    launches, scratch = make_launches(problem, schedule, limits, variants.append)
    return problem, schedule, variants[0], launches, scratch


def many_cases():
    rng = random.Random(0)
    huge = [(1, 2**33), (2**33, 1), (2**32, 3), (1, 2**32, 2), (1, 3, 2**32), (2**17, 2**17, 1)]
    for shape in huge:
        yield from (single(op, "float16", shape, 1) for op in ("Softmax", "ArgMax", "ReduceSum"))
    for rows, length in product((1, 7, 40, 150), (9000, 50257, 300000)):
        yield single("ArgMax", "float16", (rows, length), 1)
        yield single("Softmax", "float16", (rows, length // 20, 1001), 1)
    for inner in range(2, 300, 5):
        for shape in ((5, 700, inner), (150, 90, inner), (20, 3000, inner)):
            yield fused(shape, 1, "float16")["confidence"]
            yield single("Softmax", "float16", shape, 1)
    additions = [Step("Add", (11 + n if n else 0, n + 1)) for n in range(11)]
    steps = (*additions, Step("Softmax", (22,), (2,)))
    yield Case(Program(("float64",) * 12, steps, (23,)), ((129, 127, 47),) * 12)
    gather = Program(("float32", "int64"), (Step("GatherElements", (0, 1), (1,)),), (2,))
    yield Case(gather, ((64, 502570), (64, 1)))
    for data in ((1, 5), (3, 70), (2, 10**7), (10**6, 3), (1, 9, 2)):
        yield many_picks(data, 10**7)
    for entry in cases.sweep(0, 3000, 1 << 36):
        yield single(entry.op, entry.dtype, entry.shape, *entry.axes)
        if entry.dtype in FLOATS and len(entry.axes) == 1:
            yield rng.choice(list(fused(entry.shape, 1, entry.dtype).values()))


@each_device
def test_launches_fit_the_device(limits):
    for number, case in enumerate(many_cases()):
        problem, schedule, variant, launches, scratch = plan(case, limits, aligned=number % 7 > 0)
        context = (case.shapes, case.program.steps[-1], schedule)
        for launch in launches:
            threads = prod(launch.block)
            assert 0 < threads <= variant.max_threads, context
            assert 0 < launch.grid[0] < 2**31 and 0 < launch.grid[1] < 2**16, context
            assert launch.shared_bytes <= limits.shared_bytes, context
            assert launch.cluster <= limits.cluster, context
        lanes, walkers = schedule.lanes, schedule.lanes
        if schedule.mapping in ("ROWS", "TILES"):
            assert threads % WARP == 0 and (lanes % WARP == 0 or WARP % lanes == 0), context
            assert not schedule.peel or lanes >= schedule.vector, context
        if schedule.spread == "CLUSTER":
            assert schedule.parts > 1, context
            assert schedule.mapping != "ROWS" or schedule.teams == 1, context
        if schedule.mapping == "SLABS":
            assert threads >= schedule.teams + schedule.vector, context
        # The bound on a float sum's error rests on this.
        per_item = 1 if schedule.mapping == "COLUMNS" else schedule.vector
        chunks = prod(problem.reduced) / (schedule.parts * walkers * schedule.items * per_item)
        assert chunks <= 66 or schedule.parts == 65535, context
        input_bytes = prod(problem.kept + problem.reduced) * ITEMSIZE[problem.body.operand_types[0]]
        assert scratch <= max(1 << 20, input_bytes // 100), context


@pytest.mark.parametrize("data", [(1, 5), (40, 1000), (1, 8300), (1, 50257), (1, 30, 3)])
def test_many_picks_from_few_rows_reach_every_processor(data):
    launch = plan(many_picks(data, 10**7), DEVICES["sm_90"])[3][-1]
    assert prod(launch.grid) >= DEVICES["sm_90"].processors


def test_a_few_picks_do_not_fold_long_rows_twice():
    (launch,) = plan(many_picks((128, 250000), 4096), DEVICES["sm_90"])[3]
    assert launch.grid == (128, 1)


@pytest.mark.parametrize("rows", [1, 12, 256, 3000, 100000])
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("op", ["Softmax", "ArgMax", "ReduceSum"])
def test_growing_lengths_need_few_variants(op, dtype, rows):
    lengths = [*range(1, 600), *range(600, 8193, 11), 8192]
    assert len({plan(single(op, dtype, (rows, n), 1), DEVICES["sm_90"])[2] for n in lengths}) <= 24


@pytest.mark.parametrize("device", ["sm_75", "sm_80", "sm_89", "sm_90", "sm_120"])
def test_every_regime_compiles(device):
    limits = DEVICES[device]
    for number, (shape, schedule) in enumerate(REGIMES.values()):
        if schedule.spread == "CLUSTER" and limits.cluster == 1:
            continue
        number += limits.architecture
        dtype = ("bfloat16", "float16", "float32", "float64")[number % 4]
        choices = [single("LogSoftmax", dtype, shape, 1), single("ReduceSum", "int64", shape, 1)]
        case = [*choices, fused(shape, 1, dtype)["confidence"]][number % 3]
        source = header("primitives") + kernel_source(plan(case, limits, schedule=schedule)[2])
        assert compile_cubin(source, limits.architecture).startswith(b"\x7fELF")


def test_a_compile_failure_shows_the_compilers_message():
    with pytest.raises(OrtOpsError, match=r"failed to compile(.|\n)*no_such_thing"):
        compile_cubin("__global__ void f() { no_such_thing(); }", 90)
