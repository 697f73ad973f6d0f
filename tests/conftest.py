"""Fixtures for the whole suite. Tests that need a GPU skip, with the reason, if there is none."""

import pytest


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        from ort_ops.providers import cuda_problem

        if problem := cuda_problem():
            pytest.skip(f"needs a GPU: {problem}")


@pytest.fixture(
    scope="session",
    params=[
        pytest.param("CPUExecutionProvider", id="cpu"),
        pytest.param("CUDAExecutionProvider", id="cuda", marks=pytest.mark.gpu),
    ],
)
def provider(request):
    return request.param
