"""Files that released versions rewrote. Every later version must run them, so never edit one.

For a release that writes anything new, add a folder with `ort-ops rewrite` of models that show it.
"""

from pathlib import Path

import onnx
import pytest

import ort_ops
from tests.graph.support import (
    assert_same_outputs,
    full_precision,
    random_feeds,
    run_ours,
    run_stock,
)

SAVED = sorted(Path(__file__).parent.glob("*/*.onnx"))


@pytest.mark.parametrize("path", SAVED, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_saved_model_runs_and_can_be_restored(path, provider):
    saved = onnx.load(path)
    assert ort_ops.rewrite(saved) == saved
    original = ort_ops.restore(saved)
    assert not original.functions
    feeds = random_feeds(original)
    ours = run_ours(saved, feeds, full_precision(provider))
    assert_same_outputs(ours, run_stock(original, feeds), original)
