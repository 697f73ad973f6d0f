"""Plain replacement, and what a rewrite keeps."""

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import ort_ops
from ort_ops.graph.functions import MAX_FUNCTIONS
from ort_ops.ops.program import DOMAIN, MAX_RANK
from ort_ops.providers import CPU
from tests.graph.support import (
    assert_runs_like_stock,
    assert_same_outputs,
    checked_rewrite,
    kernels,
    options_with_our_library,
    parse,
    random_feeds,
    report_of,
    run_ours,
    run_stock,
)

SOFTMAX = "(float[a,b] x) => (float[a,b] y) { [normalize] y = Softmax(x) }"
SCALED = """(float[a,b] x) => (float[a,b] y) {
    [scale] scaled = Mul(x, two)
    [normalize] y = Softmax(scaled)
}"""


def attributes(node):
    return {entry.name: onnx.helper.get_attribute_value(entry) for entry in node.attribute}


def test_a_node_keeps_its_name_and_moves_to_our_domain():
    rewritten = checked_rewrite(parse(SOFTMAX))
    (node,) = rewritten.graph.node
    assert (node.domain, node.op_type, node.name) == (DOMAIN, "Softmax", "normalize")
    assert rewritten.ir_version == 10


def test_a_model_without_our_ops_is_unchanged():
    model = parse("(float[a] x) => (float[a] y) { y = Relu(x) }", ir_version=3, opset=7)
    assert ort_ops.rewrite(model) == model
    assert ort_ops.restore(model) == model


def test_metadata_and_value_info_are_kept():
    model = parse(SCALED, two=np.float32(2))
    model.doc_string = model.graph.node[1].doc_string = "kept"
    onnx.helper.set_model_props(model, {"licence": "none"})
    model = onnx.shape_inference.infer_shapes(model)
    rewritten = checked_rewrite(model)
    assert rewritten.doc_string == "kept"
    assert rewritten.metadata_props == model.metadata_props
    assert rewritten.graph.value_info == model.graph.value_info


def test_our_outputs_are_described_with_only_the_models_own_symbols():
    model = parse("""(float[a,4] x) => (float[m,n] y) {
        indices = NonZero(x)
        wide = Cast<to = 1>(indices)
        p = Softmax(wide)
        y = Transpose(p)
    }""")
    (described,) = checked_rewrite(model).graph.value_info
    sizes = described.type.tensor_type.shape.dim
    assert (described.name, sizes[0].dim_value, sizes[1].WhichOneof("value")) == ("p", 2, None)


@pytest.mark.parametrize("opset", [7, 9, 11, 12])
@pytest.mark.parametrize("axis", ["", "<axis = 2>", "<axis = 0>"])
def test_old_softmax_flattens(opset, axis, provider):
    model = parse(f"(float[a,b,c] x) => (float[a,b,c] y) {{ y = Softmax{axis}(x) }}", opset, 6)
    assert attributes(checked_rewrite(model).graph.node[0])["flatten"] == 1
    assert_runs_like_stock(model, provider)


@pytest.mark.parametrize(
    "constant",
    ["<int64[2] axes = {0, -1}> {", "{ axes = Constant<value_ints = [0, -1]>()"],
    ids=["initializer", "node"],
)
def test_constant_axes_become_an_attribute(constant, provider):
    model = parse(f"(float[a,b,c] x) => (float[1,b,1] y) {constant} y = ReduceSum(x, axes) }}")
    rewritten = checked_rewrite(model)
    (node,) = rewritten.graph.node
    assert (list(node.input), attributes(node)) == (["x"], {"axes": [0, -1]})
    assert not rewritten.graph.initializer
    assert_runs_like_stock(model, provider)


@pytest.mark.parametrize("noop", [0, 1])
@pytest.mark.parametrize("operands", ["x", 'x, ""', "x, none"])
def test_empty_axes(operands, noop, provider):
    model = parse(
        f"(float[a,b] x) => (float[m,n] y) {{ y = ReduceSum<noop_with_empty_axes = {noop}>"
        f"({operands}) }}",
        **({"none": np.zeros(0, np.int64)} if "none" in operands else {}),
    )
    checked_rewrite(model)
    assert_runs_like_stock(model, provider)


