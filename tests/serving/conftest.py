import os

import pytest


@pytest.fixture
def gpu_to_itself(request):
    """For tests that measure or fill the GPU's memory, which other test processes would disturb."""
    if request.node.get_closest_marker("gpu") and "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("needs the GPU to itself: run with --numprocesses 0")
