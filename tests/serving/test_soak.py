"""Memory stays flat. Each soak has a process of its own, so that nothing else moves the figures."""

import ctypes
import gc
import json
import sys

import numpy as np
import onnxruntime

from ort_ops.providers import CUDA, cuda_problem
from ort_ops.runtime import bridge
from tests.graph.support import parse
from tests.serving.support import feeds_of, finish, open_session, start_python

MEGABYTE = 1 << 20


class _Mallinfo(ctypes.Structure):
    _fields_ = (("fields", ctypes.c_size_t * 10),)


def memory_in_use(provider):
    """Bytes from malloc, Python's small blocks, and bytes that this process holds on the GPU."""
    gc.collect()
    mallinfo = ctypes.CDLL(None).mallinfo2
    mallinfo.restype = _Mallinfo
    fields = mallinfo().fields
    mapped, allocated = fields[4], fields[7]
    return [mapped + allocated, sys.getallocatedblocks(), _gpu_bytes() if provider == CUDA else 0]


def _gpu_bytes():
    import cupy

    free, total = cupy.cuda.runtime.memGetInfo()
    return total - free


def soak_shapes(provider):
    """A million node runs over 50,000 shapes, three times what the plan cache holds."""
    body = "".join(f"x{n + 1} = Softmax<axis = -1>(x{n})\n" for n in range(5))
    model = parse(f"(float[a, b, c] x0) => (float[a, b, c] x5) {{ {body} }}").SerializeToString()
    session = open_session(provider, model)
    data = np.random.default_rng(0).standard_normal(1 << 16, dtype=np.float32)
    shapes = [(a, b, c) for a in range(1, 51) for b in range(1, 41) for c in range(1, 26)]
    readings = []
    for _ in range(4):
        for a, b, c in shapes:
            session.run(None, {"x0": data[: a * b * c].reshape(a, b, c)})
        readings.append(memory_in_use(provider))
    statistics = bridge.statistics()
    assert statistics["runs"] == 1_000_000 and statistics["plans_cached"] < len(shapes) / 2
    print(json.dumps([readings[1], readings[-1]]))


def soak_stock_sessions(provider):
    """What ONNX Runtime and NVIDIA's libraries keep of a session that does next to nothing."""
    model = parse("(float[n, m] x) => (float[n, m] y) { y = Neg(x) }").SerializeToString()
    cuda_problem()  # Loads those libraries.
    soak_sessions(provider, lambda name: onnxruntime.InferenceSession(model, providers=[name]))


def soak_sessions(provider, create=open_session):
    readings = []
    for count in (100, 900):
        for _ in range(count):
            create(provider).run(None, feeds_of(3, 701))
        readings.append(memory_in_use(provider))
    print(json.dumps(readings))


def growth(soak, provider):
    code = f"from tests.serving.test_soak import {soak}; {soak}(sys.argv[1])"
    before, after = json.loads(finish(start_python(code, provider)))
    return [late - early for early, late in zip(before, after, strict=True)]


def assert_flat(heap, blocks, gpu):
    assert heap < MEGABYTE and blocks < 500 and gpu < 4 * MEGABYTE, (heap, blocks, gpu)


def test_many_shapes(provider, gpu_to_itself):
    assert_flat(*growth("soak_shapes", provider))


def test_many_sessions(provider, gpu_to_itself):
    ours, stock = (growth(soak, provider) for soak in ("soak_sessions", "soak_stock_sessions"))
    print("ours", ours, "stock", stock)
    assert_flat(*(mine - max(theirs, 0) for mine, theirs in zip(ours, stock, strict=True)))
