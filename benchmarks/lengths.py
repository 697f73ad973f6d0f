"""What a first-seen length costs the host on the GPU, for a model of twelve equal layers.

python -m benchmarks.lengths
"""

import time
from statistics import median

import onnx
import onnxruntime
import torch

from benchmarks.gpu import bind, open_session

_LAYERS = {
    "Softmax": "p{n} = Softmax<axis = -1>(x{n})",
    "Add + Softmax": "s{n} = Add(x{n}, mask) p{n} = Softmax<axis = -1>(s{n})",
}
# Stands for the MatMuls: without a stock node between them, the layers would fuse unequally.
_BETWEEN = " x{next} = Softsign(p{n})"
_COUNT = 12


def model_of(layer: str) -> bytes:
    body = "\n".join((layer + _BETWEEN).format(n=n, next=n + 1) for n in range(_COUNT))
    return onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["" : 20]>
        layers (float16[8, 12, 1, s] x0, float16[8, 1, 1, s] mask)
            => (float16[8, 12, 1, s] x{_COUNT}) {{ {body} }}"""
    ).SerializeToString()


def first_run_cost(session: onnxruntime.InferenceSession, length: int) -> float:
    """Microseconds by which queueing a length's first run takes longer than queueing its third."""
    x = torch.randn(8, 12, 1, length, dtype=torch.float16, device="cuda")
    tensors = [x, x[:, :1].contiguous()], [torch.empty_like(x)]
    run, times = bind(session, *tensors), []
    for _ in range(3):
        torch.cuda.synchronize()
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    torch.cuda.synchronize()
    return (times[0] - times[-1]) * 1e6


def main() -> None:
    print("| Layer | Stock, µs | Ours, µs |\n|---|--:|--:|")
    for name, layer in _LAYERS.items():
        sessions = [open_session(engine, model_of(layer)) for engine in ("stock", "ours")]
        # The median leaves out the few lengths that compile a kernel.
        costs = [median(first_run_cost(s, n) for n in range(100, 1100)) for s in sessions]
        print(f"| {name} | {costs[0]:.0f} | {costs[1]:.0f} |")


if __name__ == "__main__":
    main()
