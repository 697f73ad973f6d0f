"""Hand-edited `ai.ort_ops` nodes are refused, or run within their buffers."""

import json
import random

import numpy as np
import onnx
import onnxruntime
import pytest

from ort_ops.cuda.launches import make_launches
from ort_ops.cuda.regimes import choose_schedule
from ort_ops.cuda.source import kernel_source
from ort_ops.errors import InvalidNodeError
from ort_ops.ops.families import lower_quickly
from ort_ops.ops.program import INPUT_TYPES, MAX_RANK, MAX_STEPS, Program, Step
from ort_ops.providers import CPU
from ort_ops.runtime.builtin import load_backend
from tests import program_cases
from tests.cpu import replay
from tests.cuda.conftest import HOST, TOY_LIMITS
from tests.graph.support import options_with_our_library, parse
from tests.program_cases import Case, fused

GOOD = {
    "inputs": ["float32"],
    "steps": [{"op": "Neg", "inputs": [0]}, {"op": "Softmax", "inputs": [1], "axes": [1]}],
    "outputs": [2],
}


def with_step(**fields):
    return json.dumps(GOOD | {"steps": [GOOD["steps"][0] | fields, GOOD["steps"][1]]})


def run_node(provider, op, inputs=("x",), output="float", shape=(2, 3), **attributes):
    model = parse(
        f"(float[] x) => ({output}[] y) {{ y = Identity(x) }}", imports=', "ai.ort_ops": 1'
    )
    node = onnx.helper.make_node(op, inputs, ["y"], "edited", domain="ai.ort_ops", **attributes)
    model.graph.node[0].CopyFrom(node)
    options = options_with_our_library()
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, [provider], enable_fallback=0
    )
    return session.run(None, {"x": np.ones(shape, np.float32)})[0]


def fused_node(**changes):
    return {"op": "Fused", "program": json.dumps(GOOD), "version": 1} | changes


REFUSED = [
    ({"op": "Softmax", "axis": 1.0}, "axis must be an integer"),
    ({"op": "Softmax", "axis": "1"}, "axis must be an integer"),
    ({"op": "Softmax", "axis": 2**62}, "out of range for rank 2"),
    ({"op": "Softmax", "inputs": ["x", "x"]}, "input size 2"),
    ({"op": "Softmax", "output": "double"}, "does not match expected type"),
    ({"op": "Softmax", "shape": (1,) * (MAX_RANK + 1)}, "above the limit"),
    ({"op": "ReduceSum", "axes": [0.5]}, "axes must be a list of integers"),
    (fused_node(version=2), "format version 2 is unknown"),
    (fused_node(program=7), "program must be a string"),
    (fused_node(program=b"\xff"), "decode"),
    (fused_node(program="{"), "not JSON"),
    (fused_node(program="[" * 60000), "not JSON"),
    (fused_node(program=" " * 10**6), "too long"),
    (fused_node(program=json.dumps(GOOD | {"steps": GOOD["steps"] * MAX_STEPS})), "steps"),
    (fused_node(program=json.dumps(GOOD | {"inputs": ["float64"]}), output="double"), "types"),
    (fused_node(program=json.dumps(GOOD | {"outputs": [1, 2]})), "outputs differ"),
    (fused_node(program=with_step(inputs=[2])), "not defined before it"),
    (fused_node(program=with_step(op="exit(1); //")), "unknown step"),
    (fused_node(program=with_step(op="Cast", dtype="float; exit(1)")), "unknown type"),
    (fused_node(output="float16"), "outputs differ"),
    (fused_node(inputs=["x", "x"]), "takes 1 inputs, not 2"),
]


def test_the_node_that_the_edits_start_from_runs(provider):
    np.testing.assert_allclose(run_node(provider, **fused_node()), 1 / 3, rtol=1e-6)


@pytest.mark.parametrize(("node", "cause"), REFUSED, ids=range(len(REFUSED)))
def test_an_edited_node_is_refused(provider, node, cause):
    with pytest.raises(Exception, match=f"(?s)edited.*{cause}|{cause}.*edited"):
        run_node(provider, **node)


def test_a_value_that_is_both_data_and_axes_is_refused_or_read_rightly(provider):
    model = parse(
        "(int64[1] x) => (int64[1] y) { y = ai.ort_ops.ReduceSum(x, x) }",
        imports=', "ai.ort_ops": 1',
    )
    options = options_with_our_library()
    try:
        session = onnxruntime.InferenceSession(
            model.SerializeToString(), options, [provider], enable_fallback=0
        )
    except Exception as error:
        assert provider != CPU and "both a tensor on the GPU and a shape or axes" in str(error)
    else:
        assert session.run(None, {"x": np.array([-1])})[0] == [-1]


_MARKER = "planted_text"
_VALUES = [0, 1, 2, 3, 4, 5, -1, -2, 2**31, -(2**63), 10**30, 1.5, True, None, [], [0], [0, 1], {}]
_VALUES += [_MARKER, [_MARKER], "float16", "int64", "bool", *INPUT_TYPES]


def mutate(value, rng):
    if isinstance(value, dict) and rng.random() < 0.97:
        key = rng.choice([*value, *value, rng.choice(Step._fields)])
        return value | {key: mutate(value.get(key), rng)}
    if isinstance(value, list) and value and rng.random() < 0.85:
        at = rng.randrange(len(value))
        return [*value[:at], mutate(value[at], rng), *value[at + 1 :]]
    alike = [other for other in _VALUES if type(other) is type(value)]
    return rng.choice(alike if rng.random() < 0.8 else _VALUES)


def accepted_mutants(count):
    """Any other exception than the expected one fails the test that asks for these."""
    rng = random.Random(0)
    originals = list(fused((3, 4, 5), 1).values())
    for _ in range(count):
        program, shapes = rng.choice(originals)
        document = json.loads(program.to_json())
        for _ in range(rng.randint(1, 3)):
            document = mutate(document, rng)
        shapes = [
            tuple(size if rng.random() < 0.9 else rng.choice([0, 1, 3]) for size in shape)
            for shape in shapes
        ]
        try:
            mutant = Program.from_json(json.dumps(document), program.shape_inputs)
            if len(mutant.input_types) == len(shapes) and mutant != program:
                yield Case(mutant, shapes), lower_quickly(mutant, shapes)
        except InvalidNodeError:
            continue


def test_no_text_of_a_fuzzed_program_reaches_a_kernel():
    sources = []
    for _, lowered in accepted_mutants(20000):
        for problem in lowered.problems:
            schedule = choose_schedule(problem, True, TOY_LIMITS)
            make_launches(problem, schedule, TOY_LIMITS, lambda v: sources.append(kernel_source(v)))
    assert len(sources) > 500
    assert not any(_MARKER in source for source in sources)


@pytest.mark.parametrize("back_end", ["cpu", "emulated gpu"])
def test_fuzzed_programs_stay_within_their_buffers(back_end):
    backend, execute = (
        (load_backend(False), replay.executor())
        if back_end == "cpu"
        else (HOST.backend(), HOST.execute)
    )
    rng, ran = np.random.default_rng(0), 0
    for case, lowered in accepted_mutants(900):
        types = case.program.input_types
        inputs = [
            np.asarray(rng.integers(0, 2, shape)).astype(dtype)
            for dtype, shape in zip(types, case.shapes, strict=True)
        ]
        try:
            outputs = program_cases.run_guarded(case, inputs, backend, execute)
        except IndexError as error:
            assert "gather index is out of range" in str(error)
            continue
        assert [output.shape for output in outputs] == list(lowered.output_shapes)
        ran += 1
    assert ran > 20
