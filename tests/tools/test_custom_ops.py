from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ort_ops
from ort_ops import custom_op
from ort_ops.verification.arrays import run
from tests.tools.doc_examples import run_example

X = np.arange(6, dtype=np.float32).reshape(2, 3)
MATRIX = "(float[N,M] x) => (float[A,B] y)"


def model_of(body, signature=MATRIX, domain="ai.ort_ops.user"):
    header = f'<ir_version: 10, opset_import: ["": 21, "{domain}": 1]>'
    text = f"{header} g {signature} {{ {body.replace('user.', f'{domain}.')} }}"
    return onnx.parser.parse_model(text).SerializeToString()


def session_of(provider, body, signature=MATRIX):
    return ort_ops.InferenceSession(model_of(body, signature), providers=[provider])


def test_first_example_in_the_docs():
    assert run_example("custom-ops.md", "def Scale")["y"].tolist() == [3, 6]


@pytest.mark.gpu
def test_raw_kernel_example_in_the_docs():
    assert run_example("custom-ops.md", "RawKernel")["y"].shape == (8, 256)


def test_views_are_orts_own_buffers(provider):
    on_gpu, seen = provider.startswith("CUDA"), []

    @custom_op()
    def Negate(x, y):
        seen.extend(array.data.ptr if on_gpu else array.ctypes.data for array in (x, y))
        np.negative(x, out=y)

    session = session_of(provider, "y = user.Negate(x)")
    x, y = (ort.OrtValue.ortvalue_from_numpy(X.copy(), "cuda" if on_gpu else "cpu") for _ in "xy")
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)
    assert seen == [x.data_ptr(), y.data_ptr()]
    assert_array_equal(y.numpy(), -X)


@pytest.mark.gpu
def test_runs_on_orts_stream_and_leaves_it_alive():
    import cupy

    streams = []

    @custom_op()
    def Halve(x, y):
        streams.append(cupy.cuda.get_current_stream().ptr)
        np.multiply(x, 0.5, out=y)

    stream = cupy.cuda.Stream(non_blocking=True)
    provider = ("CUDAExecutionProvider", {"user_compute_stream": str(stream.ptr)})
    session = session_of(provider, "a = MatMul(x, x) b = user.Halve(a) y = MatMul(b, x)")
    for scale in (1, 2, 4):
        (y,) = session.run(None, {"x": np.full((2048, 2048), scale, np.float32)})
        assert_array_equal(y, scale**3 * 2048**2 / 2)
    assert streams == [stream.ptr] * 3
    assert cupy.cuda.get_current_stream().ptr == 0
    del session  # Before the stream that it uses.


@pytest.mark.gpu
def test_a_cuda_graph_replays_the_op_without_python():
    calls = []

    @custom_op()
    def Triple(x, y):
        calls.append(1)
        np.multiply(x, 3, out=y)

    session = session_of(
        ("CUDAExecutionProvider", {"enable_cuda_graph": "1"}), "y = user.Triple(x)"
    )
    x, y = (ort.OrtValue.ortvalue_from_numpy(X, "cuda") for _ in "xy")
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)
    for step in range(8):
        x.update_inplace(X + step)
        binding.synchronize_inputs()
        session.run_with_iobinding(binding)
        assert_array_equal(y.numpy(), 3 * (X + step))
    assert len(calls) < 8


def test_several_inputs_and_outputs_with_their_own_types_and_shapes(provider):
    @custom_op(
        inputs=["float16", np.int32],
        outputs=["float16", "bool"],
        shapes=lambda x, counts, *, repeats: [(repeats, *x), counts],
    )
    def Spread(x, counts, y, positive, *, repeats: int, offset=0.5):
        y[...] = x + offset
        positive[...] = counts > 0

    session = session_of(
        provider,
        "y, positive = user.Spread<repeats = 2>(x, counts)",
        "(float16[N] x, int32[M] counts) => (float16[2,N] y, bool[M] positive)",
    )
    y, positive = session.run(None, {"x": np.float16([1, 2]), "counts": np.int32([0, 3, -1])})
    assert_array_equal(y, np.float16([[1.5, 2.5]] * 2), strict=True)
    assert positive.tolist() == [False, True, False]


def test_returned_arrays_are_copied_out(provider):
    @custom_op("Stats", outputs=["float32", "float32"], shapes=lambda x: (x[::-1], ()))
    def statistics(x):
        return x.T, x.sum()

    session = session_of(
        provider, "y, total = user.Stats(x)", "(float[N,M] x) => (float[M,N] y, float total)"
    )
    for x in (X, X[:1], X[:0]):
        y, total = session.run(None, {"x": x})
        assert_array_equal(y, x.T, strict=True)
        assert total == x.sum()


@pytest.mark.parametrize(
    ("dtype", "onnx_name"), [("bfloat16", "bfloat16"), ("float64", "double"), ("uint8", "uint8")]
)
def test_one_op_for_any_type(provider, dtype, onnx_name):
    @custom_op(inputs=[None], outputs=[None])
    def Twice(x, y):
        np.add(x, x, out=y)

    signature = f"({onnx_name}[N,M] x) => ({onnx_name}[N,M] y)"
    y = run(session_of(provider, "y = user.Twice(x)", signature), {"x": X.astype(dtype)})["y"]
    assert y.dtype == dtype
    assert_array_equal(y.astype(np.float32), 2 * X)


