"""Chooses a schedule from the problem's shape and the device's limits, never from a timing.

The first regime that suits is taken:

- slabs: a long axis over a few columns that do not fill vectors
- tiles: short rows or small slabs that do not fill vectors
- rows: rows that run along memory
- columns: any other strided axis
"""

from ort_ops.cuda.regimes import columns, rows, slabs, tiles
from ort_ops.cuda.regimes.work import Work
from ort_ops.cuda.schedule import Limits, Schedule
from ort_ops.ops.problem import Problem

_REGIMES = (slabs, tiles, rows)


def choose_schedule(problem: Problem, aligned: bool, limits: Limits) -> Schedule:
    work = Work(problem, aligned, limits)
    for regime in _REGIMES:
        if regime.suits(work):
            return regime.schedule(work)
    return columns.schedule(work)
