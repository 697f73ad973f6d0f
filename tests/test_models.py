"""The generated models in models/."""

import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest

from ort_ops import reference
from ort_ops.verification.tolerances import Tolerances
from tests.graph.support import (
    assert_runs_like_stock,
    assert_same_outputs,
    checked_rewrite,
    kernels,
    random_feeds,
    run_ours,
    run_stock,
)

ROOT = Path(__file__).parent.parent
MODELS = ROOT / "models"
OP_MODELS = sorted(path.stem for path in MODELS.glob("ops/*.onnx"))

KERNELS = {
    "heads/attention": ["Add+Softmax"],
    "heads/classifier": ["Softmax", "ArgMax"],
    "heads/loop": ["ArgMax", "Div+Softmax"],
    "heads/pooling": ["Unsqueeze+Expand+Cast+Mul+ReduceSum+ReduceSum+Clip+Div"],
    "heads/segmentation": ["Softmax+ReduceMax+ArgMax"],
    "exporters/durations": ["Sigmoid+ReduceSum+Div"],
    "exporters/guarded-attention-float16": ["Add+Softmax+IsNaN+Where"],
    "exporters/guarded-attention-float32": ["Add+Softmax+IsNaN+Where"],
    "exporters/guarded-attention-torchscript": ["Add+Softmax+IsNaN+Where"],
    "exporters/padding-mask-opset11": ["Add+Softmax"],
    "exporters/pooling-float16": [
        "Unsqueeze+Expand+Cast+Mul+Cast+ReduceSum+Cast+Cast+ReduceSum+Cast+Max+Div"
    ],
    "exporters/position-bias-float16": ["Add+Cast+Softmax+Cast"],
    "exporters/softmax-feeds-shape": ["Where+Softmax"],
    "exporters/token-scores": ["LogSoftmax+Unsqueeze+GatherElements"],
}


def load(name):
    return onnx.load(MODELS / f"{name}.onnx")


def test_the_committed_models_are_current():
    generated = runpy.run_path(str(ROOT / "scripts" / "generate_models.py"))["all_models"]()
    committed = {
        path.relative_to(MODELS).as_posix(): onnx.load(path) for path in MODELS.rglob("*.onnx")
    }
    assert committed == generated, "run scripts/generate_models.py"
    assert len(generated) == len(KERNELS) + len(OP_MODELS)


@pytest.mark.parametrize("name", OP_MODELS)
def test_each_op_matches_the_oracle(name, provider):
    model = load(f"ops/{name}")
    checked_rewrite(model)
    op, dtype, opset = name.split("-")
    random = np.random.default_rng(0)
    values = random.integers(0, 100, (3, 5, 4)) if "int" in dtype else random.normal(size=(3, 5, 4))
    x = values.astype(dtype)
    row = (1, 2) if opset == "opset11" else 1
    expected = {
        "softmax": lambda: reference.softmax(x, row),
        "logsoftmax": lambda: reference.log_softmax(x, row),
        "argmax": lambda: reference.argmax(x, 1),
        "reducesum": lambda: reference.reduce_sum(x, 1),
    }[op]()
    actual = run_ours(model, {"x": x}, provider)["y"]
    assert Tolerances().compare(actual, expected).problem is None


@pytest.mark.parametrize("name", KERNELS)
def test_the_expected_nodes_are_fused(name):
    assert kernels(load(name)) == KERNELS[name]


@pytest.mark.parametrize("fuse", [True, False])
@pytest.mark.parametrize("name", KERNELS)
def test_each_model_matches_stock(name, fuse, provider):
    assert_runs_like_stock(load(name), provider, fuse=fuse)


@pytest.mark.parametrize("name", KERNELS)
def test_a_rewritten_model_runs_without_our_library(name):
    model = load(name)
    feeds = random_feeds(model)
    assert_same_outputs(run_stock(checked_rewrite(model), feeds), run_stock(model, feeds), model)
