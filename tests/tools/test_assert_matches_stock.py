import numpy as np
import onnx
import onnxruntime as ort
import pytest

import ort_ops
from ort_ops.providers import CPU, CUDA
from ort_ops.runtime import bridge
from ort_ops.testing import assert_matches_stock
from ort_ops.verification.comparison import compare_with_stock
from ort_ops.verification.subject import NoKernelError, Subject, failing_as
from ort_ops.verification.tolerances import Tolerances, narrowest_float
from tests.tools.doc_examples import run_example
from tests.tools.models import INEXACT_FEEDS, classifier, inexact_in_stock, parse, sabotaged

IDS = {"input_ids": np.arange(12).reshape(3, 4)}
X = np.random.default_rng(0).normal(size=(3, 4)).astype(np.float32)


def failure(model, feeds, **options):
    with pytest.raises(AssertionError) as raised:
        assert_matches_stock(model, feeds, **options)
    return str(raised.value)


@pytest.mark.parametrize("form", ["proto", "bytes", "path", "rewritten"])
def test_passes_with_our_kernel_on_one_side_only(form, provider, tmp_path):
    model = classifier()
    onnx.save(model, tmp_path / "model.onnx")
    source = {
        "proto": model,
        "bytes": model.SerializeToString(),
        "path": tmp_path / "model.onnx",
        "rewritten": ort_ops.rewrite(model),
    }[form]
    runs = bridge.statistics()["runs"]
    report = assert_matches_stock(source, IDS, provider=provider)
    assert bridge.statistics()["runs"] == runs + 1
    assert (report.provider, [node.name for node in report.replaced]) == (provider, ["head"])
    assert model == classifier()


def test_locates_a_fault_of_ours(provider):
    message = failure(sabotaged(classifier()), IDS, provider=provider)
    assert "'probabilities': " in message
    assert "The first node that differs is 'head' (our Softmax)" in message
    assert "Stock is nearer to float64" in message


def test_locates_a_fault_of_stocks():
    message = failure(inexact_in_stock(), INEXACT_FEEDS, provider=CPU)
    assert "'y': 1 of 2 elements differ; the worst, at [0], is 9007199254740993" in message
    assert "'best'" not in message
    assert "The first node that differs is 'total'" in message
    assert "Ours is nearer to float64" in message


def test_locates_a_fault_inside_a_subgraph():
    model = parse("""(float[3,4] x, bool flag) => (float[3,4] y) {
        positive = Abs(x)
        [branch] chosen = If(flag) <
            then_branch = a () => (float[3,4] p) { p = Softmax<axis = 1>(positive) },
            else_branch = b () => (float[3,4] q) { q = Identity(positive) }>
        y = Neg(chosen)
    }""")
    message = failure(sabotaged(model), {"x": X, "flag": np.array(True)}, provider=CPU)
    assert "The first node that differs is 'branch' (If)" in message
    assert "Stock is nearer" in message


def test_blames_neither_side_for_amplified_rounding():
    # Stock gives 0 for the first element, and we give -3e-8.
    model = parse("""(float[3] x) => (float[3] y) {
        logs = LogSoftmax(x)
        [amplifier] y = Sign(logs)
    }""")
    message = failure(model, {"x": np.float32([0, -18, -18])}, provider=CPU)
    assert "The first node that differs is 'amplifier' (Sign)" in message
    assert "amplifies earlier rounding" in message


def test_argmax_may_break_a_near_tie_either_way_but_no_more():
    # Stock rounds both rows' maxima to 0, and takes the first; ours are -3e-8 and -3e-9.
    model = parse("""(float[2,3] x) => (int64[3] y) {
        logs = LogSoftmax(x)
        y = ArgMax<keepdims = 0>(logs)
    }""")
    feeds = {"x": np.float32([[0, -18, -30], [0, -20, -25]])}
    (output,) = compare_with_stock(Subject(model, CPU), feeds).outputs
    assert (output.problem, output.near_ties) == (None, 1)

    model = parse("(float[2,2] x) => (int64[2] y) { y = ArgMax<axis = 1, keepdims = 0>(x) }")
    message = failure(sabotaged(model), {"x": np.float32([[0, 3], [1, 2]])}, provider=CPU)
    assert "Stock is nearer to float64: ours differs from it in 1 elements" in message


def test_random_nodes_draw_the_same_numbers_on_both_sides(provider):
    model = parse("""(float[3,4] x) => (float[3,4] y) {
        scaled = Mul(x, x)  p = Softmax(scaled)  noise = RandomNormalLike(p)  y = Add(p, noise)
    }""")
    assert assert_matches_stock(model, {"x": X}, provider=provider).fused


def test_tolerances_can_be_set():
    model, feeds = sabotaged(classifier()), IDS
    assert assert_matches_stock(model, feeds, provider=CPU, atol=1).replaced
    tiny = parse("(float[3] x) => (float[3] y) { y = LogSoftmax(x) }")
    feeds = {"x": np.float32([0, -18, -18])}
    assert assert_matches_stock(tiny, feeds, provider=CPU).replaced
    assert "Ours is nearer" in failure(tiny, feeds, provider=CPU, atol=0)


