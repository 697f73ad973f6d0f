"""Single ops through a session: seeded random cases against the oracle and against stock."""

import zlib
from math import prod

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import ort_ops
from ort_ops.conformance.case import NODE_NAME, node_case, oracle
from ort_ops.ops.dtypes import FLOATS
from ort_ops.ops.program import INPUT_TYPES, SOFTMAXES
from ort_ops.providers import CPU
from ort_ops.runtime import bridge
from ort_ops.verification.arrays import run
from ort_ops.verification.difference import Tolerance, compare
from ort_ops.verification.subject import NoKernelError, Subject
from ort_ops.verification.tolerances import RTOL

OPS = ("Softmax", "LogSoftmax", "ArgMax", "ReduceSum")
OPS_AND_TYPES = [(op, dtype) for op in OPS for dtype in sorted(INPUT_TYPES[op])]
# On both sides of vector widths, warps and blocks.
SIZES = (1, 2, 3, 4, 5, 8, 15, 16, 17, 31, 33, 64, 100, 255, 257, 1024, 1031, 4099, 33_000)
MAX_ELEMENTS = 150_000
CASES_PER_TYPE = 12


def random_shape(random):
    shape = []
    for _ in range(random.integers(1, 6)):
        shape.append(random.choice([n for n in SIZES if n * prod(shape) <= MAX_ELEMENTS]))
    return random.permutation(shape).tolist()


def random_values(random, shape, dtype):
    if dtype in FLOATS:
        return random.normal(0, 3, shape).astype(dtype)
    return random.integers(0 if dtype.startswith("u") else -100, 100, shape).astype(dtype)


def random_case(random, op, dtype):
    shape = random_shape(random)
    opset = int(random.choice([13, 18, 21] if dtype == "bfloat16" else [7, 11, 12, 13, 18, 21]))
    axes = random.permutation(len(shape))[: random.integers(1, len(shape) + 1)]
    if opset >= 11:
        axes -= len(shape) * random.integers(2, size=len(axes))
    axes, options = axes.tolist(), {}
    if op not in SOFTMAXES:
        options["keepdims"] = int(random.integers(2))
    if op == "ArgMax" and opset >= 12:
        options["select_last_index"] = int(random.integers(2))
    if op != "ReduceSum":
        options["axis"] = axes[0]
    elif opset < 13:
        options["axes"] = axes
    else:
        options |= {"axes_input": axes, "constant_axes": bool(random.integers(2))}
    name = f"{op} {dtype}{shape} at opset {opset} with {options}"
    return node_case(name, op, random_values(random, shape, dtype), opset=opset, **options)


def our_session(case, provider):
    return ort_ops.InferenceSession(case.model.SerializeToString(), providers=[provider])


def run_ours(session, feeds):
    runs = bridge.statistics()["runs"]
    y = run(session, feeds)["y"]
    assert bridge.statistics()["runs"] == runs + 1, "our kernel did not run"
    return y


def assert_agrees_with_stock(case, provider, y):
    op = case.model.graph.node[0].op_type
    if op in SOFTMAXES and y.dtype == np.float64:
        provider = CPU  # On CUDA, stock's is only as accurate as float32.
    try:
        stock = Subject(case.model, provider).stock_session()
    except NoKernelError:
        assert case.feeds["x"].dtype != np.float32
        return
    # Stock rounds more than we do: LogSoftmax is off by the rounding of 1, and a sum by that of
    # its terms' magnitudes.
    rtol = RTOL.get(y.dtype.name, 0)
    _, tolerance = oracle(case.model, case.feeds)
    atol = rtol if op == "LogSoftmax" else 10 * tolerance.atol
    expected = run(stock, case.feeds)["y"]
    assert y.dtype == expected.dtype
    assert compare(y, expected, Tolerance(rtol, atol)).problem is None, case.name


@pytest.mark.parametrize(("op", "dtype"), OPS_AND_TYPES)
def test_random_cases(op, dtype, provider):
    random = np.random.default_rng(zlib.crc32(f"{op} {dtype}".encode()))
    for _ in range(CASES_PER_TYPE):
        case = random_case(random, op, dtype)
        session = our_session(case, provider)
        y = run_ours(session, case.feeds)
        assert y.dtype == ("int64" if op == "ArgMax" else dtype)
        assert case.judge(y) is None, case.name
        assert run_ours(session, case.feeds).tobytes() == y.tobytes(), case.name
        assert_agrees_with_stock(case, provider, y)


