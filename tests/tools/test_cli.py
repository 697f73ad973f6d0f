import errno
import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import onnxruntime as ort
import pytest

import ort_ops
from ort_ops.cli import conformance
from ort_ops.cli.bench import judge
from ort_ops.providers import CPU, cuda_problem
from ort_ops.runtime import bridge
from ort_ops.verification.timing import Spread, time_in_turn
from tests.graph.test_irregular_models import with_sparse_bias
from tests.tools.models import (
    INEXACT_FEEDS,
    classifier,
    inexact_in_stock,
    parse,
    sabotaged,
    with_weights,
)

IDS = np.arange(6).reshape(2, 3)
PLAIN = "(float[N] x) => (float[N] y) { y = Relu(x) }"


def save(model, name="model.onnx", external=False):
    Path(name).parent.mkdir(exist_ok=True)
    location = "the weights.bin"
    onnx.save(model, name, save_as_external_data=external, location=location, size_threshold=0)
    return name


def snapshot():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def short(provider):
    return provider.removesuffix("ExecutionProvider").lower()


def assert_refused(outcome, cause):
    assert (outcome.status, outcome.out) == (2, "")
    (line,) = outcome.err.splitlines()
    assert line.startswith("error: ")
    assert cause in line


@pytest.mark.parametrize(
    "command", ["inspect", "rewrite", "verify", "bench", "conformance", "doctor"]
)
def test_help_has_an_example(cli, command):
    status, out, _ = cli(command, "--help")
    assert status == 0
    assert f"Example: ort-ops {command}" in out
    assert "--json" in out


def test_inspect(cli):
    model = save(classifier())
    status, out, _ = cli("inspect", model)
    assert status == 0
    assert "1 replaced, 0 fused, 0 left" in out
    outcome = cli("inspect", model, "--exclude", "Softmax", "--json")
    (node,) = outcome.json["nodes"]
    assert (outcome.status, node["name"], node["action"]) == (1, "head", "left")
    assert "excluded" in node["reason"]
    assert cli("inspect", save(parse(PLAIN))).status == 1


def test_fusion_can_be_turned_off(cli):
    model = save(parse("(float[4,8] x) => (float[4,8] y) { a = Mul(x, x) y = Softmax(a) }"))
    assert cli("inspect", model, "--json").json["fused"] == 1
    for command in (["inspect"], ["rewrite", "-o", "out.onnx"], ["verify"]):
        assert cli(*command, model, "--no-fuse", "--json").json["fused"] == 0


def test_names_stay_text(cli):
    name = "[bold red]</a>&{0}\x1b[2J\n:smile:"
    model = classifier()
    model.graph.node[-1].name = model.graph.node[-1].output[0] = model.graph.output[0].name = name
    save(sabotaged(model))
    for command in ("inspect", "verify"):
        out = cli(command, "model.onnx").out
        assert r"[bold red]</a>&{0}\x1b[2J\n:smile:" in out
        assert "\x1b" not in out
    assert cli("inspect", "model.onnx", "--json").json["nodes"][0]["name"] == name


@pytest.mark.parametrize("external", [False, True])
@pytest.mark.parametrize("opset", [11, 18])
def test_rewrite_and_undo(cli, external, opset):
    source = save(classifier(opset), "my models/a model.onnx", external)
    before = snapshot()
    Path("out").mkdir()
    outcome = cli("rewrite", source, "-o", "out/fast.onnx", "--json")
    assert (outcome.status, outcome.json["replaced"]) == (0, 1)
    assert sorted(outcome.json["files"]) == sorted(map(str, Path("out").iterdir()))
    assert before.items() <= snapshot().items()

    shutil.rmtree("my models")
    onnx.checker.check_model("out/fast.onnx", full_check=True)
    original = ort.InferenceSession(classifier(opset).SerializeToString(), providers=[CPU])
    without_us = ort.InferenceSession("out/fast.onnx", providers=[CPU])
    np.testing.assert_array_equal(
        *(s.run(None, {"input_ids": IDS}) for s in (original, without_us))
    )
    assert cli("verify", "out/fast.onnx").status == 0

    assert cli("rewrite", "out/fast.onnx", "--undo", "-o", "back.onnx").out.endswith("1 restored\n")
    back = onnx.load("back.onnx")
    for tensor in back.graph.initializer:
        tensor.ClearField("data_location")
    assert back == classifier(opset)


