"""Small models from text, and checks that every rewrite must pass."""

from contextlib import contextmanager

import numpy as np
import onnx
import onnxruntime as ort

import ort_ops
from ort_ops.graph import inspect
from ort_ops.graph.traversal import copy_model, graphs, nested
from ort_ops.providers import CPU
from ort_ops.runtime import bridge
from ort_ops.verification.arrays import run
from ort_ops.verification.tolerances import Tolerances, narrowest_float


def parse(text, opset=20, ir_version=9, imports="", **initializers):
    header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}{imports}]>'
    model = onnx.parser.parse_model(f"{header} main {text}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(np.asarray(value), name)
        for name, value in initializers.items()
    )
    return model


def report_of(model, **settings):
    return inspect(model.SerializeToString(), **settings)


def kernels(model, **settings):
    """The op types that each of our nodes stands for."""
    return [node.op_type for node in report_of(model, **settings).nodes if node.action != "left"]


def random_feeds(model, seed=0, **sizes):
    """Integers are 0 or 1, which suits both masks and indices. Other sizes are 3 to 7."""
    random = np.random.default_rng(seed)
    feeds = {}
    constants = {tensor.name for tensor in model.graph.initializer}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        shape = [
            size.dim_value or sizes.setdefault(size.dim_param, 3 + len(sizes) % 5)
            for size in tensor.shape.dim
        ]
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        values = random.random(shape) < 0.7 if dtype.kind in "biu" else random.normal(size=shape)
        if value.name not in constants:
            feeds[value.name] = np.asarray(values).astype(dtype)
    return feeds


@contextmanager
def our_kernels_run(times=None):
    """A rewritten model falls back to stock nodes, so right answers alone prove nothing."""
    before = bridge.statistics()["runs"]
    yield
    runs = bridge.statistics()["runs"] - before
    assert runs > 0 if times is None else runs == times


def options_with_our_library():
    """For a stock session that runs a model as it was saved, with no rewriting."""
    options = ort.SessionOptions()
    options.register_custom_ops_library(ort_ops.get_library_path())
    return options


def run_stock(model, feeds):
    return run(ort.InferenceSession(model.SerializeToString(), providers=[CPU]), feeds)


def run_ours(model, feeds, provider, **settings):
    session = ort_ops.InferenceSession(model.SerializeToString(), providers=[provider], **settings)
    with our_kernels_run():
        return run(session, feeds)


def assert_same_outputs(actual, expected, model):
    assert actual.keys() == expected.keys()
    tolerances = Tolerances(narrowest_float(ort_ops.rewrite(model)))
    for name in expected:
        assert actual[name].dtype == expected[name].dtype
        assert tolerances.compare(actual[name], expected[name]).problem is None, name


def assert_runs_like_stock(model, provider, feeds=None, **settings):
    feeds = random_feeds(model) if feeds is None else feeds
    ours = run_ours(model, feeds, full_precision(provider), **settings)
    assert_same_outputs(ours, run_stock(model, feeds), model)


def full_precision(provider):
    """By default CUDA's own MatMul and Conv round float32 to ten bits."""
    return provider if provider == CPU else (provider, {"use_tf32": 0})


def checked_rewrite(model, **settings):
    """Rewrites, and checks that the result is valid, stable and can be undone."""
    before = model.SerializeToString()
    rewritten = ort_ops.rewrite(model, **settings)
    assert model.SerializeToString() == before
    onnx.checker.check_model(rewritten, full_check=True)
    assert ort_ops.rewrite(rewritten, **settings) == rewritten
    restored = ort_ops.restore(rewritten)
    onnx.checker.check_model(restored, full_check=True)
    assert in_any_order(restored) == in_any_order(model)
    return rewritten


def in_any_order(model):
    """A copy that equals that of any model with the same nodes and initializers.

    A constant that only a subgraph reads is restored there, so all are gathered in the main graph.
    """
    copy = copy_model(model)
    for root in (copy.graph, *copy.functions):
        for container in list(nested(root)):
            container.node.sort(key=lambda node: list(node.output))
    for graph in graphs(copy.graph)[1:]:
        copy.graph.initializer.extend(graph.initializer)
        del graph.initializer[:]
    copy.graph.initializer.sort(key=lambda tensor: tensor.name)
    return copy
