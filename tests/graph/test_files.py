"""Reading models without their weights, and damaged ones."""

import contextlib

import numpy as np
import onnx
import pytest

import ort_ops
from ort_ops.graph import inspect, load_model
from ort_ops.graph.files import is_external, open_model
from tests.graph.support import parse
from tests.test_models import KERNELS, load


def weighted_model():
    random = np.random.default_rng(0)
    return parse(
        """(float[a,96] x) => (float[a,96] y) {
            hidden = Gemm(x, first, bias)
            logits = MatMul(hidden, second)
            y = Softmax(logits)
        }""",
        first=random.normal(0, 0.1, (96, 96)).astype(np.float32),
        bias=random.normal(size=96).astype(np.float32),
        second=random.normal(0, 0.1, (96, 96)).astype(np.float32),
    )


def test_large_weights_are_found_in_place():
    model = weighted_model()
    with open_model(model.SerializeToString()) as file:
        _, buffer = file.weights
        assert list(map(is_external, file.model.graph.initializer)) == [True, False, True]
        for index in (0, 2):
            entries = {e.key: e.value for e in file.model.graph.initializer[index].external_data}
            found = buffer[int(entries["offset"]) :][: int(entries["length"])]
            assert found == model.graph.initializer[index].raw_data


def test_a_graph_may_come_in_several_pieces():
    model = weighted_model()
    rest = onnx.ModelProto()
    rest.graph.initializer.append(model.graph.initializer.pop())
    with open_model(model.SerializeToString() + rest.SerializeToString()) as file:
        assert list(map(is_external, file.model.graph.initializer)) == [True, False, True]


def test_external_data_need_not_be_there(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(weighted_model(), path, save_as_external_data=True, location="weights.bin")
    (tmp_path / "weights.bin").unlink()
    model = load_model(path)
    rewritten = ort_ops.rewrite(model)
    assert rewritten.graph.initializer == model.graph.initializer
    assert ort_ops.restore(rewritten) == model
    assert len(inspect(path).replaced) == 1


@pytest.mark.parametrize("read", [load_model, inspect])
@pytest.mark.parametrize(
    "contents",
    [
        None,
        b"",
        b"version https://git-lfs",
        b"\xff" * 20,
        weighted_model().SerializeToString()[:-99],
    ],
    ids=["missing", "empty", "text", "noise", "truncated"],
)
def test_a_bad_file_is_a_clear_error(read, contents, tmp_path):
    path = tmp_path / "model.onnx"
    if contents is not None:
        path.write_bytes(contents)
    with pytest.raises(ort_ops.InvalidModelError, match=r"cannot read|not an ONNX model"):
        read(path)


@pytest.mark.parametrize("name", KERNELS)
def test_damaged_models_are_rewritten_or_refused(name):
    random = np.random.default_rng(0)
    model = load(name)
    accepted = 0
    for source in (model, ort_ops.rewrite(model)):
        for _ in range(100):
            data = np.frombuffer(source.SerializeToString(), np.uint8).copy()
            data[random.integers(len(data), size=2)] = random.choice([0, 1, 2, 7, 65, 127, 255], 2)
            with contextlib.suppress(ort_ops.InvalidModelError):
                str(inspect(data.tobytes()))
                ort_ops.restore(load_model(data.tobytes()))
                accepted += 1
    assert accepted > 0
