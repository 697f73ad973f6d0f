"""Edge cases of fused chains. Their results depend on rounding, so the oracle cannot judge them."""

from collections.abc import Iterator

import numpy as np
import onnx
from numpy import inf, nan

from ort_ops.conformance.case import Case, expecting
from ort_ops.verification.difference import Tolerance

_MASKED = "(float16[N,M] x, float16[N,M] mask) => (float16[N,M] y) <float16 zero = {0}> "
_SOFTMAX = _MASKED + "{ masked = Add(x, mask) y = Softmax(masked) }"
_GUARDED = _MASKED + (
    "{ masked = Add(x, mask) p = Softmax(masked) bad = IsNaN(p) y = Where(bad, zero, p) }"
)
_BEST = "(float[N] x) => (int64[1] y) { scores = Sigmoid(x) y = ArgMax(scores) }"
_PICKED = (
    "(float[N,M] x, int64[N,K] indices) => (float[N,K] y)"
    "{ p = Softmax(x) y = GatherElements<axis = 1>(p, indices) }"
)


def fused_cases(on_gpu: bool) -> Iterator[Case]:
    def halves(*rows: list[float]) -> np.ndarray:
        return np.array(rows, np.float16)

    lowest, scores = -65504, halves([1, 1], [1, 1])
    overflowing = {"x": halves([-100, -100], [-100, 0]), "mask": halves([lowest] * 2, [lowest, 0])}
    yield _case("mask_overflows_float16", _SOFTMAX, overflowing, [[nan, nan], [0, 1]])
    infinite = {"x": scores, "mask": halves([-inf, -inf], [-inf, 0])}
    yield _case("row_masked_with_infinity", _SOFTMAX, infinite, [[nan, nan], [0, 1]])
    yield _case("masked_row_guarded", _GUARDED, infinite, [[0, 0], [0, 1]])
    finite = {"x": scores, "mask": halves([lowest, lowest], [lowest, 0])}
    yield _case("row_masked_with_lowest", _GUARDED, finite, [[0.5, 0.5], [0, 1]])
    yield _case("sigmoid_ties", _BEST, {"x": np.array([20, 25, 1], np.float32)}, [0])

    x = np.log(np.array([[1, 3, 4], [2, 2, 4]], np.float32))
    negative = {"x": x, "indices": np.array([[-1], [-3]])}
    yield _case("negative_indices", _PICKED, negative, [[0.5], [0.25]])
    outside = _case(
        "index_out_of_range", _PICKED, {"x": x, "indices": np.array([[3], [0]])}, [[nan], [0.25]]
    )
    # A GPU cannot report the error without a sync.
    yield outside if on_gpu else outside._replace(judge=None, error_words=("out of range",))


def _case(name: str, graph: str, feeds: dict[str, np.ndarray], expected: object) -> Case:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 13]> {name} {graph}')
    return Case(f"fused_{name}", model, feeds, expecting(np.array(expected), Tolerance(1e-5)))
