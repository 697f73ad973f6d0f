"""Random graphs around the four ops, against the same graphs unfused."""

import os

import numpy as np
import onnx
import pytest

from ort_ops.ops.lowering import lower
from ort_ops.ops.program import Program
from tests.graph.support import (
    assert_runs_like_stock,
    checked_rewrite,
    parse,
    random_feeds,
    report_of,
)

# Each new chain costs a compile, so the default is small.
GRAPHS_TO_RUN = int(os.environ.get("ORT_OPS_RANDOM_GRAPHS", "30"))


class RandomGraph:
    """Values stay small, and comparisons are with fresh inputs, so nothing is a close call.

    With `hide_sizes`, every dimension is a symbol of its own: the rewriter cannot see broadcasting.
    """

    def __init__(self, seed, hide_sizes):
        self.random = np.random.default_rng(seed)
        self.hide_sizes = hide_sizes
        self.inputs, self.lines, self.constants, self.shapes = [], [], {}, {}
        self.labels, self.values = [], []
        self.full = tuple(self.random.integers(2, 6, self.random.integers(2, 5)).tolist())
        self.axis = int(self.random.integers(len(self.full))) - len(self.full)
        self.values.append(self.input(self.full))
        stages = (self.softmax, self.consumer, self.pick([self.softmax, self.consumer]))
        for number, stage in enumerate(stages):
            for _ in range(self.random.integers(4)):
                self.values.append(self.elementwise())
            if number == 1 or self.random.random() < 0.6:
                self.values.append(stage())

    def model(self):
        read = " ".join(line.split("=", 1)[1] for line in self.lines)
        kept = [v for v in self.values[1:] if f" {v} " not in read or self.random.random() < 0.08]
        outputs = [self.declare("float", name, True) for name in dict.fromkeys(kept)]
        outputs += [self.declare("int64", name, True) for name in self.labels]
        signature = f"({', '.join(self.inputs)}) => ({', '.join(outputs)})"
        return parse(f"{signature} {{ {' '.join(self.lines)} }}", **self.constants)

    def feeds(self, model):
        sizes = {f"{v}_{n}": s for v, shape in self.shapes.items() for n, s in enumerate(shape)}
        return random_feeds(model, **sizes)

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def recent(self):
        return self.values[-1] if self.random.random() < 0.8 else self.pick(self.values)

    def name(self, shape):
        name = f"v{len(self.shapes)}"
        self.shapes[name] = tuple(shape)
        return name

    def declare(self, dtype, name, hide):
        sizes = [f"{name}_{n}" if hide else str(s) for n, s in enumerate(self.shapes[name])]
        return f"{dtype}[{','.join(sizes)}] {name}" if sizes else f"{dtype} {name}"

    def input(self, shape, dtype="float"):
        name = self.name(shape)
        self.inputs.append(self.declare(dtype, name, self.hide_sizes))
        return name

    def constant(self, value):
        name = self.name(np.shape(value))
        if self.random.random() < 0.5:
            self.constants[name] = value
        else:
            tensor = onnx.printer.to_text(
                onnx.helper.make_node("Constant", [], [name], value=_as_text_tensor(value))
            )
            self.lines.append(tensor)
        return name

    def node(self, op, *operands, shape=None):
        if shape is None:
            shape = np.broadcast_shapes(*(self.shapes[name] for name in operands))
        name = self.name(shape)
        self.lines.append(f"{name} = {op}( {' , '.join(operands)} )")
        return name

    def operand(self, shape, dtype="float"):
        """A fresh input that broadcasts to `shape`, perhaps through views."""
        small = [size if self.random.random() < 0.6 else 1 for size in shape]
        small = small[self.random.integers(2) :]
        if 1 in small and self.random.random() < 0.5:
            axis = small.index(1)
            squeezed = self.input(small[:axis] + small[axis + 1 :], dtype)
            name = self.node("Unsqueeze", squeezed, self.constant(np.array([axis])), shape=small)
        else:
            name = self.input(small, dtype)
        if shape and self.random.random() < 0.2:
            name = self.node("Expand", name, self.constant(np.array(shape)), shape=shape)
        return name

    def elementwise(self):
        value = self.recent()
        shape = self.shapes[value]
        kind = self.random.random()
        if kind < 0.3:
            return self.node(self.pick(["Neg", "Abs", "Tanh", "Sigmoid", "Identity", "Sin"]), value)
        if kind < 0.45:
            scale = self.constant(np.full(self.pick([(), (1,)]), 1.5, np.float32))
            return self.node(self.pick(["Mul", "Div", "Sub"]), value, scale)
        if kind < 0.6:
            condition = self.pick(
                [
                    lambda: self.operand(shape, "bool"),
                    lambda: self.node("Less", value, self.operand(shape)),
                ]
            )()
            return self.node("Where", condition, value, self.operand(shape))
        related = [name for name in self.values if _broadcasts(shape, self.shapes[name])]
        other = self.pick(related) if self.random.random() < 0.3 else self.operand(shape)
        operands = self.random.permutation([value, other]).tolist()
        ops = ["Add", "Mul", "Max", "Min"] + ["Sub"] * (value != other)
        return self.node(self.pick(ops), *operands)

    def row(self):
        """A value, and an axis of it; mostly the same axis, so that row steps can share a pass."""
        value = self.recent()
        if not self.shapes[value]:
            value = self.values[0]
        rank = len(self.shapes[value])
        usual = -self.axis <= rank and self.random.random() < 0.85
        axis = self.axis % rank if usual else int(self.random.integers(rank))
        return value, axis, self.pick([axis, axis - rank])

    def softmax(self):
        value, _, written = self.row()
        return self.node(f"{self.pick(['Softmax', 'LogSoftmax'])}<axis = {written}>", value)

    def consumer(self):
        value, axis, written = self.row()
        shape = self.shapes[value]
        kind = self.pick(["ReduceSum", "ReduceSum", "ArgMax", "GatherElements"])
        if kind == "GatherElements" and shape[axis] > 1:
            picks = (*shape[:axis], self.pick([1, 2]), *shape[axis + 1 :])
            indices = self.input(picks, "int64")
            return self.node(f"{kind}<axis = {written}>", value, indices, shape=picks)
        keep = self.pick([0, 1])
        reduced = shape[:axis] + (1,) * keep + shape[axis + 1 :]
        if kind == "ArgMax":
            op = f"ArgMax<axis = {written}, keepdims = {keep}>"
            self.labels.append(self.node(op, value, shape=reduced))
        op = f"{'ReduceMax' if kind == 'ArgMax' else 'ReduceSum'}<keepdims = {keep}>"
        return self.node(op, value, self.constant(np.array([written])), shape=reduced)