def test_rewrite_copies_the_external_constants_of_our_functions(cli):
    model = parse("(float[N] x) => (float[N] y) { s = Mul(x, k) y = Softmax(s) }")
    model = ort_ops.rewrite(with_weights(model, k=np.array(2, np.float32)))
    onnx.save(model, "a.onnx", save_as_external_data=True, size_threshold=0, convert_attribute=True)
    Path("out").mkdir()
    assert cli("rewrite", "a.onnx", "-o", "out/b.onnx").status == 0
    assert cli("verify", "out/b.onnx").status == 0


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        ("model.onnx", "belongs to the input model"),
        ("link.onnx", "belongs to the input model"),
        ("the weights.bin", "belongs to the input model"),
        (".", "not a regular file"),
        ("missing/out.onnx", "cannot write missing/out.onnx: No such file"),
        ("model.onnx/out.onnx", "Not a directory"),
    ],
)
def test_rewrite_refuses_a_bad_target(cli, target, cause):
    Path("link.onnx").symlink_to(save(classifier(), external=True))
    before = snapshot()
    assert_refused(cli("rewrite", "model.onnx", "-o", target), cause)
    assert snapshot() == before


def test_a_full_disk_leaves_the_old_output(cli, monkeypatch):
    save(classifier(), external=True)
    Path("out.onnx").write_text("old")
    Path("out.onnx.data").write_text("old data")
    before, synced = snapshot(), []

    def fail_on_second_file(descriptor):
        if synced:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        synced.append(descriptor)

    monkeypatch.setattr(os, "fsync", fail_on_second_file)
    assert_refused(cli("rewrite", "model.onnx", "-o", "out.onnx"), "No space left")
    assert snapshot() == before


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 12\n"


def escaping_model():
    model = onnx.load("model.onnx", load_external_data=False)
    model.graph.initializer[0].external_data[0].value = "../elsewhere.bin"
    return model.SerializeToString()


