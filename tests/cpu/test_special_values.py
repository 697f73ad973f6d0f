"""Infinities, NaNs, ties and overflow, where lanes, segments and parts of a row are merged."""

import ml_dtypes
import numpy as np
import pytest

from tests.cpu.layouts import LAYOUTS
from tests.cpu.replay import check, run
from tests.program_cases import fused, single

MERGING = [name for name in LAYOUTS if name != "rows beyond the stash"]


def spoiled(case):
    """Copies of the case's input, with special values in some of its rows."""
    (x,) = case.inputs()
    length, lowest = x.shape[1], np.finfo(x.dtype).min
    for where, value in [
        (slice(0, 1), np.nan),
        (slice(length // 2, None, 3), np.nan),
        (slice(length - 1, None), np.inf),
        (slice(None), -np.inf),
        (slice(0, length - 2), -np.inf),
        (slice(2, None), -np.inf),
        (slice(None), lowest),
        (slice(None), 0.0),
    ]:
        copy = x.copy()
        copy[::2, where] = value
        yield copy


@pytest.mark.parametrize("layout", MERGING)
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "ArgMax"])
def test_special_rows(op, layout):
    case = single(op, "float32", LAYOUTS[layout], 1)
    for x in spoiled(case):
        check(case, [x])


@pytest.mark.parametrize("layout", MERGING)
def test_last_index_wins(layout):
    case = single("ArgMax", "float32", LAYOUTS[layout], 1, select_last_index=True)
    for x in spoiled(case):
        check(case, [x])


@pytest.mark.parametrize("layout", MERGING)
def test_log_softmax_keeps_the_digits_of_a_lone_peak(layout):
    x = np.full(LAYOUTS[layout], -40, np.float32)
    x[:, -2] = 0
    case = single("LogSoftmax", "float32", x.shape, 1)
    (result,) = run(case, [x])
    np.testing.assert_allclose(result[:, -2], -(x.shape[1] - 1) * np.exp(-40.0), rtol=1e-5)


@pytest.mark.parametrize("shape", [(1, 1 << 22), (1, 1 << 21, 2), (1, 1 << 18, 16)])
def test_long_float_sums_do_not_drift(shape):
    check(single("ReduceSum", "float32", shape, 1), [np.full(shape, 0.1, np.float32)])


@pytest.mark.parametrize("layout", ["split row", "columns"])
@pytest.mark.parametrize("dtype", ["int32", "int64", "uint32", "uint64"])
def test_integer_sums_are_exact_then_clamped(dtype, layout):
    shape, limits = LAYOUTS[layout], np.iinfo(dtype)
    case = single("ReduceSum", dtype, shape, 1)
    half = shape[1] // 2
    cancelling = np.zeros(shape, dtype)
    cancelling[:, -1] = limits.max - 1
    if limits.min:
        cancelling[:, :half], cancelling[:, half:-1] = limits.max, -limits.max
    assert (run(case, [cancelling])[0] == limits.max - 1).all()
    for extreme in (limits.min, limits.max):
        assert (run(case, [np.full(shape, extreme, dtype)])[0] == extreme).all()
    check(
        case, [np.random.default_rng(0).integers(limits.min >> 9, limits.max >> 19, shape, dtype)]
    )


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_argmax_tells_subnormals_apart(dtype):
    x = np.zeros(LAYOUTS["split row"], dtype)
    x[0, 100], x[0, 200_000] = np.array([1, 2]) * float(ml_dtypes.finfo(dtype).smallest_subnormal)
    assert run(single("ArgMax", dtype, x.shape, 1), [x])[0] == 200_000


@pytest.mark.parametrize("layout", ["tiny", "split row", "columns"])
def test_a_gather_index_out_of_range_is_a_fault(layout):
    case = fused(LAYOUTS[layout], 1)["scores"]
    length = LAYOUTS[layout][1]
    for index in (length, -length - 1, 1 << 60, -(1 << 63)):
        inputs = case.inputs()
        inputs[1].flat[-1] = index
        with pytest.raises(IndexError):
            run(case, inputs)
