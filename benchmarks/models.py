"""Times whole models on the GPU, ours and stock in turn, with their load time and peak memory.

python benchmarks/export_models.py FOLDER
python -m benchmarks.models FOLDER
"""

import argparse
import gc
import time
from pathlib import Path
from statistics import median

import cupy
import numpy as np
import onnxruntime

import ort_ops
from benchmarks import export_models

ENGINES = {"stock": onnxruntime.InferenceSession, "ours": ort_ops.InferenceSession}
# With this strategy the arena holds what the model needed, not the next power of two.
_PROVIDERS = [("CUDAExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})]
_ROUNDS = 30


def used_bytes() -> int:
    gc.collect()
    free, total = cupy.cuda.runtime.memGetInfo()
    return total - free


class Loaded:
    def __init__(self, engine: str, path: Path, feeds: dict[str, np.ndarray]) -> None:
        before, start = used_bytes(), time.perf_counter()
        self.session = ENGINES[engine](str(path), providers=_PROVIDERS)
        self.load_seconds = time.perf_counter() - start
        self.binding = self.session.io_binding()
        for name, array in feeds.items():
            value = onnxruntime.OrtValue.ortvalue_from_numpy(array, "cuda")
            self.binding.bind_ortvalue_input(name, value)
        for output in self.session.get_outputs():
            self.binding.bind_output(output.name, "cuda")
        for _ in range(3):
            self.milliseconds()
        self.megabytes = (used_bytes() - before) / 1e6

    def milliseconds(self) -> float:
        start = time.perf_counter()
        self.session.run_with_iobinding(self.binding)
        return (time.perf_counter() - start) * 1000


def difference(ours: np.ndarray, stock: np.ndarray) -> str:
    if stock.dtype.kind == "i":
        return f"{np.mean(ours != stock):.2%} of labels"
    return f"{np.abs(ours.astype(float) - stock).max():.1e}"


def measure(path: Path, batch: int | None) -> str:
    feeds = export_models.feeds(path.stem, batch)
    for engine in ENGINES:  # Pays for what a process does once: loading libraries and kernels.
        Loaded(engine, path, feeds)
    stock, ours = loaded = [Loaded(engine, path, feeds) for engine in ENGINES]
    rounds = [[model.milliseconds() for model in loaded] for _ in range(_ROUNDS)]
    stock_time, our_time = map(median, zip(*rounds, strict=True))
    outputs = (model.binding.copy_outputs_to_cpu() for model in (ours, stock))
    cells = [
        path.stem,
        "x".join(map(str, next(iter(feeds.values())).shape)),
        f"{stock_time:.2f} / {our_time:.2f}",
        f"{stock_time / our_time:.2f}",
        f"{stock.megabytes:.0f} / {ours.megabytes:.0f}",
        f"{stock.load_seconds:.2f} / {ours.load_seconds:.2f}",
        ", ".join(map(difference, *outputs)),
    ]
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    onnxruntime.set_default_logger_severity(3)
    print("Each pair is stock / ours.\n")
    print("| Model | Input | Time, ms | Speed-up | GPU memory, MB | Load, s | Largest difference |")
    print("|---|---|--:|--:|--:|--:|---|")
    for path in sorted(parser.parse_args().folder.glob("*.onnx")):
        for batch in (None, 1):
            print(measure(path, batch), flush=True)


if __name__ == "__main__":
    main()