@pytest.mark.parametrize("command", [["inspect"], ["rewrite", "-o", "out"], ["verify"], ["bench"]])
@pytest.mark.parametrize(
    ("file", "damage", "cause"),
    [
        ("model.onnx", None, "No such file"),
        ("model.onnx", lambda _: b"", "is empty"),
        ("model.onnx", lambda data: data[: len(data) // 2], "damaged"),
        ("model.onnx", lambda data: data[:-6], "truncated"),
        ("model.onnx", lambda _: b"<html>Not found</html>", "not an ONNX model"),
        ("model.onnx", lambda _: LFS_POINTER, "Git LFS pointer"),
        ("model.onnx", lambda _: escaping_model(), "outside the model's folder"),
        ("the weights.bin", None, "external data of 'table' is missing"),
        ("the weights.bin", lambda data: data[:-1], "external data of 'weights' is truncated"),
        ("the weights.bin", lambda _: LFS_POINTER, "Git LFS pointer"),
    ],
)
def test_bad_files(cli, command, file, damage, cause):
    save(classifier(), external=True)
    if damage:
        Path(file).write_bytes(damage(Path(file).read_bytes()))
    else:
        Path(file).unlink()
    assert_refused(cli(*command, "model.onnx"), cause)
    assert not Path("out").exists()


def test_verify_generates_inputs(cli, provider):
    model = save(classifier(), "a folder/model.onnx", external=True)
    outcome = cli("verify", model, "--provider", short(provider), "--dim", "batch=8", "--json")
    assert (outcome.status, outcome.err) == (0, "")
    assert outcome.json["matches"]
    assert outcome.json["provider"] == provider
    assert outcome.json["inputs"] == {"input_ids": [8, 128]}
    assert outcome.json["outputs"][0]["shape"] == [8, 128, 40]
    assert "Every output matches stock." in cli("verify", model, "--shape", "input_ids=2x3").out


def test_verify_says_when_nothing_is_ours(cli):
    assert "no node uses our kernels" in cli("verify", save(parse(PLAIN))).out


@pytest.mark.parametrize("tensor_name", ["input_ids", "", "stale"])
def test_verify_reads_a_test_data_set(cli, tensor_name):
    Path("set 0").mkdir()
    onnx.save_tensor(onnx.numpy_helper.from_array(IDS, tensor_name), "set 0/input_0.pb")
    outcome = cli("verify", save(classifier()), "--inputs", "set 0", "--json")
    assert (outcome.status, outcome.json["inputs"]) == (0, {"input_ids": [2, 3]})


def test_verify_reads_bfloat16_and_strings_from_npz(cli):
    model = parse("""(bfloat16[N] x, string[1] s) => (float[N] y, string[1] t) {
        wide = Cast<to = 1>(x)  y = Softmax(wide)  t = Identity(s)
    }""")
    np.savez("inputs.npz", x=np.array([1, 2], "bfloat16"), s=["text"])
    assert cli("verify", save(model), "--inputs", "inputs.npz", "--provider", "cpu").status == 0


def test_verify_finds_the_first_difference(cli):
    np.savez("inputs.npz", **INEXACT_FEEDS)
    arguments = ("verify", save(inexact_in_stock()), "--inputs", "inputs.npz", "--provider", "cpu")
    outcome = cli(*arguments, "--json")
    culprit = outcome.json["first_difference"]
    assert (outcome.status, culprit["node"], culprit["nearer"]) == (1, "total", "ours")
    assert "Ours is nearer to float64" in cli(*arguments).out


@pytest.mark.parametrize("linked", [False, True])
def test_verify_finds_it_in_a_model_with_external_data(cli, linked):
    model = save(sabotaged(classifier()), "a folder/model.onnx", external=True)
    if linked:  # As in Hugging Face's cache.
        Path("blobs").mkdir()
        for number, path in enumerate(list(Path("a folder").iterdir())):
            path.symlink_to(path.rename(f"blobs/{number}").absolute())
    culprit = cli("verify", model, "--dim", "batch=2", "--json").json["first_difference"]
    assert (culprit["node"], culprit["nearer"]) == ("head", "stock")


@pytest.mark.parametrize("command", ["verify", "bench"])
@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"ids": IDS}, "no input 'ids'; it takes ['input_ids']"),
        ({}, "'input_ids' is missing"),
        ({"input_ids": IDS.astype(np.int32)}, "'input_ids' must be int64, not int32"),
        ({"input_ids": IDS[0]}, "'input_ids' must have shape [batch,sequence], not [3]"),
        ({"input_ids": IDS + 100}, "out of data bounds"),
        ({"input_ids": np.array([{}])}, "cannot read inputs.npz"),
    ],
)
def test_bad_inputs(cli, command, arrays, cause):
    np.savez("inputs.npz", **arrays)
    model = save(classifier())
    assert_refused(cli(command, model, "--inputs", "inputs.npz", "--provider", "cpu"), cause)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--dim", "batch"], "--dim takes NAME=N"),
        (["--dim", "batch=-1"], "--dim takes NAME=N"),
        (["--dim", "btach=1"], "no dynamic dimension 'btach'"),
        (["--dim", f"batch={10**17}"], "cannot generate inputs"),
        (["--shape", "input_ids=1,a"], "--shape takes"),
        (["--inputs", "absent.npz"], "No such file"),
        (["--inputs", "model.onnx"], "not a complete .npz"),
        (["--inputs", "."], "has no input_0.pb"),
        (["--inputs", ".", "--dim", "batch=1"], "not for --inputs"),
        (["--exclude", "Sofmax"], "cannot exclude 'Sofmax'"),
    ],
)
def test_bad_arguments(cli, arguments, cause):
    assert_refused(cli("verify", save(classifier()), *arguments), cause)


def test_a_model_that_ort_refuses(cli):
    model = save(parse("(float[2] x) => (float[2] y) { y = Nonsense(x) }"))
    assert_refused(cli("verify", model), "cannot load the model")


@pytest.mark.skipif(cuda_problem() is None, reason="needs a machine without a GPU")
def test_cuda_is_never_quietly_replaced(cli):
    assert_refused(cli("verify", save(classifier()), "--provider", "cuda"), cuda_problem())


def test_bench(cli, provider):
    runs = bridge.statistics()["runs"]
    outcome = cli(
        "bench", save(classifier()), "--provider", short(provider), "--rounds=3", "--json"
    )
    assert bridge.statistics()["runs"] > runs + 3
    assert outcome.status == (0 if outcome.json["gain"] else 1)
    for key in ("stock_ms", "ours_ms", "speedup"):
        spread = outcome.json[key]
        assert 0 < spread["low"] <= spread["median"] <= spread["high"]


@pytest.mark.parametrize("graph", [PLAIN, "(string[N] x) => (string[N] y) { y = Identity(x) }"])
def test_bench_with_nothing_to_replace(cli, graph):
    status, out, _ = cli("bench", save(parse(graph)), "--rounds=3")
    assert status == 1
    assert "No gain: no node uses our kernels." in out


@pytest.mark.parametrize(
    ("speedup", "gain", "words"),
    [
        ((1.4, 1.5, 1.6), True, "Faster: 1.50x"),
        ((0.9, 1.2, 1.3), False, "within the noise"),
        ((1.01, 1.01, 1.01), False, "within the noise"),
        ((0.7, 0.8, 0.9), False, "ours is slower"),
    ],
)
def test_bench_verdicts(speedup, gain, words):
    judged_gain, verdict = judge(Spread(*speedup), changed=True)
    assert judged_gain == gain
    assert words in verdict


