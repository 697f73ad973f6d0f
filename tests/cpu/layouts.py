"""Shapes that between them take every path through the kernels. Rows lie along axis 1."""

from ort_ops.cpu.layout import choose_layout
from ort_ops.ops.lowering import lower

LAYOUTS = {
    "tiny": (3, 5),
    "short rows": (1203, 7),
    "rows abreast": (203, 37),
    "rows on the stack": (43, 101),
    "rows": (43, 301),
    "rows of several segments": (3, 8195),
    "split row": (1, 300_007),
    "rows beyond the stash": (33, 41_003),
    "columns": (3, 21, 1069),
    "long columns": (1, 3001, 77),
    "few short columns": (45, 9, 3),
    "few columns, few rows": (2, 41, 3),
    "interleaved": (5, 131, 3),
    "interleaved past a vector": (2, 1003, 9),
    "split interleaved": (1, 140_003, 2),
}


def layout_of(case):
    (problem,) = lower(case.program, case.shapes).problems
    return choose_layout(problem)


def variant_of(case):
    return layout_of(case).variant
