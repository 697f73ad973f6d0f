import unittest

import numpy as np
import pytest
from numpy.testing import assert_allclose
from onnx import helper

import ort_ops.backend
from ort_ops.providers import cuda_problem
from ort_ops.runtime import bridge
from tests.tools.doc_examples import run_example
from tests.tools.models import parse

X = np.log(np.float32([[1, 3]]))


@pytest.fixture
def device(provider):
    return provider.removesuffix("ExecutionProvider")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # From ONNX's own test generators.
def test_onnx_runner_as_in_the_docs(device):
    tests = run_example("testing.md", "BackendTest")["OnnxBackendNodeModelTest"]
    names = [name for name in dir(tests) if name.endswith(f"_{device.lower()}")]
    runs = bridge.statistics()["runs"]
    result = unittest.TestSuite(map(tests, names)).run(unittest.TestResult())
    assert result.failures + result.errors == []
    assert bridge.statistics()["runs"] - runs == len(names) - len(result.skipped) >= 42


def test_inputs_in_every_form(device):
    model = parse("(float[1,2] x) => (float[1,2] y) { y = Softmax(x) }")
    prepared = ort_ops.backend.prepare(model, device)
    for inputs in (X, [X], {"x": X}):
        assert_allclose(prepared.run(inputs)["y"], [[0.25, 0.75]], rtol=1e-6)
    with pytest.raises(ValueError, match="takes 1 inputs, not 2"):
        prepared.run([X, X])


def test_run_node(device):
    runs = bridge.statistics()["runs"]
    node = helper.make_node("ArgMax", ["x"], ["y"], axis=1)
    assert ort_ops.backend.run_node(node, [X], device)[0].tolist() == [[1]]
    assert bridge.statistics()["runs"] == runs + 1


def test_supported_devices():
    assert ort_ops.backend.supports_device("CPU")
    assert ort_ops.backend.supports_device("CUDA:0") == (cuda_problem() is None)
    assert not ort_ops.backend.supports_device("TPU")
