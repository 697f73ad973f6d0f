import numpy as np
import pytest
from numpy import inf, nan

from ort_ops.verification.difference import Tolerance, compare

LOOSE = Tolerance(rtol=0.1, atol=0.1)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_equal_special_values_match(dtype):
    x = np.array([nan, inf, -inf, 0], dtype)
    assert compare(x, x.copy(), Tolerance()) == (0, 0, None)


@pytest.mark.parametrize(
    ("actual", "expected"),
    [(nan, 1.0), (1.0, nan), (inf, -inf), (1e308, inf), (inf, 1e308), (2**60, 2**60 + 1)],
)
def test_no_tolerance_hides_these(actual, expected):
    assert compare(np.array(actual), np.array(expected), LOOSE).problem


def test_strings_and_shapes():
    assert compare(np.array(["a"], object), np.array(["b"], object), LOOSE).problem
    assert compare(np.zeros((1, 2)), np.zeros(2), LOOSE).problem == "shape [1, 2], expected [2]"


def test_locates_the_worst_element_outside_the_tolerance():
    expected = np.array([[1000.0, 1], [1, 1]])
    largest, wrong, problem = compare(np.array([[1050, 1.5], [3, 1]]), expected, LOOSE)
    assert (largest, wrong) == (50, 2)
    assert problem == "2 of 4 elements differ; the worst, at [1, 0], is 3.0, expected 1.0"
