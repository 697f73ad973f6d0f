"""Our kernels on ORT's own GPU buffers and streams."""

import json

import numpy as np
import onnxruntime
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, RuntimeException

import ort_ops
from ort_ops import reference
from ort_ops.providers import CPU, CUDA
from ort_ops.runtime import bridge, builtin
from tests.graph.support import our_kernels_run, parse
from tests.serving.support import all_ops_model, assert_same_bits, feeds_of, open_session

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.gpu


def bind(session, **arrays):
    binding = session.io_binding()
    inputs = {value.name for value in session.get_inputs()}
    for name, array in arrays.items():
        attach = binding.bind_input if name in inputs else binding.bind_output
        attach(name, "cuda", 0, array.dtype.type, array.shape, array.data.ptr)
    return binding


def outputs_for(rows, length):
    shapes = {"p": (rows, length), "label": rows, "total": length, "logp": (rows, length)}
    return {
        name: cupy.zeros(shape, "int64" if name == "label" else "float32")
        for name, shape in shapes.items()
    }


@pytest.mark.parametrize("stream_kind", ["ORT's own", "the user's", "captured"])
def test_ours_run_in_order_between_slow_stock_ops(stream_kind):
    """The products are with the identity: slow, but exact."""
    before = "".join(f"a{n + 1} = MatMul(a{n}, one)\n" for n in range(4))
    model = parse(
        f"""(float[4096, 4096] a0) => (float[4096, 4096] y) {{
            {before}
            p = Softmax<axis = 1>(a4)
            q = LogSoftmax<axis = 0>(p)
            y = MatMul(q, one)
        }}""",
        one=np.eye(4096, dtype=np.float32),
    )
    stream = cupy.cuda.Stream(non_blocking=True)
    options = {
        "ORT's own": {"device_id": 0},
        "the user's": {"user_compute_stream": stream.ptr},
        "captured": {"enable_cuda_graph": 1},
    }[stream_kind]
    session = open_session(CUDA, model.SerializeToString(), use_tf32=0, **options)
    x, y = cupy.zeros((4096, 4096), "float32"), cupy.zeros((4096, 4096), "float32")
    binding = bind(session, a0=x, y=y)
    with our_kernels_run():
        for seed in range(4):
            x[...] = cupy.random.default_rng(seed).standard_normal(x.shape, dtype="float32") * 4
            cupy.cuda.Device().synchronize()
            session.run_with_iobinding(binding)
            p = cupy.exp(x.astype(float))
            p /= p.sum(1, keepdims=True)
            expected = p - cupy.log(cupy.exp(p).sum(0))
            assert float(abs(y / expected - 1).max()) < 1e-5


def test_a_run_neither_copies_nor_waits_nor_plans_again(tmp_path):
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    profiled = ort_ops.InferenceSession(all_ops_model(), options, [CUDA])
    profiled.run(None, feeds_of(3, 701))
    with open(profiled.end_profiling()) as file:
        nodes = [event["args"] for event in json.load(file) if event["cat"] == "Node"]
    assert {(node["op_name"], node["provider"]) for node in nodes} == {
        (name, CUDA) for name in ("Fused", "ArgMax", "ReduceSum", "LogSoftmax")
    }

    # Capture fails on any sync, and would not record work on another stream.
    stream = cupy.cuda.Stream(non_blocking=True)
    session = open_session(CUDA, user_compute_stream=stream.ptr)
    feeds, outputs = feeds_of(2, 3_000_000), outputs_for(2, 3_000_000)
    x = cupy.zeros_like(outputs["p"])
    binding = bind(session, x=x, **outputs)
    run_options = onnxruntime.RunOptions()
    run_options.add_run_config_entry("disable_synchronize_execution_providers", "1")
    for _ in range(2):
        session.run_with_iobinding(binding, run_options)
    plans_made = bridge.statistics()["plans_made"]
    stream.begin_capture()
    session.run_with_iobinding(binding, run_options)
    graph = stream.end_capture()
    assert bridge.statistics()["plans_made"] == plans_made
    stream.synchronize()
    x.set(feeds["x"])
    cupy.cuda.Device().synchronize()
    graph.launch(stream)
    stream.synchronize()
    assert_same_bits([y.get() for y in outputs.values()], open_session(CUDA).run(None, feeds))


def test_a_cuda_graph_outlives_its_plans():
    session = open_session(CUDA, enable_cuda_graph=1)
    feeds, outputs = feeds_of(2, 3_000_001), outputs_for(2, 3_000_001)
    x = cupy.zeros_like(outputs["p"])
    binding = bind(session, x=x, **outputs)
    for _ in range(3):
        session.run_with_iobinding(binding)

    evictor = open_session(
        CPU, parse("(float[a, b] x) => (float[a, b] y) { y = Softmax(x) }").SerializeToString()
    )
    for size in range(10**6, 10**6 + 20000):
        evictor.run(None, {"x": np.empty((0, size), np.float32)})
    x.set(feeds["x"])
    cupy.cuda.Device().synchronize()
    with our_kernels_run(times=0):
        session.run_with_iobinding(binding)
    plans_made = bridge.statistics()["plans_made"]
    assert_same_bits([y.get() for y in outputs.values()], open_session(CUDA).run(None, feeds))
    assert bridge.statistics()["plans_made"] == plans_made + 4, "the plans were not evicted"


@pytest.mark.parametrize("shifted", ["x", "p"])
def test_buffers_that_are_only_element_aligned(shifted):
    feeds, session = feeds_of(64, 1024), open_session(CUDA)
    arrays = {"x": cupy.zeros((64, 1024), "float32"), **outputs_for(64, 1024)}
    padded = cupy.full(64 * 1024 + 2, 7, "float32")
    arrays[shifted] = padded[1:-1].reshape(64, 1024)
    arrays["x"].set(feeds["x"])
    cupy.cuda.Device().synchronize()
    session.run_with_iobinding(bind(session, **arrays))
    expected = reference.softmax(2 * feeds["x"], (1,))
    np.testing.assert_allclose(arrays["p"].get(), expected, rtol=1e-5)
    assert padded[0] == padded[-1] == 7


def test_a_launch_that_fails_is_an_error_and_the_session_recovers(monkeypatch):
    backend = builtin.load_backend(True)

    def oversized(problem, aligned):
        launches, scratch = backend(problem, aligned)
        return [launch._replace(block=(4096, 1)) for launch in launches], scratch

    session = open_session(CUDA)
    with monkeypatch.context() as patch:
        patch.setattr(builtin, "load_backend", lambda on_gpu: oversized)
        with pytest.raises(Fail, match=r"node.*cuLaunchKernelEx failed"):
            session.run(None, feeds_of(5, 4321))
    assert session.run(None, feeds_of(5, 99))[0].sum() == pytest.approx(5)


@pytest.mark.parametrize("too_large", ["scratch", "output"])
def test_running_out_of_gpu_memory_is_an_error_and_the_session_recovers(too_large, monkeypatch):
    backend = builtin.load_backend(True)
    session = open_session(CUDA, gpu_mem_limit=48 << 20)
    with monkeypatch.context() as patch:
        feeds = feeds_of(5, 1 << 20)
        if too_large == "scratch":
            feeds = feeds_of(5, 4322)
            patch.setattr(
                builtin, "load_backend", lambda on_gpu: lambda *a: (backend(*a)[0], 1 << 30)
            )
        with pytest.raises((Fail, RuntimeException), match=r"node.*memory"):
            session.run(None, feeds)
    assert session.run(None, feeds_of(5, 99))[0].sum() == pytest.approx(5)
