import numpy as np
import onnx
import pytest
from packaging.version import Version

import ort_ops
from ort_ops.conformance.case import expecting, node_case
from ort_ops.conformance.runner import check_ours, suites
from ort_ops.providers import CPU, CUDA
from ort_ops.verification.difference import Tolerance

CASES = {
    provider: {case.name: case for cases in suites(provider).values() for case in cases}
    for provider in (CPU, CUDA)
}
ZEROS = np.zeros((2, 2), np.float32)


@pytest.mark.parametrize("name", CASES[CPU])
def test_case(name, provider):
    assert check_ours(CASES[provider][name], provider) is None


def test_no_case_is_lost():
    assert len(CASES[CPU]) == sum(map(len, suites(CPU).values()))
    expected = 55 if Version(onnx.__version__) >= Version("1.24") else 42
    assert len(suites(CPU)["onnx"]) >= expected


@pytest.mark.parametrize("name", [name for name in CASES[CPU] if name.startswith("fused_")])
def test_fused_cases_are_fused_whole(name):
    assert len(ort_ops.rewrite(CASES[CPU][name].model).graph.node) == 1


def test_a_wrong_result_fails():
    case = node_case("case", "Softmax", ZEROS)._replace(judge=expecting(ZEROS, Tolerance()))
    assert "4 of 4 elements differ" in check_ours(case, CPU)


def test_a_right_result_from_a_stock_node_fails():
    case = node_case("case", "Identity", ZEROS)._replace(judge=expecting(ZEROS, Tolerance()))
    assert check_ours(case, CPU) == "our kernel did not run"


def test_an_error_must_happen_and_say_the_right_thing():
    assert "an error is due" in check_ours(node_case("case", "Softmax", ZEROS, error="axis"), CPU)
    vague = node_case("case", "Softmax", ZEROS, axis=7, error="other words")
    assert "does not say 'other words'" in check_ours(vague, CPU)
