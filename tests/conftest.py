"""Fixtures for the whole suite. Tests that need a GPU skip, with the reason, if there is none."""

import pytest

from ort_ops.providers import CPU, CUDA, cuda_problem


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (problem := cuda_problem()):
        pytest.skip(f"needs a GPU: {problem}")


@pytest.fixture(
    scope="session",
    params=[pytest.param(CPU, id="cpu"), pytest.param(CUDA, id="cuda", marks=pytest.mark.gpu)],
)
def provider(request):
    return request.param
