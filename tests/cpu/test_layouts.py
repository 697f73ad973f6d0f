"""Every op on every layout, in element-aligned buffers between guard bands."""

import random

import numpy as np
import pytest

from benchmarks.cases import sweep
from ort_ops.cpu import tiling
from ort_ops.cpu.backend import launches
from ort_ops.cpu.variant import Access, Direction, Stash
from ort_ops.ops.dtypes import ITEMSIZE
from ort_ops.ops.program import INPUT_TYPES
from ort_ops.runtime.builtin import plan_program
from tests.cpu.layouts import LAYOUTS, layout_of, variant_of
from tests.cpu.replay import check, run
from tests.program_cases import UNUSUAL, fused, single

OPS = ["Softmax", "LogSoftmax", "ArgMax", "ReduceSum"]
FUSED = list(fused((2, 2), 1))


def test_the_layouts_cover_every_choice():
    variants = [variant_of(single("Softmax", "float32", shape, 1)) for shape in LAYOUTS.values()]
    assert {(v.direction, v.split) for v in variants} == {
        (direction, split)
        for direction in set(Direction) - {Direction.RUNS}
        for split in (False, True)
    }
    assert {(v.stash, v.split) for v in variants} == {
        (Stash.STACK, False),
        (Stash.OUTPUT, False),
        (Stash.OUTPUT, True),
    }
    strided = {(v.direction, v.underfilled) for v in variants if Access.STRIDED in v.accesses}
    assert {(Direction.ALONG, False), (Direction.ALONG, True), (Direction.ACROSS, False)} <= strided


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("op", OPS)
def test_single_op(op, layout):
    check(single(op, "float32", LAYOUTS[layout], 1))


@pytest.mark.parametrize(
    ("op", "dtype"), [(op, dtype) for op in OPS for dtype in sorted(INPUT_TYPES[op] - {"float32"})]
)
def test_other_types(op, dtype):
    for layout in ("split row", "columns"):
        check(single(op, dtype, LAYOUTS[layout], 1))


@pytest.mark.parametrize("layout", ["tiny", "rows abreast", "split row", "columns", "interleaved"])
@pytest.mark.parametrize("name", FUSED)
def test_fused(name, layout):
    check(fused(LAYOUTS[layout], 1)[name])


@pytest.mark.parametrize("name", FUSED)
def test_fused_16_bit_steps_on_split_columns(name):
    check(fused((1, 1501, 77), 1, "bfloat16")[name])


@pytest.mark.parametrize("layout", ["tiny", "rows", "split row", "few columns, few rows"])
def test_a_gather_of_many_positions(layout):
    shape = LAYOUTS[layout]
    picks = (shape[0], 21, *shape[2:])
    check(fused(shape, 1)["scores"]._replace(shapes=(shape, picks, picks)))


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_programs(name):
    check(UNUSUAL[name])


@pytest.mark.parametrize("op", OPS)
def test_every_remainder(op):
    for size in [*range(1, 72), *range(3832, 3850)]:
        check(single(op, "float32", (9, size), 1))
    for size in [*range(1, 42), *range(1020, 1036)]:
        check(single(op, "float32", (size, 37), 1))
        check(single(op, "float32", (2, 9, size), 1))
    for size in [*range(64, 73), *range(958, 970)]:
        check(single(op, "float32", (2, size, 3), 1))


@pytest.mark.parametrize("width", [32, 64])
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_every_remainder_at_each_host_s_width(op, width, monkeypatch):
    monkeypatch.setattr(tiling, "has_wide_registers", lambda: width == 64)
    for size in [*range(128, 193), *range(7672, 7690), 300_007]:
        case = single(op, "float32", (3, size), 1)
        assert variant_of(case).width == width
        check(case)


@pytest.mark.parametrize("op", ["ArgMax", "ReduceSum"])
@pytest.mark.parametrize("shape", [(16, 17, 16_391), (1, 520, 8199)])
def test_the_widest_tiles(op, shape):
    case = single(op, "float32", shape, 1)
    assert layout_of(case).header.table_pitch > 8192
    check(case)


def test_scratch_is_at_most_a_megabyte_or_a_hundredth_of_the_input():
    cases = [single(c.op, c.dtype, c.shape, *c.axes) for c in sweep(0, 2000, 1 << 34)]
    cases += [single(op, "float32", (1, 3001, 2048), 1) for op in OPS]
    for case in cases:
        input_bytes = np.prod(case.shapes[0]) * ITEMSIZE[case.program.input_types[0]]
        assert layout_of(case).scratch_bytes <= max(1 << 20, input_bytes // 100), case


@pytest.mark.parametrize("dtype", ["float32", "float64", "int64"])
@pytest.mark.parametrize("shape", [(9, 2, 17), (1003, 3, 9), (20_011, 2, 37), (45, 1001, 11)])
def test_sums_of_short_runs(shape, dtype):
    case = single("ReduceSum", dtype, shape, 0, 2)
    assert variant_of(case).direction is Direction.RUNS
    check(case)


def test_scattered_axes():
    rng = random.Random(0)
    for _ in range(150):
        shape = [rng.choice([1, 2, 3, 9, 33, 70]) for _ in range(rng.randint(3, 5))]
        if np.prod(shape) < 500_000:
            axes = rng.sample(range(len(shape)), rng.randint(2, len(shape) - 1))
            check(single("ReduceSum", "float32", tuple(shape), *axes))


@pytest.mark.parametrize("layout", ["split row", "long columns", "split interleaved"])
@pytest.mark.parametrize("op", OPS)
def test_the_order_of_tasks_changes_no_bit(op, layout):
    case = single(op, "float32", LAYOUTS[layout], 1)
    inputs = [np.random.default_rng(0).standard_normal(LAYOUTS[layout], np.float32)]
    assert run(case, inputs)[0].tobytes() == run(case, inputs, order=reversed)[0].tobytes()


@pytest.mark.parametrize("op", OPS)
def test_only_large_inputs_are_shared_between_threads(op):
    def tasks(shape):
        case = single(op, "float32", shape, 1)
        return [launch.grid[0] for launch in plan_program(case.program, [shape], launches, True)[1]]

    assert tasks((7, 1000)) == tasks((1, 10_000)) == [1]
    assert tasks((10_000, 1000))[0] >= 32
    assert tasks((1, 10_000_000))[0] >= 32


def test_a_growing_sequence_needs_few_kernels():
    cases = [single("Softmax", "float32", (12, length), 1) for length in range(1, 50_000, 7)]
    assert len({variant_of(case) for case in cases}) <= 8
