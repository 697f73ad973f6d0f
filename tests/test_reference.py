"""The oracle judges everything else, so it is pinned here to values worked out by other means."""

import math

import numpy as np
import onnx
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

from ort_ops import reference
from ort_ops.conformance.onnx_cases import onnx_cases
from ort_ops.verification import float64


@pytest.mark.parametrize("case", list(onnx_cases()), ids=lambda case: case.name)
def test_passes_onnx_node_tests(case):
    (result,) = float64.evaluate(case.model, case.feeds).values()
    (x, *_) = case.feeds.values()
    assert case.judge(result.astype(x.dtype) if result.dtype.kind == "f" else result) is None


def test_undefined_rows_are_nan_and_leave_the_others_alone():
    x = np.array([[nan, 0], [inf, 0], [-inf, -inf], [-inf, 3], [1e300, 1e300]])
    assert_array_equal(reference.softmax(x), [[nan, nan]] * 3 + [[0, 1], [0.5, 0.5]])


def test_log_softmax_keeps_small_results():
    assert_allclose(reference.log_softmax(np.array([0, -50, -50]))[0], -2 * math.exp(-50), 1e-14)
    assert reference.log_softmax(np.array([0, -1000]))[1] == -1000


def test_softmax_over_scattered_axes():
    x = np.random.default_rng(0).normal(size=(2, 3, 4))
    expected = np.exp(x) / np.exp(x).sum((0, 2), keepdims=True)
    assert_allclose(reference.softmax(x, (-1, 0)), expected, 1e-14)


@pytest.mark.parametrize(("opset", "expected"), [(11, 0.125), (13, 0.25)])
def test_softmax_follows_the_opset(opset, expected):
    model = onnx.parser.parse_model(
        f'<opset_import: ["": {opset}]> g (float[1,2,4] x) => (float[1,2,4] y) {{y = Softmax(x)}}'
    )
    assert_allclose(float64.evaluate(model, {"x": np.zeros((1, 2, 4), "f")})["y"], expected, 1e-15)


@pytest.mark.parametrize(
    ("x", "first", "last"),
    [
        ([1, nan, 3, nan, inf], 1, 3),
        ([-0.0, 0.0], 0, 1),
        ([-inf, -inf], 0, 1),
        ([2**53, 2**53 + 1, 2**53], 1, 1),
    ],
)
def test_argmax(x, first, last):
    assert reference.argmax(np.array(x), keepdims=False) == first
    assert reference.argmax(np.array(x), keepdims=False, select_last_index=True) == last


def test_argmax_of_an_empty_axis():
    assert reference.argmax(np.zeros((0, 0)), 1).shape == (0, 1)
    with pytest.raises(ValueError, match="empty"):
        reference.argmax(np.zeros((2, 0)), 1)


def test_integer_sums_are_exact_and_clamped_once():
    high = 2**63 - 1
    x = np.array([[2**53, 1, 0], [high, high, -high], [high, 1, 0], [-high, -2, 0]])
    assert reference.reduce_sum(x, 1, False).tolist() == [2**53 + 1, high, high, -high - 1]


def test_evaluator_widens_constants_and_casts():
    model = onnx.parser.parse_model("""<opset_import: ["": 18]>
        g (float[1] x) => (float16[1] y) <float16 one = {15360}> {
            narrow = Cast<to = 10>(x)
            two = Constant<value_float = 2.0>()
            narrow_two = Cast<to = 10>(two)
            doubled = Mul(narrow, narrow_two)
            y = Add(doubled, one)
        }""")
    assert float64.evaluate(model, {"x": np.array([2.0**-30], "f")})["y"] == 1 + 2.0**-29