def _broadcasts(shape, other):
    return all(1 in (a, b) or a == b for a, b in zip(shape[::-1], other[::-1], strict=False))


def _as_text_tensor(array):
    code = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    return onnx.helper.make_tensor("", code, array.shape, array.ravel().tolist())


def fused_graphs(count, hide_sizes):
    seed = 0
    while count:
        graph = RandomGraph(seed, hide_sizes(seed))
        model = graph.model()
        if report_of(model).fused:
            count -= 1
            yield graph, model
        seed += 1


def test_random_graphs_stay_valid_and_can_be_restored():
    for _, model in fused_graphs(300, lambda seed: seed % 2):
        checked_rewrite(model)


def test_with_known_shapes_each_fused_node_is_one_kernel():
    for graph, model in fused_graphs(300, lambda seed: False):
        for node in checked_rewrite(model).graph.node:
            if not node.op_type.startswith("Fused"):
                continue
            shape_inputs = int(node.op_type.removeprefix("Fused") or 0)
            program = Program.from_json(node.attribute[0].s.decode(), shape_inputs)
            targets = {n.input[1]: n.output[0] for n in model.graph.node if n.op_type == "Expand"}
            shapes = [graph.shapes[targets.get(name, name)] for name in node.input]
            assert len(lower(program, shapes).problems) == 1, onnx.printer.to_text(model)


@pytest.mark.parametrize("number", range(GRAPHS_TO_RUN))
def test_random_graphs_match_stock(number, provider, runnable_graphs):
    graph, model = runnable_graphs[number]
    assert_runs_like_stock(model, provider, graph.feeds(model))


@pytest.fixture(scope="module")
def runnable_graphs():
    return list(fused_graphs(GRAPHS_TO_RUN, lambda seed: seed % 2))