@pytest.mark.parametrize("op", OPS)
def test_special_values_anywhere(op, provider):
    random = np.random.default_rng(OPS.index(op))
    for _ in range(CASES_PER_TYPE):
        case = random_case(random, op, "float32")
        x = case.feeds["x"]
        if op != "ReduceSum":
            x[random.random(x.shape) < 0.3] = -np.inf
        x.flat[random.integers(x.size, size=3)] = random.choice([np.nan, np.inf, -np.inf], 3)
        assert case.judge(run_ours(our_session(case, provider), case.feeds)) is None, case.name


@pytest.mark.parametrize("op", OPS)
def test_default_attributes_at_every_opset_that_ort_loads(op, provider):
    x = random_values(np.random.default_rng(0), (2, 3, 4), "float32")
    quiet = ort.SessionOptions()
    quiet.log_severity_level = 4
    for opset in range(1, onnx.defs.onnx_opset_version() + 1):
        case = node_case(f"opset {opset}", op, x, opset=opset)
        try:
            ort.InferenceSession(case.model.SerializeToString(), quiet, ["CPUExecutionProvider"])
        except Exception:
            assert not 7 <= opset <= 21
            continue
        assert case.judge(run_ours(our_session(case, provider), case.feeds)) is None, case.name


@pytest.mark.parametrize("op", OPS)
def test_one_session_follows_changing_shapes_and_plans_each_once(op, provider):
    random, options = np.random.default_rng(1), {"axes": [1]} if op == "ReduceSum" else {"axis": 1}
    cases = [
        node_case(str(shape), op, random_values(random, shape, "float32"), opset=11, **options)
        for shape in [(3, 5), (1, 1), (0, 4), (2, 700), (2, 3, 4), (1,) * 9 + (2,)]
    ]
    session = our_session(cases[0], provider)
    for case in cases:
        assert case.judge(run_ours(session, case.feeds)) is None, case.name
    plans = bridge.statistics()["plans_made"]
    for case in cases:
        assert case.judge(run_ours(session, case.feeds)) is None, case.name
    assert bridge.statistics()["plans_made"] == plans


CUBE = np.arange(24, dtype=np.float32).reshape(2, 3, 4)


@pytest.mark.parametrize(
    ("op", "options", "bad_feeds", "cause"),
    [
        ("Softmax", {"axis": 2}, {"x": CUBE[0]}, "axis 2 is out of range for rank 2"),
        ("Softmax", {"opset": 11}, {"x": CUBE[0, 0]}, "axis 1 is out of range for rank 1"),
        ("LogSoftmax", {"axis": -3}, {"x": CUBE[0]}, "axis -3 is out of range for rank 2"),
        ("LogSoftmax", {}, {"x": np.array(1, np.float32)}, "out of range for rank 0"),
        ("ArgMax", {"axis": 2}, {"x": CUBE[0]}, "axis 2 is out of range for rank 2"),
        ("ArgMax", {"axis": 1}, {"x": CUBE[:, :0]}, "axis 1 of shape [2, 0, 4] is empty"),
        ("ReduceSum", {"axes_input": [1]}, {"axes": np.array([0, 3])}, "axis 3 is out of range"),
        ("ReduceSum", {"axes_input": [1]}, {"axes": np.array([-(2**63)])}, "is out of range"),
        ("ReduceSum", {"axes_input": [1]}, {"axes": np.array([[1]])}, "axes must be a 1-D"),
    ],
)
def test_bad_input_names_node_and_cause_and_the_session_survives(
    op, options, bad_feeds, cause, provider
):
    case = node_case("case", op, CUBE, **options)
    session = our_session(case, provider)
    for _ in range(2):
        with pytest.raises(Exception, match=NODE_NAME) as raised:
            session.run(None, case.feeds | bad_feeds)
        assert cause in str(raised.value)
        assert case.judge(run_ours(session, case.feeds)) is None


@pytest.mark.parametrize(
    ("op", "dtype"), [("Softmax", "int32"), ("ArgMax", "bool"), ("ReduceSum", "int8")]
)
def test_a_type_that_the_op_does_not_take(op, dtype, provider):
    with pytest.raises(Exception, match=NODE_NAME) as raised:
        our_session(node_case("case", op, CUBE.astype(dtype)), provider)
    assert dtype in str(raised.value)