def test_attributes_arrive_typed_and_with_defaults(provider):
    seen = {}

    @custom_op()
    def Record(
        x, *, real: float, flag: bool, sizes: list[int], rates: "tuple[float, ...]", text="", n=7
    ):
        seen.update(real=real, flag=flag, sizes=sizes, rates=rates, text=text, n=n)
        return x

    attributes = 'real = 2, flag = 1, sizes = [1, 2], rates = [0.5], text = "é"'
    session_of(provider, f"y = user.Record<{attributes}>(x)").run(None, {"x": X})
    assert repr(seen) == repr(
        {"real": 2.0, "flag": True, "sizes": [1, 2], "rates": (0.5,), "text": "é", "n": 7}
    )


@pytest.mark.parametrize(
    ("attributes", "message"),
    [("", "is required"), ("<count = 1.5>", "must be int"), ("<count = [1]>", "must be int")],
)
def test_bad_attributes_stop_the_session_from_loading(attributes, message):
    @custom_op()
    def Counted(x, *, count: int):
        return x

    with pytest.raises(Exception, match=f"'mine': attribute count {message}"):
        session_of("CPUExecutionProvider", f"[mine] y = user.Counted{attributes}(x)")


def test_an_exception_is_an_error_from_run_and_the_session_survives(provider):
    @custom_op()
    def Picky(x):
        if len(x) == 1:
            raise LookupError("one row is too few")
        return x + 1

    session = session_of(provider, "[mine] y = user.Picky(x)")
    with pytest.raises(Exception, match=r"mine.*LookupError: one row is too few"):
        session.run(None, {"x": X[:1]})
    assert_array_equal(session.run(None, {"x": X})[0], X + 1)


@pytest.mark.parametrize(
    ("function", "shapes", "message"),
    [
        (lambda x: x[0], None, r"returned shape \[3\] for an output of shape \[2, 3\]"),
        (lambda x: None, None, "returned None"),
        (lambda x, y: x * 2, None, "takes outputs to fill"),
        (lambda x: x, lambda x: (-1, 3), "not a shape"),
        (lambda x: x, lambda x: 6, "not a shape"),
        (lambda x, y: x.fill(0), None, "read-only"),
    ],
)
def test_mistakes_in_the_function_are_named(function, shapes, message):
    custom_op("Mistaken", shapes=shapes)(function)
    with pytest.raises(Exception, match=message):
        session_of("CPUExecutionProvider", "y = user.Mistaken(x)").run(None, {"x": X})


def test_strings_are_refused():
    custom_op("Anything", inputs=[None])(lambda x, y: y.fill(0))
    session = session_of(
        "CPUExecutionProvider", "y = user.Anything(x)", "(string[N] x) => (float[N] y)"
    )
    with pytest.raises(Exception, match="cannot take or give ONNX type 8"):
        session.run(None, {"x": np.array(["a"])})


@pytest.mark.parametrize(
    ("arguments", "function", "message"),
    [
        ({"op_type": len}, None, "must be called"),
        ({"inputs": "float32"}, lambda x: x, "must be a list"),
        ({"inputs": ["complex64"]}, lambda x: x, "cannot be complex64"),
        ({"outputs": [None]}, lambda x: x, "exactly one input"),
        ({"domain": "ai.ort_ops"}, lambda x: x, "is taken"),
        ({"domain": "com.microsoft.extensions"}, lambda x: x, "is taken"),
        ({}, lambda x, y, z: x, "not 3 positional"),
        ({}, lambda x, factor=2.0: x, "factor has a default"),
        ({}, lambda x, *, factor: x, "factor must be annotated"),
    ],
)
def test_bad_definitions_are_refused(arguments, function, message):
    with pytest.raises((TypeError, ValueError), match=message):
        custom_op(**arguments)(function)


def test_redefining_affects_only_later_sessions(provider):
    sessions = []
    for function in (lambda x: x + 1, lambda x: x + 2):
        custom_op("Shift")(function)
        sessions.append(session_of(provider, "y = user.Shift(x)"))
    assert [session.run(None, {"x": X})[0][0, 0] for session in sessions] == [1, 2]


def test_own_domain_in_a_plain_session():
    custom_op("Square", domain="com.example")(lambda x: x * x)
    options = ort.SessionOptions()
    options.register_custom_ops_library(ort_ops.get_library_path())
    model = model_of("y = user.Square(x)", domain="com.example")
    session = ort.InferenceSession(model, options, providers=["CPUExecutionProvider"])
    assert_array_equal(session.run(None, {"x": X})[0], X * X)


def test_beside_our_ops_from_many_threads(provider):
    custom_op("Third")(lambda x: x / 3)
    session = session_of(provider, "a = user.Third(x) y = Softmax(a)")

    def check(width):
        (y,) = session.run(None, {"x": np.ones((2, width), np.float32)})
        assert_allclose(y, np.full((2, width), 1 / width), rtol=1e-6)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, [1, 2, 3, 4] * 10))
