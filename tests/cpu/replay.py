"""Runs CPU plans from Python, so that a test controls their memory and the order of their tasks."""

import ctypes

import numpy as np

from ort_ops.cpu.backend import launches
from tests import program_cases

_KERNEL = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t)


def run_plan(plan, buffers, order=iter):
    """`buffers` are addresses. Raises IndexError where the bridge would report a gather's fault."""
    for launch in plan.launches:
        pointers = [buffers[buffer] + offset for buffer, offset in launch.addresses]
        block = np.array([0, *pointers, *launch.words], np.int64)
        kernel = _KERNEL(launch.function)
        for task in order(range(launch.grid[0])):
            kernel(block.ctypes.data, task)
        if block[0]:
            raise IndexError("a gather index is out of range")


def executor(order=iter):
    def execute(plan, arena, spans):
        run_plan(plan, [arena.ctypes.data + start for start, _ in spans], order)

    return execute


def run(case, inputs, order=iter):
    return program_cases.run_guarded(case, inputs, launches, executor(order), aligned=False)


def check(case, inputs=None):
    program_cases.check(case, launches, executor(), aligned=False, inputs=inputs)
