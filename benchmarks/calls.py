"""Times each feature on the GPU as users call it: with NumPy arrays, IOBinding and a CUDA graph.

python -m benchmarks.calls
"""

import argparse
from collections.abc import Callable
from functools import partial

import cupyx
import numpy as np
import onnxruntime

from benchmarks.cases import Case, OpCase, PatternCase
from benchmarks.models import ENGINES
from ort_ops.providers import CUDA, cuda_problem
from ort_ops.verification.arrays import Feeds
from ort_ops.verification.timing import repeatable_run, time_in_turn, timing_options


def _op(op: str, dtype: str, axes: tuple[int, ...], *shapes: tuple[int, ...]) -> list[Case]:
    return [OpCase(f"{op} {dtype}", op, dtype, shape, axes) for shape in shapes]


def _pattern(name: str, *sizes: dict[int, int]) -> list[Case]:
    return [PatternCase(name, tuple(each.items())) for each in sizes]


# A small and a large input for each, at sizes that no other benchmark has.
CASES = [
    *_op("Softmax", "float32", (1,), (3, 777), (300, 40009)),
    *_op("LogSoftmax", "float16", (1,), (1, 13, 40, 56), (6, 37, 300, 420)),
    *_op("ArgMax", "float16", (1,), (2, 32003), (200, 100352)),
    *_op("ReduceSum", "float32", (1,), (2, 45, 312), (48, 333, 640)),
    *_pattern("guarded-attention", {16: 1, 512: 27}, {16: 10, 512: 431}),
    *_pattern("masked-pooling", {64: 2, 256: 19}, {64: 100, 256: 311}),
    *_pattern("token-scores", {8: 1, 127: 3, 50257: 65003}, {8: 3, 127: 70, 50257: 65003}),
    *_pattern("class-and-confidence", {8: 1, 21: 9, 512: 44}, {8: 5, 21: 33, 512: 290}),
]


def pinned(array: np.ndarray) -> np.ndarray:
    copy = cupyx.empty_like_pinned(array)
    copy[...] = array
    return copy


def interfaces(engine: str, case: Case, feeds: Feeds) -> dict[str, Callable[[], object]]:
    def open_session(**settings: int) -> onnxruntime.InferenceSession:
        model = case.model().SerializeToString()
        return ENGINES[engine](model, timing_options(), [(CUDA, settings)], enable_fallback=0)

    session = open_session()
    return {
        "`run`": partial(session.run, None, feeds),
        "`run`, pinned": partial(session.run, None, {name: pinned(x) for name, x in feeds.items()}),
        "IOBinding": repeatable_run(session, feeds),
        "CUDA graph": repeatable_run(open_session(enable_cuda_graph=1), feeds),
    }


def measure(case: Case, rounds: int) -> str:
    feeds = case.feeds(np.random.default_rng(0))
    stock, ours = (interfaces(engine, case, feeds) for engine in ENGINES)
    for actual, wanted in zip(ours["`run`"](), stock["`run`"](), strict=True):
        assert np.isclose(actual, wanted, 1e-2, 1e-3).mean() > 0.9999, case  # Near ties may differ.
    first = next(iter(feeds.values()))
    cells = [case.name, "×".join(map(str, first.shape)), f"{first.nbytes / 1e6:.2f}"]  # noqa: RUF001
    for name in ours:
        seconds = time_in_turn({"stock": stock[name], "ours": ours[name]}, range(rounds))
        cells.append(" / ".join(f"{np.median(each) * 1e6:,.0f}" for each in seconds.values()))
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    if problem := cuda_problem():
        parser.error(problem)
    onnxruntime.set_default_logger_severity(3)
    print("Each pair is stock / ours, in µs.\n")
    print("| Feature | Input | MB | `run` | `run`, pinned | IOBinding | CUDA graph |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for case in CASES:
        print(measure(case, rounds), flush=True)


if __name__ == "__main__":
    main()
