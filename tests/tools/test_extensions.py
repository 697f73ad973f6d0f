import numpy as np
import onnxruntime as ort
import onnxruntime_extensions
import pytest
from onnx import helper

import ort_ops
from ort_ops import extensions
from ort_ops.conformance.case import node_case
from ort_ops.providers import CPU, CUDA, cuda_problem
from ort_ops.testing import assert_matches_stock
from tests.tools.doc_examples import run_example
from tests.tools.models import parse, with_weights

VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "very", "film", "##s"]
X = np.random.default_rng(0).normal(size=(3, 5, 70)).astype(np.float32)


def sentiment_model():
    model = parse(
        """(string[1] text) => (string[1] label, float[1,2] probabilities)
        <string[2] labels = {"negative", "positive"}, int64[1] first = {0}> {
            ids, types, mask = ai.onnx.contrib.BertTokenizer(text)
            scores = Gather(table, ids)
            logits = ReduceSum(scores, first)
            probabilities = Softmax(logits)
            best = ArgMax<axis = 1, keepdims = 0>(probabilities)
            label = Gather(labels, best)
        }""",
        imports=', "ai.onnx.contrib": 1',
    )
    model.graph.node[0].attribute.append(helper.make_attribute("vocab_file", "\n".join(VOCABULARY)))
    table = [[word == "bad", word == "good"] for word in VOCABULARY]
    return with_weights(model, table=np.array(table, np.float32))


def test_from_text_to_label_with_no_extra_step(provider):
    session = ort_ops.InferenceSession(sentiment_model().SerializeToString(), providers=[provider])
    assert session.report.nodes
    assert not session.report.left
    for text, label in {"Very GOOD films": "positive", "good? bad, bad film": "negative"}.items():
        assert session.run(["label"], {"text": [text]})[0].tolist() == [label]
    assert_matches_stock(sentiment_model(), {"text": np.array(["good film"])}, provider=provider)


def adapter_session(case, provider):
    """A stock session that has only the extensions library."""
    extensions.register(0 if provider == CUDA else None)
    model = type(case.model).FromString(case.model.SerializeToString())
    (node,) = model.graph.node
    node.domain, node.op_type = extensions.DOMAIN, extensions.PREFIX + node.op_type
    model.opset_import.append(helper.make_opsetid(extensions.DOMAIN, 1))
    options = ort.SessionOptions()
    options.register_custom_ops_library(onnxruntime_extensions.get_library_path())
    return ort.InferenceSession(model.SerializeToString(), options, providers=[provider])


@pytest.mark.parametrize(
    ("op", "x", "options"),
    [
        ("Softmax", X, {"axis": -1}),
        ("Softmax", X[:0], {"axis": -1}),
        ("LogSoftmax", X, {"axis": 1}),
        ("ArgMax", X.round(), {"axis": 2, "keepdims": 0, "select_last_index": 1}),
        ("ReduceSum", X, {"axes_input": [0, 2], "keepdims": 1, "noop_with_empty_axes": 0}),
        ("ReduceSum", X, {"axes_input": [], "keepdims": 1, "noop_with_empty_axes": 1}),
        # Long enough to be split, which takes scratch memory.
        ("ReduceSum", X.repeat(999), {"axes_input": [], "keepdims": 0, "noop_with_empty_axes": 0}),
    ],
)
def test_adapter_gives_the_bits_of_the_native_route(op, x, options, provider):
    case = node_case("case", op, x, **options)
    (y,) = adapter_session(case, provider).run(None, case.feeds)
    assert case.judge(y) is None
    native = ort_ops.InferenceSession(case.model.SerializeToString(), providers=[provider])
    assert y.tobytes() == native.run(None, case.feeds)[0].tobytes()


def test_adapter_logs_an_error_where_raising_would_abort(provider, caplog):
    case = node_case("case", "Softmax", X, axis=2)
    session = adapter_session(case, provider)
    assert session.run(None, {"x": X[0]})[0].shape == (0,)
    assert "axis 2 is out of range for rank 2" in caplog.text
    assert case.judge(session.run(None, case.feeds)[0]) is None


@pytest.mark.skipif(cuda_problem() is None, reason="needs a machine without a GPU")
def test_adapter_refuses_a_gpu_that_is_not_there():
    with pytest.raises(ort_ops.OrtOpsError, match="cannot run on a GPU"):
        extensions.register(device_id=0)


def test_example_in_the_docs():
    example = run_example("extensions.md", "extensions.register")
    assert example["session"].get_providers() == [CPU]
    assert example["y"].tolist() == [[0.25] * 4]
