"""Times ours, stock ORT, PyTorch, torch.compile and the memory floor, side by side on one GPU.

python -m benchmarks.gpu shapes patterns --output results.csv
python -m benchmarks.gpu sweep --seed 1 --count 300 --engines ours stock
"""

import argparse
import csv
import multiprocessing
import os
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from math import prod
from statistics import geometric_mean

import cupy
import onnxruntime
import torch
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidGraph
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

import ort_ops
from benchmarks import cases, gpu_timing, torch_peers
from benchmarks.cases import Case, OpCase
from ort_ops.cuda.device import current_device
from ort_ops.ops.dtypes import FROM_ONNX_CODE, ITEMSIZE, ONNX_CODE

ENGINES = ("ours", "stock", "torch", "compile")
# Slower than this, one run is timed by itself: the host's share no longer matters.
_SLOW_MICROSECONDS = 2000
# Relative to each result, or for a sum to the sum of magnitudes.
_TOLERANCE = {torch.float16: 1e-3, torch.bfloat16: 8e-3, torch.float32: 1e-5, torch.float64: 1e-12}

Tensors = list[torch.Tensor]


def random_inputs(case: Case, seed: int) -> Tensors:
    rng = cupy.random.default_rng(seed)
    return [
        torch.from_dlpack(entry.random(rng, cupy)).to(getattr(torch, entry.dtype))
        for entry in case.inputs()
    ]


def bind(
    session: onnxruntime.InferenceSession, inputs: Tensors, outputs: Tensors
) -> Callable[[], None]:
    """A function that queues one run on the given tensors, and does not wait for it."""
    binding = session.io_binding()
    for attach, values, tensors in (
        (binding.bind_input, session.get_inputs(), inputs),
        (binding.bind_output, session.get_outputs(), outputs),
    ):
        for value, tensor in zip(values, tensors, strict=True):
            code = ONNX_CODE[str(tensor.dtype).removeprefix("torch.")]
            attach(value.name, "cuda", 0, code, tuple(tensor.shape), tensor.data_ptr())
    options = onnxruntime.RunOptions()
    options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    return partial(session.run_with_iobinding, binding, options)


def open_session(
    engine: str, model: bytes | str, gpu_only: bool = True, **settings: str
) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(gpu_only)))
    settings["user_compute_stream"] = str(gpu_timing.stream().ptr)
    create = ort_ops.InferenceSession if engine == "ours" else onnxruntime.InferenceSession
    return create(
        model, options, providers=[("CUDAExecutionProvider", settings)], enable_fallback=0
    )


def empty_outputs(case: Case) -> Tensors:
    return [
        torch.empty(
            [dim.dim_value for dim in value.type.tensor_type.shape.dim],
            dtype=getattr(torch, FROM_ONNX_CODE[value.type.tensor_type.elem_type]),
            device="cuda",
        )
        for value in case.model().graph.output
    ]


def time_engine(engine: str, case: Case, input_sets: list[Tensors]) -> tuple[float, Tensors]:
    """Microseconds for one run, and the outputs for the first inputs."""
    if engine in ("ours", "stock"):
        session = open_session(engine, case.model().SerializeToString(), isinstance(case, OpCase))
        outputs = [empty_outputs(case) for _ in input_sets]
        runs = [bind(session, *pair) for pair in zip(input_sets, outputs, strict=True)]
    else:
        make = torch_peers.function_of if engine == "torch" else torch_peers.compiled_function_of
        function = make(case)
        outputs = [[] for _ in input_sets]

        def run(index: int) -> None:
            outputs[index].clear()  # Lets the allocator hand back the same, warm block.
            outputs[index] += function(*input_sets[index])

        runs = [partial(run, index) for index in range(len(input_sets))]
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.ExternalStream(gpu_timing.stream().ptr)):
        for _ in range(2):  # ORT plans its memory in the first run, and allocates it in the second.
            runs[0]()
        elapsed = gpu_timing.time_once(runs[0])
        if elapsed < _SLOW_MICROSECONDS or engine == "ours":
            for warm_up in runs * 2:
                warm_up()
            elapsed = gpu_timing.time_graph(runs)
    return elapsed, outputs[0]


def check(case: Case, inputs: Tensors, outputs: Tensors) -> None:
    """Single ops against float64; patterns, whose steps round, against PyTorch."""
    is_op = isinstance(case, OpCase)
    function = torch_peers.function_of(case)
    expected = function(*(tensor.double() if is_op else tensor for tensor in inputs))
    for actual, wanted in zip(outputs, expected, strict=True):
        wanted = wanted.double()
        error = (actual.double() - wanted).abs()
        if not actual.is_floating_point():
            if is_op and case.op == "ReduceSum":
                error = (
                    actual.double() - wanted.clamp(max=float(torch.iinfo(actual.dtype).max))
                ).abs()
            # After a rounding step, near ties may fall either way.
            correct = (error != 0).double().mean() <= (0 if is_op else 1e-5)
        else:
            scale = wanted.abs()
            if not is_op:
                scale = 2 * (scale + scale.mean())
            elif case.op == "ReduceSum":
                (scale,) = function(inputs[0].double().abs())
            elif case.op == "LogSoftmax" and actual.dtype == torch.float64:
                scale = scale + 1e-2  # PyTorch's own result is good to an absolute 1e-14 only.
            elif case.op == "LogSoftmax":
                scale = scale + 1e-9
            limits = torch.finfo(actual.dtype)
            correct = (error <= scale * _TOLERANCE[actual.dtype] + limits.tiny * limits.eps).all()
        if not correct:
            raise AssertionError(f"{case.name}: wrong result, off by up to {error.max().item()}")


