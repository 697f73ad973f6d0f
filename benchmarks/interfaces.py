"""Times the routes that go through Python: the extensions adapter, and users' own ops.

python -m benchmarks.interfaces --provider cuda
"""

import argparse
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
import onnxruntime_extensions

import ort_ops
from ort_ops import extensions
from ort_ops.custom import USER_DOMAIN
from ort_ops.providers import CUDA
from ort_ops.verification.arrays import run
from ort_ops.verification.subject import resolve_provider
from ort_ops.verification.timing import repeatable_run, time_in_turn, timing_options

NODES = {
    "Softmax": "<axis = -1>(x)",
    "LogSoftmax": "<axis = -1>(x)",
    "ArgMax": "<axis = -1, keepdims = 1, select_last_index = 0>(x)",
    "ReduceSum": "<keepdims = 1, noop_with_empty_axes = 0>(x, axes)",
}
SHAPES = ((8, 1000), (64, 32_000))
CHAIN_LENGTH = 200
NEGATE = """extern "C" __global__ void negate(const float* x, float* y) {
    y[threadIdx.x] = -x[threadIdx.x];
}"""


def make_session(body: str, provider: str, ours: bool, result: str = "float") -> Any:
    imports = f'"" : 18, "{extensions.DOMAIN}" : 1, "{USER_DOMAIN}" : 1'
    model = onnx.parser.parse_model(
        f"<ir_version: 10, opset_import: [{imports}]> g (float[N,M] x) => ({result}[N,K] y)"
        f"<int64[1] axes = {{1}}> {{ {body} }}"
    ).SerializeToString()
    options = timing_options()
    options.log_severity_level = 3
    if ours:
        return ort_ops.InferenceSession(model, options, [provider], fuse=False)
    options.register_custom_ops_library(onnxruntime_extensions.get_library_path())
    return ort.InferenceSession(model, options, [provider])


def microseconds(sessions: dict[str, Any], x: np.ndarray, rounds: int) -> dict[str, float]:
    calls = {name: repeatable_run(session, {"x": x}) for name, session in sessions.items()}
    seconds = time_in_turn(calls, range(rounds))
    return {name: float(np.median(samples)) * 1e6 for name, samples in seconds.items()}


def adapter_rows(provider: str, rounds: int) -> Iterator[str]:
    extensions.register(0 if provider == CUDA else None)
    for op, node in NODES.items():
        result = "int64" if op == "ArgMax" else "float"
        adapted = f"y = {extensions.DOMAIN}.{extensions.PREFIX}{op}{node}"
        sessions = {
            "stock": make_session(f"y = {op}{node}", provider, False, result),
            "ours": make_session(f"y = {op}{node}", provider, True, result),
            "adapter": make_session(adapted, provider, False, result),
        }
        for shape in SHAPES:
            x = np.random.default_rng(0).uniform(0, 8, shape).astype(np.float32)
            stock, *others = (run(session, {"x": x})["y"] for session in sessions.values())
            for other in others:
                np.testing.assert_allclose(other, stock, rtol=1e-4)
            times = microseconds(sessions, x, rounds).values()
            yield f"| {op} | {list(shape)} | " + " | ".join(f"{t:,.0f}" for t in times) + " |"


def host_cost_rows(provider: str, rounds: int) -> Iterator[str]:
    ort_ops.custom_op("Empty")(lambda x, y: None)
    ort_ops.custom_op("Fills")(lambda x, y: np.negative(x, out=y))
    ort_ops.custom_op("Returns")(lambda x: -x)
    ops = {
        "Stock Softmax": "Softmax",
        "Our Softmax": "Softmax",
        "A user op that does nothing": f"{USER_DOMAIN}.Empty",
        "A user op that calls `np.negative(x, out=y)`": f"{USER_DOMAIN}.Fills",
        "A user op that returns `-x`": f"{USER_DOMAIN}.Returns",
    }
    if provider == CUDA:
        import cupy

        kernel = cupy.RawKernel(NEGATE, "negate")
        ort_ops.custom_op("Raw")(lambda x, y: kernel((1,), (x.size,), (x, y)))
        ops["A user op that launches a RawKernel"] = f"{USER_DOMAIN}.Raw"
    for name, op in ops.items():
        ours = not name.startswith("Stock")
        sessions = {
            "long": make_session(chain(op, 1 + CHAIN_LENGTH), provider, ours),
            "short": make_session(chain(op, 1), provider, ours),
        }
        # The difference leaves out what a run costs by itself.
        times = microseconds(sessions, np.ones((1, 8), np.float32), rounds)
        yield f"| {name} | {(times['long'] - times['short']) / CHAIN_LENGTH:.1f} |"


def chain(op: str, length: int) -> str:
    values = ["x", *(f"v{number}" for number in range(1, length)), "y"]
    return "\n".join(f"{values[at + 1]} = {op}({values[at]})" for at in range(length))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--provider", choices=("cpu", "cuda"), required=True)
    parser.add_argument("--rounds", type=int, default=9)
    arguments = parser.parse_args()
    provider = resolve_provider(f"{arguments.provider.upper()}ExecutionProvider")
    print("| Op | Shape | Stock, µs | Ours, µs | Adapter, µs |\n|---|---|--:|--:|--:|")
    for row in adapter_rows(provider, arguments.rounds):
        print(row, flush=True)
    print("\n| Node | Host cost, µs |\n|---|--:|")
    for row in host_cost_rows(provider, arguments.rounds):
        print(row, flush=True)


if __name__ == "__main__":
    main()
