"""Models that bend ONNX's rules, and that stock ONNX Runtime runs all the same."""

import numpy as np
import onnx
import onnxruntime
import pytest

import ort_ops
from ort_ops.providers import CPU
from ort_ops.verification.arrays import run
from tests.graph.support import (
    assert_runs_like_stock,
    assert_same_outputs,
    kernels,
    options_with_our_library,
    parse,
    random_feeds,
    run_stock,
)

# The result differs below and from opset 13.
CUBE = "(float[a,b,c] x) => (float[a,b,c] y)"


def assert_both_routes_match_stock(model, provider):
    assert_runs_like_stock(model, provider)
    feeds = random_feeds(model)
    assert_same_outputs(run_stock(ort_ops.rewrite(model), feeds), run_stock(model, feeds), model)


@pytest.mark.parametrize("body", ["y = Softmax(x)", "minus = Neg(x) y = Softmax(minus)"])
def test_the_long_name_of_the_standard_domain(body, provider):
    model = parse(f"{CUBE} {{ {body} }}")
    for node in model.graph.node:
        node.domain = "ai.onnx"
    assert_both_routes_match_stock(model, provider)


@pytest.mark.parametrize(("first", "last"), [(11, 13), (13, 11)])
def test_the_last_of_two_opsets_counts(first, last, provider):
    model = parse(f"{CUBE} {{ y = Softmax(x) }}", first, imports=f', "" : {last}')
    assert_both_routes_match_stock(model, provider)


@pytest.mark.parametrize(("outer", "inner"), [(11, 13), (20, 11)])
def test_a_function_runs_at_the_models_opset(outer, inner, provider):
    function = f'<domain: "local", opset_import: ["" : {inner}]> F(v) => (p) {{ p = Softmax(v) }}'
    model = parse(f"{CUBE} {{ y = local.F(x) }} {function}", outer, imports=', "local" : 1')
    assert_both_routes_match_stock(model, provider)


def test_a_model_without_a_standard_opset_stays_stock():
    model = parse(f"{CUBE} {{ y = Softmax(x) }}")
    model.opset_import[0].CopyFrom(onnx.helper.make_opsetid("ai.onnx.ml", 2))
    (node,) = ort_ops.InferenceSession(model.SerializeToString(), providers=[CPU]).report.left
    assert "no opset" in node.reason


@pytest.mark.parametrize("stale", ["float[1,4]", "float[12]"])
@pytest.mark.parametrize("body", ["p = Softmax(x)", "minus = Neg(x) p = Softmax(minus)"])
def test_a_stale_declared_shape_is_not_believed(stale, body, provider):
    model = parse(f"(float[3,4] x) => (int64[2] y) <{stale} p> {{ {body} y = Shape(p) }}")
    for route in (model, ort_ops.rewrite(model)):
        session = ort_ops.InferenceSession(route.SerializeToString(), providers=[provider])
        assert not session.report.left
        assert session.run(None, random_feeds(model))[0].tolist() == [3, 4]


def test_a_node_has_the_name_that_an_unnamed_one_would_get(provider):
    model = parse(f"{CUBE} {{ p = Softmax(x) y = Sin(p) }}")
    model.graph.node[1].name = "Softmax:p"
    assert_both_routes_match_stock(model, provider)


def test_keepdims_of_two_is_left_to_stock():
    model = parse(
        """(float[a,b] x) => (float[] top, int64[] first, int64[] second) {
        top = ReduceMax<keepdims = 2, axes = [0]>(x)
        first = ArgMax(x)
        second = ArgMax<keepdims = 2>(x)
    }""",
        opset=13,
    )
    assert kernels(model) == ["ArgMax"]
    assert_both_routes_match_stock(model, CPU)


def with_sparse_bias():
    model = parse("(float[a,4] x) => (float[a,4] y) { biased = Add(x, bias) y = Softmax(biased) }")
    values = onnx.numpy_helper.from_array(np.float32([3]), "bias")
    indices = onnx.numpy_helper.from_array(np.int64([1]))
    model.graph.sparse_initializer.append(onnx.helper.make_sparse_tensor(values, indices, [4]))
    return model


def test_a_sparse_initializer_is_an_operand_like_any_other(provider):
    assert kernels(with_sparse_bias()) == ["Add+Softmax"]
    assert_both_routes_match_stock(with_sparse_bias(), provider)


def test_minus_one_is_a_dynamic_size(provider):
    model = parse("""(float[-1,-1,4] x) => (int64[2] y) {
        rows = Flatten<axis = 2>(x)
        p = Softmax(rows)
        y = Shape(p)
    }""")
    session = ort_ops.InferenceSession(model.SerializeToString(), providers=[provider])
    assert session.report.replaced
    assert session.run(None, {"x": np.ones((5, 2, 4), np.float32)})[0].tolist() == [10, 4]


def test_the_body_of_a_sequence_map_stays_stock():
    model = parse("""(float[3,4] x) => (float[a,b] y) {
        pair = SequenceConstruct(x, x)
        mapped = SequenceMap(pair) <body = each (float[3,4] v) => (float[3,4] p) {
            minus = Neg(v)
            p = Softmax(minus)
        }>
        y = ConcatFromSequence<axis = 0>(mapped)
    }""")
    session = ort_ops.InferenceSession(model.SerializeToString(), providers=[CPU])
    assert "SequenceMap" in session.report.left[0].reason
    assert ort_ops.rewrite(model) == model


def scan_of(data, body):
    return f"y = Scan({data}) <num_scan_inputs = 1, body = b (float[] v) => (float[] o) {{{body}}}>"


def run_with_our_library(rewritten, feeds):
    options = options_with_our_library()
    return run(onnxruntime.InferenceSession(rewritten.SerializeToString(), options, [CPU]), feeds)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        (f"{{ {scan_of('x', 'o = Softmax(v)')} }}", ["Softmax"]),
        (f"<float[] p> {{ p = Softmax(x) {scan_of('p', 'o = Neg(v)')} }}", ["Softmax"]),
        (f"{{ {scan_of('x', 'g = com.microsoft.Gelu(v) o = Softmax(g)')} }}", []),
        (f"{{ g = com.microsoft.Gelu(x) p = Softmax(g) {scan_of('p', 'o = Neg(v)')} }}", []),
    ],
)
def test_a_scan_whose_body_declares_no_shapes(nodes, expected):
    model = parse(f"{CUBE} {nodes}", imports=', "com.microsoft" : 1')
    assert kernels(model) == expected
    feeds = random_feeds(model)
    ours = run_with_our_library(ort_ops.rewrite(model), feeds)
    assert_same_outputs(ours, run_stock(model, feeds), model)


def test_a_loop_of_no_trips_keeps_the_shape_of_its_result():
    model = parse("""(float[3,4] x, int64 trips) => (float[] y) {
        y = Loop(trips, "") <body = b (int64 i, bool go) => (bool again, float[a,b] p) {
            again = Identity(go)
            p = Softmax(x)
        }>
    }""")
    feeds = {"x": np.ones((3, 4), np.float32), "trips": np.array(0)}
    assert run_with_our_library(ort_ops.rewrite(model), feeds)["y"].shape == (0, 3, 4)
