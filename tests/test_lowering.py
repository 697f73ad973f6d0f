import random

import pytest

from ort_ops.errors import InvalidNodeError
from ort_ops.ops.families import lower_quickly
from ort_ops.ops.lowering import lower
from tests.program_cases import UNUSUAL, fused, single


def outcome(function, program, shapes):
    try:
        return function(program, shapes)
    except InvalidNodeError as error:
        return str(error)


def test_a_family_lowers_as_each_of_its_members():
    rng = random.Random(0)
    cases = [*UNUSUAL.values(), *fused((2, 3, 4), 1).values(), *fused((2, 3, 4), 2).values()]
    cases += [single("ReduceSum", "float32", (2, 3, 4, 5), 0, 2)]
    kinds = set()
    for program, shapes in cases * 40:
        resized = {n: rng.choice([n, n, 0, 1, 2, 4, 6, 12, 1001, 2**20]) for n in range(40)}
        shapes = [tuple(resized[size] for size in shape) for shape in shapes]
        expected = outcome(lower, program, shapes)
        assert outcome(lower_quickly, program, shapes) == expected
        kinds.add(type(expected).__name__)
    assert kinds == {"Lowered", "str"}


@pytest.mark.parametrize("kind", fused((2, 3), 1))
def test_usual_shapes_need_one_kernel(kind):
    program, shapes = fused((4, 6, 8), 1)[kind]
    assert len(lower(program, shapes).problems) == 1


def test_neighbouring_axes_merge():
    program, shapes = single("ReduceSum", "float32", (2, 3, 1, 4, 5, 6), 0, 4, 5)
    (problem,) = lower(program, shapes).problems
    assert (problem.kept, problem.reduced) == ((12,), (2, 30))
