from collections.abc import Callable
from typing import NamedTuple

import pytest

from ort_ops.cuda.launches import make_launches
from ort_ops.cuda.regimes import choose_schedule
from ort_ops.cuda.schedule import Limits
from ort_ops.runtime import bridge
from tests import program_cases
from tests.cuda import emulator

# So small that little problems already take the regimes of large ones.
TOY_LIMITS = Limits(90, processors=3, threads_per_processor=256, cluster=8, shared_bytes=64 << 10)


class Machine(NamedTuple):
    """Somewhere to run the kernels."""

    limits: Limits
    compiled: Callable
    execute: Callable

    def backend(self, schedule=None):
        def launches(problem, aligned):
            chosen = schedule or choose_schedule(problem, aligned, self.limits)
            if chosen.spread == "CLUSTER" and chosen.parts > self.limits.cluster:
                pytest.skip("this GPU has no such clusters")
            return make_launches(problem, chosen, self.limits, self.compiled)

        return launches

    def check(self, case, schedule=None, **options):
        program_cases.check(case, self.backend(schedule), self.execute, **options)

    def run(self, case, inputs, schedule=None):
        return program_cases.run_guarded(case, inputs, self.backend(schedule), self.execute)


HOST = Machine(TOY_LIMITS, emulator.compiled, emulator.execute)


def _execute_on_gpu(plan, arena, spans):
    import cupy

    memory = cupy.asarray(arena)
    bridge.replay(plan, [memory.data.ptr + start for start, _ in spans], on_gpu=True)
    if all(start % 16 == 0 for start, _ in spans):
        # Again, in allocations of the exact size with only the inputs filled: this is what lets
        # compute-sanitizer see a stray or premature read. The bits must also repeat.
        buffers = [cupy.cuda.MemoryPointer(cupy.cuda.Memory(size), 0) for _, size in spans]
        input_count = len(spans) - len(plan.output_shapes) - 1
        views = [
            cupy.ndarray(size, "uint8", at) for at, (_, size) in zip(buffers, spans, strict=True)
        ]
        for view, (start, size) in zip(views[:input_count], spans, strict=False):
            view.set(arena[start : start + size])
        bridge.replay(plan, [buffer.ptr for buffer in buffers], on_gpu=True)
        for view, (start, size) in zip(views[:-1], spans, strict=False):
            assert view.get().tobytes() == memory[start : start + size].get().tobytes()
    arena[:] = memory.get()


def gpu_machine():
    import cupy

    from ort_ops.cuda.device import current_device

    cupy.zeros(1)  # Makes a context current.
    device = current_device()
    return Machine(device.limits, device.compiled, _execute_on_gpu)


@pytest.fixture(params=["host", pytest.param("cuda", marks=pytest.mark.gpu)])
def machine(request):
    return HOST if request.param == "host" else gpu_machine()