def test_settings_reach_the_session_and_options_stay_as_they_were():
    options = ort.SessionOptions()
    report = assert_matches_stock(classifier(), IDS, exclude="head", sess_options=options)
    assert [node.name for node in report.left] == ["head"]
    assert options.log_severity_level == ort.SessionOptions().log_severity_level


def test_sequences_and_maps_are_compared():
    model = parse(
        """(float[3,4] x) => (seq(map(int64, float)) scores, seq(float[3,4]) pair) {
            p = Softmax<axis = 1>(x)
            scores = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1, 2, 3]>(p)
            pair = SequenceConstruct(x, p)
        }""",
        imports=', "ai.onnx.ml": 1',
    )
    assert assert_matches_stock(model, {"x": X}, provider=CPU).replaced
    message = failure(sabotaged(model), {"x": X}, provider=CPU)
    assert "'scores': 12 of 12" in message
    assert "'pair': 12 of 24" in message


def test_a_model_that_does_not_run_is_an_error_and_not_a_mismatch():
    with pytest.raises(ort_ops.OrtOpsError, match=r"stock ONNX Runtime failed.*out of data bounds"):
        assert_matches_stock(classifier(), {"input_ids": np.array([[50]])}, provider=CPU)


def test_default_tolerance_scales_with_the_output():
    probabilities = np.full(1000, 4e-6, np.float32)
    assert Tolerances().compare(probabilities * 1.001, probabilities).problem
    logits = np.float32([0, 5, -7, 6, -3e38])
    assert Tolerances().compare(logits + np.float32(1e-5), logits).problem is None
    assert Tolerances().compare(logits + np.float32(1e-2), logits).problem


def test_a_float16_model_with_float32_ends_gets_float16s_tolerance():
    model = parse("""(float[3,4] x) => (float[3,4] y) {
        narrow = Cast<to = 10>(x)  p = Softmax(narrow)  y = Cast<to = 1>(p)
    }""")
    assert narrowest_float(ort_ops.rewrite(model)) == "float16"
    assert narrowest_float(ort_ops.rewrite(classifier())) == "float32"


def test_example_in_the_docs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(classifier(), "model.onnx")
    runs = bridge.statistics()["runs"]
    run_example("testing.md", "def test_model")["test_model"]()
    assert bridge.statistics()["runs"] > runs


def test_a_float64_softmax_is_compared_at_the_accuracy_of_stocks(provider):
    softmax, total = (
        parse(f"(double[3,4] x) => (double[N,M] y) {{ y = {op}(x) }}")
        for op in ("Softmax", "ReduceSum")
    )
    assert narrowest_float(ort_ops.rewrite(softmax), CPU) == "float64"
    assert narrowest_float(ort_ops.rewrite(softmax), CUDA) == "float32"
    assert narrowest_float(ort_ops.rewrite(total), CUDA) == "float64"
    assert assert_matches_stock(softmax, {"x": X.astype(np.float64)}, provider=provider).replaced


def test_a_type_that_only_we_have_a_kernel_for(provider):
    model = parse("(uint16[2] x) => (int64[1] y) { [pick] y = ArgMax(x) }")
    with pytest.raises(NoKernelError, match=r"stock ONNX Runtime cannot load .* ArgMax.*'pick'"):
        assert_matches_stock(model, {"x": np.array([1, 2], np.uint16)}, provider=provider)


def test_cudas_wording_for_a_missing_kernel():
    text = "was false. Provider type for ArgMax node with name 'pick' is not set."
    expected = "stock: it has no kernel for the ArgMax node with name 'pick'"
    with pytest.raises(NoKernelError, match=expected), failing_as("stock"):
        raise RuntimeError(text)


def test_near_ties_are_recognized_behind_a_cast_and_a_squeeze():
    model = parse("""(float16[64,2000] x) => (int32[64] y) <float16 small = {8479}> {
        scaled = Mul(x, small)
        p = Softmax(scaled)
        best = ArgMax<axis = 1>(p)
        narrow = Cast<to = 6>(best)
        y = Squeeze(narrow)
    }""")  # Those bits are 0.01, which makes many probabilities round to the same float16.
    x = np.random.default_rng(0).normal(size=(64, 2000)).astype(np.float16)
    (output,) = compare_with_stock(Subject(model, CPU), {"x": x}).outputs
    assert output.problem is None
    assert output.near_ties > 0


def test_dropout_in_training_mode_draws_the_same_on_both_sides():
    model = parse("""(float[3,4] x) => (float[3,4] y) <float ratio = {0.5}, bool on = {1}> {
        kept = Dropout(x, ratio, on)
        y = Softmax(kept)
    }""")
    assert assert_matches_stock(model, {"x": X}, provider=CPU).replaced
