"""ONNX's own node tests for the four ops, as the installed onnx package defines them."""

from collections.abc import Iterator
from importlib import import_module

from onnx.backend.test.case import node as node_tests

from ort_ops.conformance.case import Case, expecting
from ort_ops.verification.difference import Tolerance

_OPS = ("Softmax", "LogSoftmax", "ArgMax", "ReduceSum")


def onnx_cases() -> Iterator[Case]:
    # Importing a module registers its tests. The public loader imports those of every op, which
    # takes many seconds, and its filter for one op cannot be undone.
    for op in _OPS:
        import_module(f"{node_tests.__name__}.{op.lower()}")
    for test in node_tests._NodeTestCases:
        graph = test.model.graph
        # The "expanded" tests spell an op out in other ops.
        if len(graph.node) == 1 and graph.node[0].op_type in _OPS and "_expanded" not in test.name:
            ((inputs, (expected,)),) = test.data_sets
            feeds = {value.name: array for value, array in zip(graph.input, inputs, strict=True)}
            judge = expecting(expected, Tolerance(test.rtol, test.atol))
            yield Case(test.name, test.model, feeds, judge)
