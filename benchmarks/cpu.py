"""Times our CPU kernels beside stock ONNX Runtime's, and checks that their outputs agree.

python -m benchmarks.cpu [list] [patterns] [sweep] [--text-model MODEL.onnx ...]
python -m benchmarks.cpu [list] [patterns] --startup
"""

import argparse
import json
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory
from time import perf_counter, process_time, sleep
from timeit import repeat
from typing import NamedTuple

import numpy as np
import onnxruntime as ort
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoStockKernel

import ort_ops
from benchmarks import cases
from ort_ops.verification.arrays import Feeds, run
from ort_ops.verification.timing import repeatable_run
from ort_ops.verification.tolerances import Tolerances

_PROVIDERS = ["CPUExecutionProvider"]
_SUITES = ("list", "patterns", "sweep")
_BATCHES = (1, 32)
_TOKENS = 128
_VOCABULARY = 30_000
_COMPARED_ELEMENTS = 1 << 20
_POLL_SECONDS = 0.01
_SETTLE_SECONDS = 0.02
_TURN_SECONDS = 0.03
_IMPORTS = ("import ort_ops", "from ort_ops import InferenceSession")


class Workload(NamedTuple):
    suite: str
    name: str
    model: bytes | Path
    feeds: Feeds


class Result(NamedTuple):
    suite: str
    name: str
    dtype: str
    threads: int
    ours_us: float
    stock_us: float | None
    """None where stock has no CPU kernel for the type."""
    difference: str | None

    @property
    def speedup(self) -> float:
        assert self.stock_us is not None
        return self.stock_us / self.ours_us


def workloads(arguments: argparse.Namespace) -> Iterator[Workload]:
    rng = np.random.default_rng(0)
    suites: dict[str, list[cases.Case]] = {
        "list": [*cases.listed()],
        "patterns": [*cases.patterns()],
        "sweep": [*cases.sweep(arguments.seed, arguments.count, arguments.max_bytes)],
    }
    for suite in arguments.suites:
        for case in suites[suite]:
            if re.search(arguments.match, case.name):
                yield Workload(suite, case.name, case.model().SerializeToString(), case.feeds(rng))
    for path in arguments.text_model:
        names = [value.name for value in ort.InferenceSession(path, None, _PROVIDERS).get_inputs()]
        for batch in _BATCHES:
            if re.search(arguments.match, title := f"{path.stem}, batch {batch}"):
                feeds = {name: _text_input(name, batch, rng) for name in names}
                yield Workload("models", title, path, feeds)


