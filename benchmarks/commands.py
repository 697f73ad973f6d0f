"""Times whole processes: each command on each model, and a script that gets one result.

python -m benchmarks.commands small.onnx large.onnx
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from ort_ops.cli.workload import load_workload

_FIRST_RESULT = """
import sys, numpy, onnxruntime, {package}
model, inputs, provider = sys.argv[1:]
if provider.startswith("CUDA") and "{package}" == "onnxruntime":
    onnxruntime.preload_dlls()
{package}.InferenceSession(model, providers=[provider]).run(None, dict(numpy.load(inputs)))
"""


def seconds(*arguments: object) -> float:
    start = time.perf_counter()
    result = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True)
    if result.returncode and "No gain" not in result.stdout:  # `bench` answers that with 1.
        raise RuntimeError(result.stdout + result.stderr)
    return time.perf_counter() - start


def measure(model: Path, folder: Path) -> dict[str, float]:
    os.environ["ORT_OPS_CACHE_DIR"] = str(folder / "cache")
    subject, feeds = load_workload(model, None, True, None, None, None, None, 0)
    np.savez(folder / "inputs.npz", **feeds)

    def first_result(package: str) -> float:
        script = _FIRST_RESULT.format(package=package)
        return seconds("-c", script, model, folder / "inputs.npz", subject.provider)

    times = {
        "First result, stock": min(first_result("onnxruntime") for _ in range(2)),
        "First result, ours, with an empty kernel cache": first_result("ort_ops"),
        "First result, ours": min(first_result("ort_ops") for _ in range(2)),
    }
    for command in (["inspect"], ["rewrite", "-o", folder / "out.onnx"], ["verify"], ["bench"]):
        times[f"`ort-ops {command[0]}`"] = seconds("-m", "ort_ops", *command, model)
    return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path)
    models, columns = parser.parse_args().models, []
    for model in models:
        with TemporaryDirectory() as folder:
            columns.append(measure(model, Path(folder)))
    print(f"| Seconds | {' | '.join(model.stem for model in models)} |")
    print("|---|" + "--:|" * len(models))
    for name in columns[0]:
        print(f"| {name} | {' | '.join(f'{column[name]:.1f}' for column in columns)} |")


if __name__ == "__main__":
    main()
