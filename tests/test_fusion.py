"""Which nodes are fused, and that the results stay right."""

from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import ort_ops
from ort_ops.graph import load_model
from ort_ops.ops.program import DOMAIN, MAX_INPUTS, MAX_STEPS
from ort_ops.providers import CPU
from tests.graph.support import (
    assert_runs_like_stock,
    checked_rewrite,
    kernels,
    options_with_our_library,
    parse,
    random_feeds,
    run_ours,
)

PATTERNS = sorted((Path(__file__).parent.parent / "benchmarks" / "patterns").glob("*.onnxtxt"))
CONSTANTS = {"two": np.float32(2), "zero": np.float32(0), "first": [0], "last": [-1]}


def graph(inputs, outputs, body, **more):
    used = body.replace("(", " ").replace(")", " ").replace(",", " ").split()
    constants = {name: value for name, value in CONSTANTS.items() if name in used}
    return parse(f"({inputs}) => ({outputs}) {{ {body} }}", **constants, **more)


X, Y = "float[a,b] x", "float[a,b] y"
CASES = {
    "an intermediate is a graph output": (
        graph(X, f"{Y}, float[a,b] s", "n = Neg(x) s = Mul(n, two) e = Exp(s) y = Softmax(e)"),
        ["Exp+Softmax"],
    ),
    "an intermediate has another reader": (
        graph(X, f"{Y}, float[b,a] t", "n = Neg(x) t = Transpose(n) y = Softmax(n)"),
        ["Softmax"],
    ),
    "a Shape reads an intermediate": (
        graph(X, f"{Y}, int64[2] s", "n = Neg(x) s = Shape(n) e = Exp(n) y = Softmax(e)"),
        ["Exp+Softmax"],
    ),
    "an intermediate is read twice inside": (
        graph(X, Y, "t = Tanh(x) s = Mul(t, t) u = Sub(s, t) y = Softmax(u)"),
        ["Tanh+Mul+Sub+Softmax"],
    ),
    "the softmax is an output too": (
        graph(X, f"{Y}, float[a,b] z", "y = Softmax(x) z = Sqrt(y)"),
        ["Softmax+Sqrt"],
    ),
    "a stored softmax leaves its weights to the sum": (
        graph(X, f"{Y}, float[a,1] z", "y = Softmax(x) w = Mul(y, x) z = ReduceSum(w, last)"),
        ["Softmax", "Mul+ReduceSum"],
    ),
    "the sum runs along another axis": (
        graph(X, "float[1,b] z", "p = Softmax(x) w = Mul(p, x) z = ReduceSum(w, first)"),
        ["Softmax", "Mul+ReduceSum"],
    ),
    "the weights are larger than the softmax": (
        graph(
            "float[a,1] x, float[a,b] h",
            "float[1,b] z",
            "p = Softmax<axis = 0>(x) w = Mul(p, h) z = ReduceSum(w, first)",
        ),
        ["Softmax", "Mul+ReduceSum"],
    ),
    "entropy": (
        graph(
            X,
            "float[a,1] z",
            "p = Softmax(x) l = Log(p) w = Mul(p, l) s = ReduceSum(w, last) z = Neg(s)",
        ),
        ["Softmax+Log+Mul+ReduceSum+Neg"],
    ),
    "one sum needs the other": (
        graph(
            X,
            "float[a,1] z",
            """p = Softmax(x) w = Mul(p, x) mean = ReduceSum(w, last)
               scaled = Mul(p, mean) z = ReduceSum(scaled, last)""",
        ),
        ["Softmax", "Mul+ReduceSum", "Mul+ReduceSum"],
    ),
    "a result is spread over the row again": (
        graph(X, Y, "e = Exp(x) s = ReduceSum(e, last) y = Div(x, s)"),
        ["Exp+ReduceSum"],
    ),
    "a softmax spelled out": (
        graph(X, "float[a,1] z", "m=ReduceMax(x, last) d=Sub(x, m) e=Exp(d) z=ReduceSum(e, last)"),
        ["Sub+Exp+ReduceSum"],
    ),
    "a later operand depends on the result": (
        graph(X, Y, "p = Softmax(x) t = Transpose(p) u = Transpose(t) y = Add(p, u)"),
        ["Softmax"],
    ),
    "a later operand does not": (
        graph(X, Y, "p = Softmax(x) u = Sin(x) y = Add(p, u)"),
        ["Softmax+Add"],
    ),
    "two chains would wait for each other": (
        graph(
            X,
            f"{Y}, float[a,b] z",
            """p = Softmax(x) q = LogSoftmax(x) s = Sin(p) t = Sin(q)
               y = Add(p, t) z = Add(q, s)""",
        ),
        ["Softmax", "LogSoftmax+Add"],
    ),
    "the maximum comes before its index": (
        graph(X, "float[a,1] z, int64[a,1] i", "z = ReduceMax(x, last) i = ArgMax<axis = 1>(x)"),
        ["ReduceMax+ArgMax"],
    ),
    "the maximum runs along another axis": (
        graph(X, "float[1,b] z, int64[a,1] i", "z = ReduceMax(x, first) i = ArgMax<axis = 1>(x)"),
        ["ArgMax"],
    ),
    "a broadcast operand is computed at its own size": (
        graph(f"{X}, float[b] m", Y, "e = Exp(m) s = Add(e, x) y = Softmax(s)"),
        ["Add+Softmax"],
    ),
    "it is read through Unsqueeze": (
        graph(
            f"{X}, float[a] m", Y, "e = Exp(m) u = Unsqueeze(e, last) s = Div(x, u) y = Softmax(s)"
        ),
        ["Unsqueeze+Div+Softmax"],
    ),
    "a shared mask is stored once": (
        graph(
            f"{X}, float[a,b] m",
            Y,
            "n = Neg(m) s = Add(x, n) p = Softmax(s) q = Sin(p) t = Add(q, n) y = Softmax(t)",
        ),
        ["Add+Softmax", "Add+Softmax"],
    ),
    "a distance": (
        graph(X, "float[a,1] z", "s = Pow(x, two) t = ReduceSum(s, last) z = Sqrt(t)"),
        ["Pow+ReduceSum+Sqrt"],
    ),
    "a step that is not in the table": (
        graph(X, "int64[a,1] z", "e = Exp(x) i = Cast<to = 7>(e) z = ReduceSum(i, last)"),
        ["ReduceSum"],
    ),
    "a count of matches": (
        graph(X, "int64[a,1] z", "g = Greater(x, zero) i = Cast<to = 7>(g) z = ReduceSum(i, last)"),
        ["Greater+Cast+ReduceSum"],
    ),
    "two gathers": (
        graph(
            f"{X}, int64[a,1] i, int64[a,2] j",
            "float[a,1] y, float[a,2] z",
            "p = LogSoftmax(x) y = GatherElements<axis=1>(p, i) z = GatherElements<axis=1>(p, j)",
        ),
        ["LogSoftmax"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_what_is_fused(name, provider):
    model, expected = CASES[name]
    assert kernels(model) == expected
    checked_rewrite(model)
    assert_runs_like_stock(model, provider)


@pytest.mark.parametrize("path", PATTERNS, ids=lambda path: path.stem)
def test_each_benchmark_pattern_becomes_one_node(path):
    rewritten = checked_rewrite(onnx.parser.parse_model(path.read_text()))
    assert [node.domain for node in rewritten.graph.node if node.op_type != "Shape"] == [DOMAIN]


def test_fusion_can_be_turned_off():
    model, _ = CASES["entropy"]
    assert kernels(model, fuse=False) == ["Softmax", "ReduceSum"]


@pytest.mark.parametrize(
    "sizes",
    [
        {"a": 1, "b": 5, "c": 4, "d": 5},
        {"a": 4, "b": 1, "c": 1, "d": 5},
        {"a": 4, "b": 5, "c": 1, "d": 1},
        {"a": 0, "b": 5, "c": 1, "d": 5},
    ],
    ids=str,
)
def test_shapes_that_turn_out_unusual(sizes, provider):
    model = graph(
        f"{X}, float[c,d] m",
        "float[e,f] y, float[e,1] z",
        "s = Add(x, m) y = Softmax(s) p = LogSoftmax(x) w = Mul(p, m) z = ReduceSum(w, last)",
    )
    assert kernels(model) == ["Add+Softmax", "LogSoftmax+Mul+ReduceSum"]
    assert_runs_like_stock(model, provider, random_feeds(model, **sizes))


def test_float16_steps_round_and_overflow_as_they_do_unfused(provider):
    model = parse(
        """(float16[a,b] x, float16[a,b] mask) => (float16[a,b] y) {
            s = Add(x, mask) p = Softmax(s) n = IsNaN(p) y = Where(n, zero, p)
        }""",
        zero=np.float16(0),
    )
    x = np.array([[-100, -200], [0, 1], [0, 1]], np.float16)
    mask = np.array([[-65504, -65504], [-65504, -65504], [-np.inf, -np.inf]], np.float16)
    y = run_ours(model, {"x": x, "mask": mask}, provider)["y"]
    assert y.tolist() == [[0, 0], [0.5, 0.5], [0, 0]]


def test_a_monotonic_step_before_argmax_is_computed(provider):
    model = graph("float[3] x", "int64[1] i", "s = Sigmoid(x) i = ArgMax(s)")
    assert run_ours(model, {"x": np.array([20, 25, 1], np.float32)}, provider)["i"].tolist() == [0]


def test_clip_without_a_bound_still_clips_infinity(provider):
    model = graph("float[3,1] x", "float[3,1] y", "s = ReduceSum(x, last) y = Clip(s, zero)")
    x = np.array([[np.inf], [-1], [np.nan]], np.float32)
    expected = np.array([[np.finfo(np.float32).max], [0], [np.nan]], np.float32)
    np.testing.assert_array_equal(run_ours(model, {"x": x}, provider)["y"], expected)


def test_a_chain_stops_at_the_limit_on_steps():
    steps = " ".join(f"v{n + 1} = Neg(v{n})" for n in range(2 * MAX_STEPS))
    model = graph("float[a,b] v0", Y, f"{steps} y = Softmax(v{2 * MAX_STEPS})")
    assert len(checked_rewrite(model).graph.node) == MAX_STEPS + 2


def test_a_chain_stops_at_the_limit_on_inputs():
    count = 2 * MAX_INPUTS
    inputs = ", ".join(f"float[a,b] x{n}" for n in range(count))
    steps = " ".join(f"v{n + 1} = Add(v{n}, x{n})" for n in range(count))
    model = graph(f"float[a,b] v0, {inputs}", Y, f"{steps} y = Softmax(v{count})")
    assert len(checked_rewrite(model).graph.node[-1].input) == MAX_INPUTS


def optimized_ops(model, path):
    options = options_with_our_library()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path)
    ort.InferenceSession(model.SerializeToString(), options, providers=[CPU])
    return Counter(node.op_type for node in load_model(path).graph.node)


def ones(*shape):
    return np.ones(shape, np.float32)


def bert_layer():
    projections = " ".join(
        f"""{name}0 = MatMul(normal, {name}_weight) {name}1 = Add({name}0, {name}_bias)
            {name}2 = Reshape({name}1, heads) {name} = Transpose<perm = {order}>({name}2)"""
        for name, order in (("q", [0, 2, 1, 3]), ("k", [0, 2, 3, 1]), ("v", [0, 2, 1, 3]))
    )
    return graph(
        "float[a,b,8] x, int64[a,b] mask",
        "float[a,b,8] y",
        f"""normal = LayerNormalization(x, gain, shift) {projections}
            m0 = Unsqueeze<axes = [1]>(mask) m1 = Unsqueeze<axes = [2]>(m0) m2 = Cast<to = 1>(m1)
            m3 = Sub(one, m2) m4 = Mul(m3, low)
            s0 = MatMul(q, k) s1 = Div(s0, two) s2 = Add(s1, m4) p = Softmax<axis = 3>(s2)
            c0 = MatMul(p, v) c1 = Transpose<perm = [0, 2, 1, 3]>(c0) c2 = Reshape(c1, joined)
            o0 = MatMul(c2, o_weight) o1 = Add(o0, o_bias) y = Add(o1, normal)""",
        **{f"{name}_weight": ones(8, 8) * n for n, name in enumerate("qkvo", 1)},
        **{f"{name}_bias": ones(8) * n for n, name in enumerate("qkvo", 2)},
        gain=ones(8),
        shift=ones(8) / 2,
        heads=[0, 0, 2, 4],
        joined=[0, 0, 8],
        one=np.float32(1),
        low=np.float32(-10000),
        opset=12,
    )


ROWS, CUBE = "float[a,4] x", "float[a,b,4] x"
STOCK_FUSIONS = {
    "Gemm": graph(
        ROWS,
        "float[a,4] y",
        "m = MatMul(x, w) l = Add(m, c) y = Softmax(l)",
        w=ones(4, 4),
        c=ones(4),
    ),
    "FusedMatMul": graph(
        f"{CUBE}, float[a,4,b] k",
        "float[a,b,4] y",
        "m = MatMul(x, k) l = Div(m, two) p = Softmax(l) s = Mul(p, two) y = MatMul(s, x)",
    ),
    "DynamicQuantizeMatMul": graph(
        ROWS,
        "float[a,4] y",
        """q, s, z = DynamicQuantizeLinear(x) k = Mul(s, two) m = MatMulInteger(q, w, z, wz)
           f = Cast<to = 1>(m) g = Mul(f, k) l = Add(c, g) y = Softmax(l)""",
        w=np.ones((4, 4), np.int8),
        wz=np.int8(0),
        c=ones(4),
    ),
    "FusedConv": graph(
        "float[a,2,b,c] x",
        "float[a,3,b,c] y",
        "c = Conv(x, w) r = Relu(c) y = Softmax<axis = 1>(r)",
        w=ones(3, 2, 1, 1),
    ),
    "LayerNormalization": graph(
        CUBE,
        "float[a,b,4] y",
        """mean = ReduceMean<axes = [-1]>(x) d = Sub(x, mean) s = Pow(d, two)
           v = ReduceMean<axes = [-1]>(s) e = Add(v, tiny) r = Sqrt(e) n = Div(d, r)
           g = Mul(n, gain) h = Add(g, shift) y = Softmax(h)""",
        opset=14,
        tiny=np.float32(1e-5),
        gain=ones(4),
        shift=ones(4) / 2,
    ),
    "SkipLayerNormalization": graph(
        CUBE,
        "float[a,b,4] y",
        "p = Softmax(x) r = Add(p, x) y = LayerNormalization(r, gain, shift)",
        gain=ones(4),
        shift=ones(4) / 2,
    ),
    "Attention": bert_layer(),
}


@pytest.mark.parametrize("op", STOCK_FUSIONS)
def test_orts_own_fusions_survive(op, tmp_path):
    stock = optimized_ops(STOCK_FUSIONS[op], tmp_path / "stock.onnx")
    ours = optimized_ops(ort_ops.rewrite(STOCK_FUSIONS[op]), tmp_path / "ours.onnx")
    assert stock[op] > 0
    assert ours == stock