def test_an_overridable_initializer_stays_overridable(provider):
    model = parse(
        """(float[2,3] x, float scale, int64[1] axes) => (float[m,n] y, float[2,3] z) {
            y = ReduceSum(x, axes)
            scaled = Mul(x, scale)
            z = Softmax(scaled)
        }""",
        scale=np.float32(2),
        axes=[0],
    )
    checked_rewrite(model)
    feeds = random_feeds(model) | {"scale": np.array(-3, np.float32), "axes": np.array([1])}
    assert_runs_like_stock(model, provider, feeds)


def test_initializers_of_ir_version_3_stay_constant(provider):
    text = """(float[a,3] x, float[3,3] weight, float two) => (float[a,3] y) {
        logits = MatMul(x, weight)
        shifted = Sub(logits, two)
        y = Softmax(shifted)
    }"""
    model = parse(text, 9, 3, weight=np.eye(3, dtype=np.float32), two=np.float32(2))
    assert [value.name for value in checked_rewrite(model).graph.input] == ["x"]
    session = ort_ops.InferenceSession(model.SerializeToString(), providers=[provider])
    assert session.get_overridable_initializers() == []
    assert_runs_like_stock(model, provider)


def test_unknown_ranks(provider):
    model = parse("""(float[24] x, int64[n] shape) => (float[24] y) {
        shaped = Reshape(x, shape)
        negated = Neg(shaped)
        p = Softmax<axis = -2>(negated)
        flat = Constant<value_ints = [24]>()
        y = Reshape(p, flat)
    }""")
    assert kernels(model) == ["Neg+Softmax"]
    for shape in ([4, 6], [2, 3, 4]):
        assert_runs_like_stock(model, provider, random_feeds(model) | {"shape": np.array(shape)})


def test_unknown_types_are_replaced_but_not_fused(provider):
    text = """(float[a,b] x) => (float[a,b] y) {
        hidden = com.microsoft.Gelu(x)
        negated = Neg(hidden)
        p = Softmax(negated)
        y = Neg(p)
    }"""
    model = parse(text, imports=', "com.microsoft" : 1')
    assert kernels(model) == ["Softmax"]
    assert_runs_like_stock(model, provider)


@pytest.mark.parametrize("condition", [True, False])
def test_subgraphs_read_outer_values_and_constants(condition, provider):
    model = parse(
        """(float[a,b] x, bool condition) => (float[a,b] y, float[a,b] z) {
            shared = Neg(x)
            [choose] y = If(condition) <
                then_branch = yes () => (float[a,b] p) { s = Mul(shared, two) p = Softmax(s) },
                else_branch = no () => (float[a,b] q) { q = LogSoftmax(shared) }
            >
            doubled = Mul(shared, two)
            z = Softmax(doubled)
        }""",
        two=np.float32(2),
    )
    checked_rewrite(model)
    assert [(node.op_type, node.location) for node in report_of(model).nodes] == [
        ("Mul+Softmax", "choose.then_branch"),
        ("LogSoftmax", "choose.else_branch"),
        ("Mul+Softmax", ""),
    ]
    feeds = random_feeds(model) | {"condition": np.array(condition)}
    assert_runs_like_stock(model, provider, feeds)


def test_local_functions_forward_their_attributes(provider):
    model = parse(
        """(float[a,b] x) => (float[a,b] y, float[a,b] z) {
            y = local.Normalize<along = 0>(x)
            z = local.Normalize(x)
        }
        <domain: "local", opset_import: ["" : 20]>
        Normalize <along> (v) => (w) {
            p = Softmax<axis: int = @along>(v)
            first = Constant<value_ints = [0]>()
            total = ReduceSum(p, first)
            all = ReduceSum<keepdims = 0>(v)
            share = Div(p, total)
            w = Add(share, all)
        }""",
        imports=', "local" : 1',
    )
    rewritten = checked_rewrite(model)
    assert {node.location for node in report_of(model).replaced} == {"function Normalize"}
    assert_runs_like_stock(model, provider)
    feeds = random_feeds(model)
    assert_same_outputs(run_stock(rewritten, feeds), run_stock(model, feeds), model)


