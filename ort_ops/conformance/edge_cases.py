"""The cases on which the ONNX specification is silent, or on which runtimes go wrong."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np
from numpy import inf, nan

from ort_ops.conformance.case import Case, expecting, node_case
from ort_ops.ops.dtypes import FLOATS, INTEGERS
from ort_ops.ops.program import INPUT_TYPES
from ort_ops.verification.difference import Tolerance


def edge_cases() -> Iterator[Case]:
    yield from _softmax_cases("Softmax")
    yield from _softmax_cases("LogSoftmax")
    yield from _argmax_cases()
    yield from _reduce_sum_axes_cases()
    yield from _reduce_sum_value_cases()


def _floats(values: object, dtype: str = "float32") -> np.ndarray:
    return np.array(values, dtype)


def _ramp(*shape: int) -> np.ndarray:
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape) % 7


def _along_both_axes(name: str, op: str, rows: np.ndarray, **attributes: Any) -> Iterator[Case]:
    """Rows that run along memory and rows that stride through it take different kernels."""
    yield node_case(name, op, rows, axis=1, **attributes)
    yield node_case(f"{name}_strided", op, rows.T, axis=0, **attributes)


def _softmax_cases(op: str) -> Iterator[Case]:
    def case(name: str, x: np.ndarray, **options: Any) -> Case:
        return node_case(f"{op.lower()}_{name}", op, x, **options)

    def rows(name: str, x: np.ndarray) -> Iterator[Case]:
        return _along_both_axes(f"{op.lower()}_{name}", op, x)

    yield case("opset_11_default_axis", np.zeros((1, 2, 4), np.float32), opset=11)
    yield case("opset_9_flattens_from_axis", _ramp(2, 3, 4, 5), opset=9, axis=2)
    yield case("opset_11_negative_axis", _ramp(2, 3, 4), opset=11, axis=-2)
    for dtype in sorted(FLOATS):
        undefined = [[1, nan, 3], [1, 2, 3], [inf, 0, 1], [-inf, -inf, -inf], [3, 2, 1]]
        yield from rows(f"undefined_rows_{dtype}", _floats(undefined, dtype))
        masked = [[-inf, 1, 2], [1, -inf, 2], [1, 2, -inf], [-inf, -inf, 5]]
        yield from rows(f"some_minus_infinity_{dtype}", _floats(masked, dtype))
        lowest = np.full((2, 3), ml_dtypes.finfo(dtype).min, dtype)
        yield case(f"all_lowest_{dtype}", lowest)
    mostly_masked = np.full((3, 5000), -inf, np.float32)
    mostly_masked[0, :2], mostly_masked[1, 2500], mostly_masked[2, -2:] = 1, 2, 3
    yield from rows("long_runs_of_minus_infinity", mostly_masked)
    yield from rows("large_offset", _floats([[0, 1, 2], [1e6, 1e6 + 1, 1e6 + 2]]))
    yield from rows("one_dominant_value", _floats([[0, -18, -18], [-18, -18, 0]]))
    yield from rows("probability_underflows", _floats([[0, -104], [-90, 0]]))
    yield case("float16_70000_zeros", np.zeros((1, 70_000), np.float16))
    yield case("no_rows", np.zeros((0, 3), np.float32))
    yield case("empty_rows", np.zeros((3, 0), np.float32))
    yield case("rank_0", _floats(1), error="out of range for rank 0")
    yield case("axis_out_of_range", _ramp(2, 3), axis=2, error="axis 2 is out of range for rank 2")


def _argmax_cases() -> Iterator[Case]:
    for last in (0, 1):
        for name, values in {
            "ties": [[2, 5, 5, 1], [7, 7, 7, 7]],
            "signed_zeros": [[-0.0, 0.0, -1], [0.0, -0.0, -1]],
            "nan": [[1, nan, 3], [nan, inf, nan], [1, 3, nan]],
            "all_minus_infinity": [[-inf, -inf, -inf]] * 2,
        }.items():
            name = f"argmax_{name}_{'last' if last else 'first'}"
            yield from _along_both_axes(name, "ArgMax", _floats(values), select_last_index=last)
    for dtype in sorted(INTEGERS):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        extremes = np.array([[high - 1, high, low], [low, low, low + 1], [low] * 3], dtype)
        yield node_case(f"argmax_extremes_{dtype}", "ArgMax", extremes, axis=1)
    yield node_case("argmax_above_2_to_53", "ArgMax", np.array([2**53, 2**53 + 1], np.int64))
    for dtype in ("float32", "bfloat16"):
        yield node_case(f"argmax_subnormals_{dtype}", "ArgMax", _floats([1e-40, 2e-40], dtype))
    case = partial(node_case, op="ArgMax", axis=1)
    yield case("argmax_empty_axis", x=np.zeros((2, 0), np.float32), error="is empty")
    yield case("argmax_empty_axis_and_output", x=np.zeros((0, 0), np.float32), keepdims=0)
    yield case("argmax_no_rows", x=np.zeros((0, 3), np.float32))
    yield case("argmax_axis_out_of_range", x=_ramp(3), error="axis 1 is out of range for rank 1")


def _reduce_sum_axes_cases() -> Iterator[Case]:
    case = partial(node_case, op="ReduceSum", x=_ramp(2, 3, 4))
    yield case("reduce_sum_axes_attribute", opset=11, axes=[0, -1], keepdims=0)
    yield case("reduce_sum_axes_attribute_absent", opset=11)
    yield case("reduce_sum_axes_constant", axes_input=[0, 2], constant_axes=True)
    yield case("reduce_sum_axes_computed", axes_input=[-1, 0], keepdims=0)
    yield case("reduce_sum_axes_repeated", axes_input=[1, 1, -2])
    yield case("reduce_sum_axes_absent", keepdims=0)
    yield case("reduce_sum_axes_empty", axes_input=[])
    yield case("reduce_sum_axes_absent_noop", noop_with_empty_axes=1)
    yield case("reduce_sum_axes_empty_noop", axes_input=[], noop_with_empty_axes=1)
    yield case("reduce_sum_axes_of_rank_0", axes_input=1, error="1-D")
    yield case("reduce_sum_axes_of_rank_2", axes_input=[[1]], error="1-D")
    yield case(
        "reduce_sum_axis_out_of_range", axes_input=[-4], error="axis -4 is out of range for rank 3"
    )


def _reduce_sum_value_cases() -> Iterator[Case]:
    def case(name: str, x: np.ndarray, *axes: int) -> Case:
        return node_case(f"reduce_sum_{name}", "ReduceSum", x, axes_input=axes)

    yield case("empty_first_axis", np.zeros((0, 3), np.float32), 0)
    yield case("empty_last_axis", np.zeros((3, 0), np.float32), 1)
    yield case("empty_everything", np.zeros((2, 0, 3), np.float32))
    yield case("rank_0", _floats(2.5))
    yield case("above_2_to_53", np.array([2**53, 1], np.int64))
    for dtype in sorted(INPUT_TYPES["ReduceSum"] & INTEGERS):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        # The last row of a signed type overflows on the way to a total that fits.
        rows = [[high, 1, 0, 0], [low, low, 0, 0], [high - 1, 1, 0, 0], [high, high, low, low]]
        yield case(f"clamped_{dtype}", np.array(rows, dtype), 1)
    yield case("subnormals", _floats([1e-40, 2e-40]))
    for dtype in ("float16", "bfloat16"):
        yield case(f"accumulates_{dtype}_in_float32", np.ones((2, 4096), dtype), 1)
    # Broadcast, so that they take no memory until they run; the oracle would need gigabytes.
    for name, value, shape, axis, total in (
        ("long_strided_axis", 1, (2**25, 2), 0, [[2**25] * 2]),
        ("long_row", 0.1, (1, 2**24), 1, [[0.1 * 2**24]]),
    ):
        long_sum = case(name, np.broadcast_to(np.float32(value), shape), axis)
        yield long_sum._replace(judge=expecting(np.array(total), Tolerance(1e-5)))
