"""Times GPU work as a CUDA graph over many distinct inputs, so that no cache or host cost shows."""

from collections.abc import Callable, Sequence
from functools import cache
from statistics import median

import cupy

_KERNELS = r"""
extern "C" __global__ void pause(long long cycles) {
  for (long long start = clock64(); clock64() - start < cycles;) {}
}

template <int Count>
__device__ void move(const uint4* from, size_t reads, uint4* to, size_t writes) {
  size_t first = size_t(blockIdx.x) * blockDim.x * Count + threadIdx.x;
  uint4 values[Count] = {};
  for (int n = 0; n < Count; n++) {
    if (first + n * blockDim.x < reads) values[n] = from[first + n * blockDim.x];
  }
  for (int n = 0; n < Count; n++) {
    uint4 value = values[n];
    if (first + n * blockDim.x < writes) to[first + n * blockDim.x] = value;
    // All but never true: it keeps the loads that nothing stores.
    else if (value.x == 0x9e3779b9 && value.y == ~value.x && value.z == value.w) to[0] = value;
  }
}

#define KERNEL extern "C" __global__ void
KERNEL move1(const uint4* a, size_t r, uint4* b, size_t w) { move<1>(a, r, b, w); }
KERNEL move4(const uint4* a, size_t r, uint4* b, size_t w) { move<4>(a, r, b, w); }
"""
_THREADS = 256
_PAUSE_CYCLES = 200_000
_TOTAL_BYTES = 400_000_000


@cache
def _kernel(name: str) -> cupy.RawKernel:
    return cupy.RawModule(code=_KERNELS).get_function(name)


@cache
def stream() -> cupy.cuda.Stream:
    """The one stream that all timed work runs on."""
    return cupy.cuda.Stream(non_blocking=True)


def input_count(input_bytes: int) -> int:
    """Enough inputs that together they overflow the L2 cache several times, where 32 allow."""
    return max(4, min(32, -(-_TOTAL_BYTES // input_bytes)))


def time_once(run: Callable[[], object]) -> float:
    """Microseconds on the GPU. A short pause goes first, so that the host runs ahead."""
    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    with stream():
        _kernel("pause")((1,), (1,), (_PAUSE_CYCLES,))
        start.record()
        run()
        end.record()
    end.synchronize()
    return cupy.cuda.get_elapsed_time(start, end) * 1000


def time_graph(runs: Sequence[Callable[[], object]], repeats: int = 9) -> float:
    """The median microseconds for each of `runs`, which must be warm and launch on `stream()`."""
    with stream():
        stream().begin_capture()
        try:
            for run in runs:
                run()
        finally:
            graph = stream().end_capture()
        graph.launch()
    return median(time_once(graph.launch) for _ in range(repeats)) / len(runs)


def time_floor(read_bytes: int, written_bytes: int) -> float:
    """The time of a plain kernel that reads and writes so many bytes, 16 at a time."""
    reads, writes = -(-read_bytes // 16), -(-written_bytes // 16)
    rng = cupy.random.default_rng(0)
    pairs = [
        (rng.random(reads * 4, dtype="float32"), cupy.empty(writes * 4, "float32"))
        for _ in range(input_count(read_bytes))
    ]
    cupy.cuda.Device().synchronize()

    def time_with(count: int) -> float:
        kernel, grid = _kernel(f"move{count}"), (-(-max(reads, writes) // (_THREADS * count)),)
        return time_graph(
            [lambda a=a, b=b: kernel(grid, (_THREADS,), (a, reads, b, writes)) for a, b in pairs]
        )

    return min(time_with(1), time_with(4))