def test_bench_swaps_who_goes_first(monkeypatch):
    monkeypatch.setattr("ort_ops.verification.timing._TURN_SECONDS", 0)
    order = []
    time_in_turn({side: lambda side=side: order.append(side) for side in "ab"}, range(2))
    assert "".join(order) == "aabb" + "ab" + "ba"


def test_conformance(cli, provider):
    arguments = ("conformance", "--provider", short(provider), "-k", "test_softmax")
    outcome = cli(*arguments, "--json", "--junit", "out.xml")
    assert outcome.status == 0
    assert outcome.json["suites"] == {
        "onnx": {"cases": 7, "ours_passed": 7, "stock_passed": 7, "stock_no_kernel": 0}
    }
    xml = ElementTree.parse("out.xml")
    assert (len(xml.findall(".//testcase")), xml.find(".//failure")) == (7, None)
    assert "test_softmax_axis_0" in cli(*arguments, "--verbose").out


def test_stocks_failures_are_shown_but_do_not_count(cli):
    status, out, _ = cli("conformance", "--provider", "cpu", "-k", "reduce_sum_above_2_to_53")
    assert status == 0
    assert "ours passes 1 of 1, stock 0" in out


def test_our_failures_count(cli, monkeypatch):
    monkeypatch.setattr(conformance, "check_ours", lambda *_: "<wrong> & \x00")
    assert cli("conformance", "-k", "test_softmax_example", "--junit", "out.xml").status == 1
    suite = ElementTree.parse("out.xml").find("testsuite")
    assert suite.get("failures") == "1"
    assert suite.find("testcase/failure").get("message") == r"<wrong> & \x00"


def test_conformance_refuses_bad_arguments(cli):
    assert_refused(cli("conformance", "-k", "nothing"), "no case has 'nothing'")
    assert_refused(cli("conformance", "--junit", "missing/out.xml"), "No such file")


def test_a_classifier_that_ends_in_a_zipmap(cli):
    graph = """(float[N,2] x) => (seq(map(int64, float)) y) {
        p = Softmax(x)
        y = ai.onnx.ml.ZipMap<classlabels_int64s = [1, 2]>(p)
    }"""
    path = save(parse(graph, imports=', "ai.onnx.ml": 2'))
    result = cli("verify", path, "--json").json
    assert (result["matches"], result["replaced"]) == (True, 1)
    assert cli("bench", path, "--rounds", 3, "--json").json["replaced"] == 1


def test_rewrite_copies_the_external_data_of_a_sparse_initializer(cli):
    model = with_sparse_bias()
    values = model.graph.sparse_initializer[0].values
    Path("source").mkdir()
    Path("source/bias.bin").write_bytes(values.raw_data)
    onnx.external_data_helper.set_external_data(values, "bias.bin")
    values.ClearField("raw_data")
    Path("source/model.onnx").write_bytes(model.SerializeToString())
    assert cli("rewrite", "source/model.onnx", "-o", "fast.onnx").status == 0
    assert cli("verify", "fast.onnx", "--provider", "cpu").status == 0


def test_a_damaged_compressed_npz(cli):
    np.savez_compressed("inputs.npz", x=np.linspace(0, 1, 800, dtype=np.float32))
    data = Path("inputs.npz").read_bytes()
    Path("inputs.npz").write_bytes(data[:60] + b"\xff" * 30 + data[90:])
    assert_refused(cli("verify", save(parse(PLAIN)), "--inputs", "inputs.npz"), "cannot read")


@pytest.mark.parametrize(
    "fields",
    [
        {"data_type": 99},
        {"data_type": 1, "data_location": 1, "external_data": [{"key": "location", "value": "no"}]},
    ],
)
def test_an_unreadable_tensor_in_a_test_data_set(cli, fields):
    Path("input_0.pb").write_bytes(onnx.TensorProto(dims=[2], **fields).SerializeToString())
    assert_refused(cli("verify", save(parse(PLAIN)), "--inputs", "."), "is not an ONNX tensor")


def test_an_input_without_an_element_type(cli):
    model = parse(PLAIN)
    model.graph.input[0].type.tensor_type.elem_type = onnx.TensorProto.UNDEFINED
    np.savez("inputs.npz", x=np.ones(2, np.float32))
    assert_refused(cli("verify", save(model), "--inputs", "inputs.npz"), "cannot load the model")
