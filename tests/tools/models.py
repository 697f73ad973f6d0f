"""Small models for the tests of the tools."""

import numpy as np
import onnx

import ort_ops


def parse(graph, opset=18, ir_version=9, imports=""):
    return onnx.parser.parse_model(
        f'<ir_version: {ir_version}, opset_import: ["": {opset}{imports}]> g {graph}'
    )


def with_weights(model, **arrays):
    model.graph.initializer.extend(onnx.numpy_helper.from_array(x, n) for n, x in arrays.items())
    return model


def classifier(opset=18):
    """Token ids to probabilities. Ids of 50 or more are out of range."""
    random = np.random.default_rng(0)
    return with_weights(
        parse(
            """(int64[batch, sequence] input_ids) => (float[batch, sequence, 40] probabilities) {
                embedded = Gather(table, input_ids)
                logits = MatMul(embedded, weights)
                [head] probabilities = Softmax<axis = 2>(logits)
            }""",
            opset,
        ),
        table=random.normal(size=(50, 32)).astype(np.float32),
        weights=random.normal(size=(32, 40)).astype(np.float32),
    )


def inexact_in_stock():
    """Stock sums int64 in float64, so with INEXACT_FEEDS its node `total` is off by one."""
    return parse("""(int64[N] x, int64[N] z) => (int64[2] y, int64[1] best) {
        [sound] best = ArgMax(z)
        [total] sum = ReduceSum(x)
        y = Concat<axis = 0>(sum, best)
    }""")


INEXACT_FEEDS = {"x": np.array([2**53, 1]), "z": np.array([1, 2])}


def sabotaged(model):
    """Our first node gets the wrong axis, while the function that defines it stays right."""
    rewritten = ort_ops.rewrite(model, fuse=False)
    containers = [rewritten.graph]
    containers += [a.g for node in rewritten.graph.node for a in node.attribute if a.HasField("g")]
    node = next(n for graph in containers for n in graph.node if n.domain == "ai.ort_ops")
    (axis,) = [attribute for attribute in node.attribute if attribute.name == "axis"]
    axis.i = 0
    return rewritten