def measure(case: Case, engines: list[str]) -> dict[str, object]:
    read = sum(prod(entry.shape) * ITEMSIZE[entry.dtype] for entry in case.inputs())
    written = sum(tensor.nbytes for tensor in empty_outputs(case))
    row: dict[str, object] = {"case": case.name, "bytes": read + written}
    row["floor"] = round(gpu_timing.time_floor(read, written), 2)
    input_sets = [random_inputs(case, seed) for seed in range(gpu_timing.input_count(read))]
    for engine in engines:
        try:
            elapsed, outputs = time_engine(engine, case, input_sets)
        except (Fail, InvalidGraph, NoKernel):
            if engine != "stock":
                raise
            row[engine] = None  # Stock has no GPU kernel for this case, or its kernel fails.
            continue
        row[engine] = round(elapsed, 2)
        if engine == "ours":
            check(case, input_sets[0], outputs)
    return row


def summarize(rows: list[dict], engines: list[str]) -> None:
    peers = [engine for engine in engines if engine != "ours"]
    for row in rows:
        row["best peer"] = min(filter(None, (row[peer] for peer in peers)), default=None)
    for name in ("floor", *peers, "best peer"):
        ratios = [row[name] / row["ours"] for row in rows if row[name]]
        if ratios:
            print(
                f"{name} / ours: {geometric_mean(ratios):.2f}, "
                f"least {min(ratios):.2f}, {len(ratios)} cases"
            )
    print("Furthest from the floor, of 8 MB or more:")
    large = [row for row in rows if row["bytes"] >= 8e6]
    for row in sorted(large, key=lambda row: row["floor"] / row["ours"])[:10]:
        print(f"  {row['ours'] / row['floor']:.2f}  {row['case']}")
    print("More than 5% behind a peer:")
    for row in rows:
        if row["best peer"] and row["ours"] > 1.05 * row["best peer"]:
            print(f"  {row['ours'] / row['best peer']:.2f}  {row['case']}")


def set_up(as_older_gpu: bool) -> None:
    onnxruntime.set_default_logger_severity(4)
    if as_older_gpu:
        device = current_device()
        device.limits = device.limits._replace(architecture=80, cluster=1)


def compile_ahead(engines: list[str], case: Case) -> None:
    """Fills the disk caches, so that many processes share the compiling."""
    inputs = random_inputs(case, 0)
    if "compile" in engines:
        torch_peers.compiled_function_of(case)(*inputs)
    outputs = empty_outputs(case)
    bind(open_session("ours", case.model().SerializeToString(), False), inputs, outputs)()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    cupy.get_default_memory_pool().free_all_blocks()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("suites", nargs="+", choices=["shapes", "patterns", "sweep", "tenfold"])
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--seed", type=int, default=0, help="of the sweep")
    parser.add_argument("--count", type=int, default=300, help="cases in the sweep")
    parser.add_argument(
        "--as-older-gpu", action="store_true", help="no clusters and no overlap, as before sm_90"
    )
    parser.add_argument("--output", default=os.devnull, help="a CSV file for the times")
    arguments = parser.parse_args()
    engines = ["ours", *(engine for engine in arguments.engines if engine != "ours")]
    suites = {
        "shapes": cases.listed,
        "patterns": cases.patterns,
        "tenfold": cases.tenfold,
        "sweep": partial(cases.sweep, arguments.seed, arguments.count),
    }
    chosen = {name: suites[name]() for name in arguments.suites}
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(
        min(12, os.cpu_count()), context, set_up, (arguments.as_older_gpu,)
    ) as pool:
        list(
            pool.map(
                partial(compile_ahead, engines),
                [case for suite in chosen.values() for case in suite],
            )
        )

    set_up(arguments.as_older_gpu)
    print(torch.cuda.get_device_name(), "- microseconds")
    with open(arguments.output, "w", newline="") as file:
        writer = csv.DictWriter(
            file, ["suite", "case", "bytes", "floor", *engines], lineterminator="\n"
        )
        writer.writeheader()
        for name, suite in chosen.items():
            rows = []
            for case in suite:
                rows.append(measure(case, engines))
                writer.writerow({"suite": name, **rows[-1]})
                file.flush()
                times = " ".join(f"{key} {rows[-1][key]}" for key in ("floor", *engines))
                print(f"{case.name:44} {times}")
                torch.cuda.empty_cache()
                cupy.get_default_memory_pool().free_all_blocks()
            print(f"== {name}")
            summarize(rows, engines)


if __name__ == "__main__":
    main()
