"""Turns a problem into launches of a CPU kernel."""

from ort_ops.cpu.layout import choose_layout
from ort_ops.cpu.loader import kernel_address
from ort_ops.cpu.variant import Stage
from ort_ops.cpu.walks import ceil_div
from ort_ops.ops.problem import Body, Problem
from ort_ops.runtime.plan import Launch


def launches(problem: Problem, aligned: bool) -> tuple[list[Launch], int]:
    """Kernels take buffers of any alignment, so `aligned` changes nothing."""
    variant, header, walks, scratch_bytes = choose_layout(problem)
    function = kernel_address(variant)
    groups = ceil_div(header.tiles, header.tiles_per_task)
    if not variant.split:
        return [Launch(function, problem.addresses, [*header, *walks], (groups, 1))], 0

    addresses = (*problem.addresses, problem.scratch)
    result = []
    for stage, reads_segments in _stages(problem.body):
        parts = header.parts if reads_segments else 1
        words = [*header._replace(stage=int(stage), launch_parts=parts), *walks]
        result.append(Launch(function, addresses, words, (groups * parts, 1)))
    return result, scratch_bytes


def _stages(body: Body) -> list[tuple[Stage, bool]]:
    stages = [] if body.softmax is None else [(Stage.NORMALIZE, True)]
    stages.append((Stage.CONSUME, body.gather is None))
    return [*stages, (Stage.FINISH, False)] if body.reductions else stages
