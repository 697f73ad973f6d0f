"""The kernels on ONNX Runtime's own thread pool."""

import numpy as np
import onnxruntime as ort
import pytest

import ort_ops
from benchmarks.cases import OpCase
from tests.cpu.layouts import LAYOUTS


@pytest.mark.parametrize("layout", ["split row", "long columns", "rows beyond the stash"])
@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "ArgMax", "ReduceSum"])
def test_the_thread_count_changes_no_bit(op, layout):
    case = OpCase(layout, op, "float32", LAYOUTS[layout], (1,))
    model, feeds = case.model().SerializeToString(), case.feeds(np.random.default_rng(0))
    results = set()
    for threads in (1, 2, 5):
        options = ort.SessionOptions()
        options.intra_op_num_threads = threads
        session = ort_ops.InferenceSession(model, options, ["CPUExecutionProvider"])
        assert [node.action for node in session.report.nodes] == ["replaced"]
        results.add(session.run(None, feeds)[0].tobytes())
    assert len(results) == 1
