"""The GPU back end's entry point."""

from ort_ops.cuda.device import current_device
from ort_ops.cuda.launches import make_launches
from ort_ops.cuda.regimes import choose_schedule
from ort_ops.ops.problem import Problem
from ort_ops.runtime.plan import Launch


def launches(problem: Problem, aligned: bool) -> tuple[list[Launch], int]:
    device = current_device()
    schedule = choose_schedule(problem, aligned, device.limits)
    return make_launches(problem, schedule, device.limits, device.compiled)
