"""Each entry of the elementwise table, over each type's whole range."""

import ml_dtypes
import numpy as np
import pytest

from ort_ops.ops.dtypes import ALL, FLOATS, INTEGERS
from ort_ops.ops.elementwise import ELEMENTWISE
from ort_ops.ops.program import MAX_OUTPUTS, Program, Step
from tests.cpu.replay import run
from tests.program_cases import Case, evaluate

COUNT = 1 << 16
APPROXIMATED = {"Exp", "Log", "Tanh", "Erf", "Sigmoid"}

pytestmark = pytest.mark.filterwarnings("ignore:invalid value encountered")


def samples(dtype, seed):
    """Every 16-bit pattern; for wider types, random patterns, everyday numbers and the extremes."""
    rng = np.random.default_rng(seed)
    if dtype == "bool":
        return rng.random(COUNT) < 0.5
    if np.dtype(dtype).itemsize == 2:
        return rng.permutation(COUNT).astype(np.uint16).view(dtype)
    values = rng.integers(0, 256, COUNT * np.dtype(dtype).itemsize, np.uint8).view(dtype)
    if dtype in FLOATS:
        limits = np.finfo(dtype)
        values[::2] = rng.standard_normal(COUNT // 2) * rng.choice([0.1, 2, 50, 400], COUNT // 2)
        extremes = [0, 1, np.inf, np.nan, limits.max, limits.tiny, limits.smallest_subnormal]
        values[:2000] = rng.choice(extremes, 2000) * rng.choice([-1, 1], 2000)
    return values


def results(dtype, steps):
    """Yields each step with what the kernel and NumPy give. Steps read two tensors and a mask."""
    inputs = [samples(dtype, 0), samples(dtype, 1), samples("bool", 2)]
    for first in range(0, len(steps), MAX_OUTPUTS):
        batch = tuple(steps[first : first + MAX_OUTPUTS])
        program = Program((dtype, dtype, "bool"), batch, tuple(range(3, 3 + len(batch))))
        actual = run(Case(program, ((COUNT,),) * 3), inputs)
        yield from zip(batch, actual, evaluate(program, inputs), strict=True)


def assert_equal(actual, expected, step):
    wide = float if actual.dtype.name in FLOATS else actual.dtype
    np.testing.assert_array_equal(actual.astype(wide), expected.astype(wide), str(step))


@pytest.mark.parametrize("dtype", [*sorted(FLOATS), "int8", "int64", "uint32", "bool"])
def test_steps(dtype):
    steps = [
        Step(op, (2, 0, 1) if op == "Where" else (0, 1)[: entry.arity])
        for op, entry in ELEMENTWISE.items()
        if dtype in entry.types and op != "Cast"
    ]
    for step, actual, expected in results(dtype, steps):
        if step.op not in APPROXIMATED:
            assert_equal(actual, expected, step)
            continue
        limits = ml_dtypes.finfo(dtype)
        np.testing.assert_allclose(
            actual.astype(float),
            expected.astype(float),
            rtol=float(limits.eps) * (1 if limits.bits == 16 else 4),
            atol=float(limits.smallest_subnormal),
            err_msg=step.op,
        )


@pytest.mark.parametrize("dtype", [*sorted(FLOATS), "int8", "int64", "uint64", "bool"])
def test_casts(dtype):
    targets = sorted(ALL - INTEGERS if dtype in FLOATS else ALL)
    for step, actual, expected in results(dtype, [Step("Cast", (0,), dtype=to) for to in targets]):
        if dtype == "float64" and actual.itemsize == 2:
            # ONNX Runtime rounds to float32 on the way, where NumPy rounds once.
            with np.errstate(over="ignore"):
                expected = samples(dtype, 0).astype(np.float32).astype(actual.dtype)
        assert_equal(actual, expected, step)
