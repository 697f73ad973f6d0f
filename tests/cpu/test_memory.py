"""Kernels read nothing outside their tensors, and index them with 64 bits."""

import ctypes
import mmap

import numpy as np
import pytest

from ort_ops.cpu.backend import launches
from ort_ops.runtime.builtin import plan_program
from tests.cpu.layouts import LAYOUTS
from tests.cpu.replay import run_plan
from tests.program_cases import assert_close, evaluate, fused, single

_NO_ACCESS = 0


def beside_a_hole(array, after):
    """A copy that ends, or starts, at a page whose every access kills the process."""
    size = array.nbytes + -array.nbytes % mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    hole = ctypes.c_void_p(memory.ctypes.data + (size if after else 0))
    assert ctypes.CDLL(None).mprotect(hole, ctypes.c_size_t(mmap.PAGESIZE), _NO_ACCESS) == 0
    start = size - array.nbytes if after else mmap.PAGESIZE
    copy = memory[start : start + array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


def run_placed(case, inputs, place=np.asarray):
    plan = plan_program(case.program, case.shapes, launches, False)
    types = [case.program.types[value] for value in case.program.outputs]
    outputs = [place(np.zeros(*entry)) for entry in zip(plan.output_shapes, types, strict=True)]
    buffers = [*map(place, inputs), *outputs, place(np.zeros(plan.scratch_bytes, np.uint8))]
    run_plan(plan, [buffer.ctypes.data for buffer in buffers])
    return outputs


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_no_read_passes_either_end(layout, after):
    cases = [single(op, "float32", LAYOUTS[layout], 1) for op in ("Softmax", "ArgMax")]
    if layout in ("tiny", "rows abreast", "columns"):
        cases += fused(LAYOUTS[layout], 1).values()
    for case in cases:
        inputs = case.inputs()
        outputs = run_placed(case, inputs, lambda array: beside_a_hole(array, after))
        for actual, expected in zip(outputs, evaluate(case.program, inputs), strict=True):
            assert_close(actual, expected)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax"])
def test_a_softmax_may_overwrite_its_input(op, dtype, layout):
    case = single(op, dtype, LAYOUTS[layout], 1)
    (x,) = case.inputs()
    (expected,) = run_placed(case, [x])
    plan = plan_program(case.program, case.shapes, launches, False)
    scratch = np.zeros(plan.scratch_bytes, np.uint8)
    run_plan(plan, [x.ctypes.data, x.ctypes.data, scratch.ctypes.data])
    assert x.tobytes() == expected.tobytes()


@pytest.mark.parametrize("shape", [(1, (1 << 32) + 100), (1, (1 << 26) + 9, 64)])
def test_beyond_four_billion_elements(shape):
    # Pages that are only read cost no memory.
    x = np.zeros(shape, np.int8)
    x[0, -3] = 1
    (indices,) = run_placed(single("ArgMax", "int8", shape, 1), [x])
    assert (indices == shape[1] - 3).all()
