import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import ort_ops
from tests.graph.support import parse

ROOT = Path(__file__).parents[2]

# Each op, fused and alone; long rows take scratch memory.
ALL_OPS = """(float[n, m] x) => (float[n, m] p, int64[n] label, float[m] total, float[n, m] logp) {
    doubled = Add(x, x)
    p = Softmax<axis = 1>(doubled)
    label = ArgMax<axis = 1, keepdims = 0>(x)
    total = ReduceSum<keepdims = 0>(x, axes)
    logp = LogSoftmax<axis = 0>(x)
}"""


def all_ops_model():
    return parse(ALL_OPS, axes=[0]).SerializeToString()


def open_session(provider, model=None, **options):
    return ort_ops.InferenceSession(model or all_ops_model(), providers=[(provider, options)])


def feeds_of(*shape):
    return {"x": np.random.default_rng(shape).standard_normal(shape, dtype=np.float32)}


def assert_same_bits(actual, expected):
    assert [array.tobytes() for array in actual] == [array.tobytes() for array in expected]


def start_python(code, *arguments, **environment):
    """A new interpreter that has this module's names."""
    return subprocess.Popen(
        [sys.executable, "-c", f"from tests.serving.support import *\n{code}", *arguments],
        cwd=ROOT,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    """What the process printed, once it has exited with 0. The time limit catches deadlocks."""
    try:
        output, errors = process.communicate(timeout=900)
    finally:
        process.kill()
    assert process.returncode == 0, errors[-3000:]
    return output