def test_nodes_out_of_order_are_replaced_but_not_fused(provider):
    model = parse(SCALED, two=np.float32(2))
    model.graph.node.reverse()
    (node,) = report_of(model).replaced
    assert "topological order" in node.reason
    assert_runs_like_stock(model, provider)


HUGE_RANK = f"float[{','.join('1' * (MAX_RANK + 1))}]"
LEFT = {
    "constant": "() => (float[2] y) { c = Constant<value_floats = [1.0, 2.0]>() y = Softmax(c) }",
    "shapes": "(float[a,b] x) => (int64[1] y) { shape = Shape(x) y = ReduceSum(shape) }",
    "type INT32": "(int32[a] x) => (int32[a] y) { y = Softmax(x) }",
    "rank": f"({HUGE_RANK} x) => ({HUGE_RANK} y) {{ y = Softmax(x) }}",
    "malformed": "(float[a] x) => (float[a] y) { y = Softmax<temperature = 2>(x) }",
    "QuantizeLinear": """(uint8[a] x, float scale) => (uint8[a] y) {
        wide = DequantizeLinear(x, scale)
        p = Softmax(wide)
        y = QuantizeLinear(p, scale)
    }""",
}


@pytest.mark.parametrize("reason", LEFT)
def test_what_stays_stock_says_why(reason):
    model = parse(LEFT[reason])
    (node,) = report_of(model).left
    assert reason in node.reason
    assert ort_ops.rewrite(model) == model


@pytest.mark.parametrize(
    ("exclude", "expected"),
    [
        ((), ["Mul+Softmax"]),
        (["scale"], ["Softmax"]),
        ("Mul", ["Softmax"]),
        (["normalize"], []),
        (["Softmax", "ArgMax"], []),
    ],
)
def test_exclude_takes_names_and_op_types(exclude, expected):
    assert kernels(parse(SCALED, two=np.float32(2)), exclude=exclude) == expected


def test_excluding_an_unknown_name_is_an_error():
    with pytest.raises(ort_ops.OrtOpsError, match="cannot exclude 'normalise'"):
        ort_ops.rewrite(parse(SOFTMAX), exclude=["normalise"])


def test_a_second_rewrite_adds_to_the_first(provider):
    model = parse("(float[a,b] x) => (float[a,b] y, float[a,b] z) { y=Softmax(x) z=Softmax(y) }")
    partly = ort_ops.rewrite(model, exclude=["Softmax:z"])
    fully = ort_ops.rewrite(partly)
    assert len({function.overload for function in fully.functions}) == 2
    assert ort_ops.restore(fully) == model
    feeds = random_feeds(model)
    assert_same_outputs(run_ours(fully, feeds, provider), run_stock(model, feeds), model)


def test_restore_refuses_a_node_without_its_function():
    rewritten = ort_ops.rewrite(parse(SOFTMAX))
    del rewritten.functions[:]
    with pytest.raises(ort_ops.InvalidModelError, match="'normalize'"):
        ort_ops.restore(rewritten)


def test_rewrite_takes_only_a_model():
    with pytest.raises(TypeError, match="ModelProto"):
        ort_ops.rewrite("model.onnx")


def test_the_report_prints_names_as_text():
    model = parse(SOFTMAX)
    model.graph.node[0].name = "red\x1b[31m\nline"
    assert str(report_of(model)).splitlines()[1].startswith(r"  replaced red\x1b[31m\nline (Soft")


def test_no_constant_is_left_for_ort_to_warn_of(capfd):
    rewritten = ort_ops.rewrite(parse(SCALED, two=np.float32(2)))
    options = options_with_our_library()
    ort.InferenceSession(rewritten.SerializeToString(), options, providers=[CPU])
    assert "Removing initializer" not in capfd.readouterr().err


def test_a_model_keeps_within_onnxs_limit_on_functions():
    count = MAX_FUNCTIONS + 1
    nodes = " ".join(f"v{n + 1} = Softmax(v{n})" for n in range(count))
    rewritten = ort_ops.rewrite(parse(f"(float[a] v0) => (float[a] v{count}) {{ {nodes} }}"))
    onnx.checker.check_model(rewritten)
    assert MAX_FUNCTIONS - 10 < len(rewritten.functions) <= MAX_FUNCTIONS