def _text_input(name: str, batch: int, rng: np.random.Generator) -> np.ndarray:
    if name == "attention_mask":
        lengths = rng.integers(_TOKENS // 2, _TOKENS + 1, (batch, 1))
        return (np.arange(_TOKENS) < lengths).astype(np.int64)
    return rng.integers(0, 2 if name == "token_type_ids" else _VOCABULARY, (batch, _TOKENS))


def measure(workload: Workload, threads: int, rounds: int) -> Result:
    options = ort.SessionOptions()
    options.intra_op_num_threads = threads
    ours = ort_ops.InferenceSession(workload.model, options, _PROVIDERS)
    if all(node.action == "left" for node in ours.report.nodes):
        raise RuntimeError(f"{workload.name} runs none of our kernels")
    calls = {"ours": repeatable_run(ours, workload.feeds)}
    difference = None
    try:
        stock = ort.InferenceSession(workload.model, options, _PROVIDERS)
    except NoStockKernel:
        pass
    else:
        calls["stock"] = repeatable_run(stock, workload.feeds)
        difference = _difference(run(ours, workload.feeds), run(stock, workload.feeds))
    turns = [
        {name: _turn_microseconds(call) for name, call in calls.items()} for _ in range(rounds)
    ]
    # Other work on the machine only ever adds time.
    best = {name: min(turn[name] for turn in turns) for name in calls}
    dtype = next(iter(workload.feeds.values())).dtype.name
    return Result(*workload[:2], dtype, threads, best["ours"], best.get("stock"), difference)


def _turn_microseconds(call: Callable[[], object]) -> float:
    """The median call. Short ones early in a turn are left out: they wake threads and caches."""
    _wait_until_idle()
    seconds: list[float] = []
    settled = perf_counter() + _SETTLE_SECONDS
    while (start := perf_counter()) < settled + _TURN_SECONDS or not seconds:
        call()
        if (end := perf_counter()) >= settled:
            seconds.append(end - start)
    return 1e6 * median(seconds)


def _wait_until_idle() -> None:
    """A session's threads spin long after its last run, and would take a core from the next."""
    while True:
        before = process_time()
        sleep(_POLL_SECONDS)
        if process_time() - before < _POLL_SECONDS / 10:
            return


def _difference(ours: Feeds, stock: Feeds) -> str | None:
    for name, array in ours.items():
        sample = slice(None, None, array.size // _COMPARED_ELEMENTS | 1)
        problem = Tolerances().compare(array.ravel()[sample], stock[name].ravel()[sample]).problem
        if problem:
            return f"{name}: {problem}"
    return None


def import_seconds(statement: str) -> float:
    """In a new process that has imported onnx and onnxruntime."""
    script = f"""
import time, onnx, onnxruntime
start = time.perf_counter()
{statement}
print(time.perf_counter() - start)
"""
    return float(subprocess.check_output([sys.executable, "-c", script]))


def first_run_seconds(workload: Workload, cache: str) -> float:
    """What the first run takes beyond the second, in a new process with the kernel cache given."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_time_first_run, workload, cache).result()


def _time_first_run(workload: Workload, cache: str) -> float:
    os.environ["ORT_OPS_CACHE_DIR"] = cache
    session = ort_ops.InferenceSession(workload.model, None, _PROVIDERS)
    first, second = repeat(repeatable_run(session, workload.feeds), number=1, repeat=2)
    return first - second


def print_startup(arguments: argparse.Namespace) -> None:
    for statement in _IMPORTS:
        seconds = median(import_seconds(statement) for _ in range(arguments.rounds))
        print(f"{statement:48} {seconds:8.3f} s")
    print(f"\n{'first run':48} {'empty cache':>12} {'full cache':>12}")
    for workload in workloads(arguments):
        with TemporaryDirectory() as cache:
            cold, warm = (first_run_seconds(workload, cache) for _ in range(2))
        print(f"{workload.name:48} {cold:10.2f} s {warm:10.2f} s", flush=True)


def describe(result: Result) -> str:
    line = f"{result.name:48} {result.dtype:9} {result.threads:7} {result.ours_us:12,.1f}"
    if result.stock_us is None:
        return f"{line} {'no kernel':>12}"
    line += f" {result.stock_us:12,.1f} {result.speedup:7.2f}x"
    return f"{line}  differs from stock in {result.difference}" if result.difference else line


def summarize(results: list[Result]) -> Iterator[str]:
    groups: dict[tuple[str, int], list[Result]] = {}
    for result in results:
        if result.stock_us is not None:
            groups.setdefault((result.suite, result.threads), []).append(result)
            if result.suite == "list" and result.dtype in ("float32", "float16"):
                groups.setdefault(("list, float32 and float16", result.threads), []).append(result)
    for (suite, threads), group in sorted(groups.items()):
        worst = min(group, key=lambda result: result.speedup)
        yield (
            f"{suite}; threads {threads}: geometric mean "
            f"{geometric_mean(result.speedup for result in group):.2f}x over {len(group)} cases, "
            f"worst {worst.speedup:.2f}x ({worst.name})"
        )


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description="Time our CPU kernels beside stock's.")
    parser.add_argument("suites", nargs="*", help=f"of {', '.join(_SUITES)}; by default all")
    parser.add_argument(
        "--text-model",
        type=Path,
        action="append",
        default=[],
        help=f"a model of [batch, sequence] integer inputs, timed on {_TOKENS} tokens",
    )
    parser.add_argument("--startup", action="store_true", help="time imports and first runs")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--match", default="", help="a regular expression for case names")
    parser.add_argument("--seed", type=int, default=0, help="of the sweep")
    parser.add_argument("--count", type=int, default=200, help="cases in the sweep")
    parser.add_argument("--max-bytes", type=int, default=1 << 26, help="of a sweep case's input")
    parser.add_argument("--json", type=Path, help="write every result to this file")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(_SUITES):
        parser.error(f"unknown suites: {', '.join(sorted(unknown))}")
    if not arguments.suites and not arguments.text_model:
        arguments.suites = _SUITES
    return arguments


def main() -> None:
    arguments = parse_arguments()
    if arguments.startup:
        print_startup(arguments)
        return
    ort.set_default_logger_severity(3)
    print(f"{'case':48} {'type':9} threads {'ours, µs':>12} {'stock, µs':>12}  speedup")
    results = []
    for workload in workloads(arguments):
        for threads in arguments.threads:
            results.append(measure(workload, threads, arguments.rounds))
            print(describe(results[-1]), flush=True)
    print("", *summarize(results), sep="\n")
    if arguments.json:
        arguments.json.write_text(json.dumps([result._asdict() for result in results], indent=1))


if __name__ == "__main__":
    main()
