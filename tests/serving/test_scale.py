"""Beyond 2^31 and 2^32 elements on the GPU. tests/cpu has the same for the CPU."""

import math

import pytest

from ort_ops.providers import CUDA
from tests.graph.support import our_kernels_run, parse
from tests.serving.support import open_session
from tests.serving.test_streams import bind

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.gpu

LAYOUTS = {
    "many rows": lambda n: (n // 1000, 1001, 1),
    "tiny rows": lambda n: (n // 3, 3, 1),
    "one row": lambda n: (1, n, 1),
    "few columns": lambda n: (1, n // 2, 2),
    "many columns": lambda n: (1, 40, n // 320 * 8),
}
PEAK = 24.0


def run(op, x, y):
    attributes = {"ArgMax": "<axis = 1>(x)", "ReduceSum": "(x, axes)"}.get(op, "<axis = 1>(x)")
    result = "int64" if op == "ArgMax" else "float"
    model = parse(f"(float[a, b, c] x) => ({result}[] y) {{ y = {op}{attributes} }}", axes=[1])
    session = open_session(CUDA, model.SerializeToString())
    cupy.cuda.Device().synchronize()
    with our_kernels_run(times=1):
        session.run_with_iobinding(bind(session, x=x, y=y))
    return y


def assert_all_near(array, expected):
    for extreme in (array.min(), array.max()):
        assert float(extreme) == pytest.approx(expected, rel=1e-5, abs=0)


@pytest.mark.parametrize("elements", [2**31 + 9000, 2**32 + 9000])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_op(layout, elements, gpu_to_itself):
    """Each row is all ones but for a peak next to its end."""
    cupy.get_default_memory_pool().free_all_blocks()
    if cupy.cuda.runtime.memGetInfo()[0] < 13 * elements:
        pytest.skip("needs more GPU memory")
    outer, length, inner = shape = LAYOUTS[layout](elements)
    x = cupy.ones(shape, "float32")
    x[:, -2] = PEAK
    # The very last row differs, so that an offset which wraps around cannot pass for it.
    x[-1, -2:, -1] = cupy.array([1, PEAK])

    labels = run("ArgMax", x, cupy.full((outer, 1, inner), -1, "int64")).ravel()
    assert int(labels[-1]) == length - 1
    assert int(cupy.count_nonzero(labels == length - 2)) == labels.size - 1
    del labels
    assert_all_near(
        run("ReduceSum", x, cupy.zeros((outer, 1, inner), "float32")), length - 1 + PEAK
    )

    log_peak = -math.log1p((length - 1) * math.exp(1 - PEAK))
    for op, function in (("Softmax", math.exp), ("LogSoftmax", float)):
        y = run(op, x, cupy.full(shape, 7, "float32"))
        y[-1, -2:, -1] = y[-1, -2:, -1][::-1].copy()
        assert_all_near(y[:, -2], function(log_peak))
        y[:, -2] = y[:, -1]
        assert_all_near(y, function(log_peak + 1 - PEAK))
        del y
