"""Checks a back end directly: programs, their value in NumPy, and a run between guard bands."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

from ort_ops import reference
from ort_ops.ops.dtypes import FLOATS, compute_type
from ort_ops.ops.program import Program, Step
from ort_ops.ops.shapes import row_axes
from ort_ops.runtime.builtin import plan_program

POISON = 0xA5
GUARD_BYTES = 512

NUMPY_STEPS = {
    "Add": np.add,
    "Sub": np.subtract,
    "Mul": np.multiply,
    "Div": np.divide,
    "Max": np.maximum,
    "Min": np.minimum,
    "Neg": np.negative,
    "Abs": np.abs,
    "Relu": lambda x: np.maximum(x, 0),
    "Reciprocal": lambda x: 1 / x,
    "Sqrt": np.sqrt,
    "Exp": np.exp,
    "Log": np.log,
    "Tanh": np.tanh,
    "Erf": np.vectorize(math.erf, otypes=[float]),
    "Sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "IsNaN": np.isnan,
    "Equal": np.equal,
    "Less": np.less,
    "LessOrEqual": np.less_equal,
    "Greater": np.greater,
    "GreaterOrEqual": np.greater_equal,
    "Not": np.logical_not,
    "And": np.logical_and,
    "Or": np.logical_or,
    "Xor": np.logical_xor,
    "Where": np.where,
    "Identity": np.asarray,
    "Cast": np.asarray,
}


class Case(NamedTuple):
    program: Program
    shapes: tuple
    """Each tensor's shape; for a shape input, its contents."""

    def inputs(self, seed=0):
        """Floats lie on a coarse grid, so that values either tie exactly or differ clearly."""
        rng = np.random.default_rng(seed)
        program, arrays = self.program, []
        gathers = {s.inputs[1]: s for s in program.steps if s.op == "GatherElements"}
        for value, (dtype, shape) in enumerate(zip(program.input_types, self.shapes, strict=True)):
            if value < program.shape_inputs:
                array = np.array(shape)
            elif value in gathers:
                length = self.shapes[program.shape_inputs][gathers[value].axes[0]]
                array = rng.integers(-length, length, shape)
            elif dtype in FLOATS:
                array = rng.integers(-48, 49, shape) / 16
            else:
                array = rng.integers(0, 2 if dtype == "bool" else 120, shape)
            arrays.append(np.asarray(array).astype(dtype))
        return arrays


def single(op, dtype, shape, *axes, **attributes):
    return Case(Program((dtype,), (Step(op, (0,), axes, **attributes),), (1,)), (shape,))


def many_picks(shape, picks):
    steps = (Step("LogSoftmax", (0,), (1,)), Step("GatherElements", (2, 1), (1,)))
    return Case(Program(("float32", "int64"), steps, (3,)), (shape, (shape[0], picks, *shape[2:])))


def constant(value, dtype):
    bits = int.from_bytes(np.array(value, dtype).tobytes(), "little")
    return Step("Constant", dtype=dtype, bits=bits)


def fused(shape, axis, dtype="float32"):
    """One case of each kind of fused kernel, by name, for an input of `shape`."""
    axes = (axis,)
    along = tuple(size if n == axis % len(shape) else 1 for n, size in enumerate(shape))
    across = tuple(1 if n == axis % len(shape) else size for n, size in enumerate(shape))
    picks = tuple(3 if n == axis % len(shape) else size for n, size in enumerate(shape))

    def case(inputs, steps, outputs, shape_inputs=0):
        types, shapes = zip(*inputs, strict=True)
        return Case(Program(types, tuple(steps), outputs, shape_inputs), shapes)

    x = (dtype, shape)
    return {
        "guarded": case(
            [x, (dtype, along), (dtype, across)],
            [
                Step("Mul", (0, 2)),
                Step("Add", (1, 3)),
                Step("Softmax", (4,), axes),
                Step("IsNaN", (5,)),
                constant(0, dtype),
                Step("Where", (6, 7, 5)),
            ],
            (8,),
        ),
        "upcast": case(
            [x, ("bool", shape[1:]), (dtype, along)],
            [
                constant(-9, dtype),
                Step("Where", (1, 0, 3)),
                Step("Cast", (4,), dtype="float32"),
                Step("LogSoftmax", (5,), axes),
                Step("Cast", (6,), dtype=dtype),
                Step("Mul", (7, 2)),
            ],
            (6, 8),
        ),
        "confidence": case(
            [x],
            [
                Step("Softmax", (0,), axes),
                Step("ArgMax", (1,), axes),
                Step("ReduceMax", (1,), axes),
            ],
            (2, 3),
        ),
        "expectation": case(
            [x, (dtype, along)],
            [
                Step("Softmax", (0,), axes),
                Step("Abs", (1,)),
                Step("Mul", (2, 3)),
                Step("ReduceSum", (4,), axes),
            ],
            (5,),
        ),
        "pooling": case(
            [("int64", shape), x, ("int64", along), (dtype, across)],
            [
                Step("Expand", (2, 0)),
                constant(60, "int64"),
                Step("Less", (4, 5)),
                Step("Cast", (6,), dtype=dtype),
                Step("Mul", (1, 7)),
                Step("ReduceSum", (8,), axes, keepdims=True),
                Step("ReduceSum", (7,), axes, keepdims=True),
                Step("Mul", (9, 3)),
            ],
            (11, 10),
            shape_inputs=1,
        ),
        "scores": case(
            [x, ("int64", picks), (dtype, picks)],
            [
                Step("Neg", (0,)),
                Step("LogSoftmax", (3,), axes),
                Step("GatherElements", (4, 1), axes),
                Step("Mul", (5, 2)),
            ],
            (6,),
        ),
    }


def _case(types, steps, outputs, shapes):
    return Case(Program(types, steps, outputs), shapes)


_F = "float32"
UNUSUAL = {
    "weights larger than the softmax": _case(
        (_F, _F),
        (Step("Softmax", (0,), (1,)), Step("Mul", (2, 1)), Step("ReduceSum", (3,), (1,))),
        (4,),
        ((2, 1, 5), (3, 1, 7, 1)),
    ),
    "mask larger than the scores": _case(
        (_F, _F), (Step("Add", (0, 1)), Step("Softmax", (2,), (-1,))), (3,), ((5, 1), (2, 5, 9))
    ),
    "result spread over its row": _case(
        (_F,), (Step("ReduceSum", (0,), (1,), True), Step("Sub", (0, 1))), (2,), ((6, 6),)
    ),
    "result spread across rows": _case(
        (_F,), (Step("ReduceSum", (0,), (1,)), Step("Sub", (0, 1))), (2,), ((6, 6),)
    ),
    "fewer indices than rows": _case(
        (_F, "int32"),
        (Step("LogSoftmax", (0,), (1,)), Step("GatherElements", (2, 1), (1,))),
        (3,),
        ((5, 11, 4), (3, 20, 2)),
    ),
    "gather across the rows": _case(
        (_F, "int64"),
        (Step("LogSoftmax", (0,), (1,)), Step("GatherElements", (2, 1), (0,))),
        (3,),
        ((5, 11), (2, 11)),
    ),
    "gather from one element": _case(
        (_F, "int64"),
        (Step("Softmax", (0,), (1,)), Step("GatherElements", (2, 1), (1,))),
        (3,),
        ((5, 1), (5, 4)),
    ),
    "flattened rows with a mask": _case(
        (_F, _F),
        (
            Step("Unsqueeze", (1,), (-1,)),
            Step("Add", (0, 2)),
            Step("Softmax", (3,), (1,), flatten=True),
        ),
        (4,),
        ((3, 5, 8), (3, 5)),
    ),
    "empty rows": _case(
        (_F,), (Step("ReduceSum", (0,), (1,)), Step("Exp", (1,))), (2,), ((3, 0, 2),)
    ),
    "rank 0": _case((_F,), (Step("ReduceSum", (0,)),), (1,), ((),)),
    "copy": _case(("int32",), (Step("Identity", (0,)),), (1,), ((37, 3),)),
}


def evaluate(program, inputs):
    """The program's outputs, with each step rounded to its own type."""
    values = list(inputs)
    with np.errstate(all="ignore"):
        for step, dtype in zip(program.steps, program.types[len(inputs) :], strict=True):
            operands = [values[n].astype(compute_type(values[n].dtype.name)) for n in step.inputs]
            values.append(np.asarray(_evaluate_step(step, operands)).astype(dtype))
    return [values[value] for value in program.outputs]


def _evaluate_step(step, operands):
    if step.op in NUMPY_STEPS:
        return NUMPY_STEPS[step.op](*operands)
    if step.op == "Constant":
        stored = np.frombuffer(step.bits.to_bytes(8, "little"), step.dtype, count=1)
        return stored.reshape((1,) * step.rank)
    x = operands[0]
    if step.op == "Unsqueeze":
        return np.expand_dims(x, step.axes)
    if step.op == "Expand":
        return np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(operands[1])))
    axes = row_axes(step, x.ndim)
    if step.op == "GatherElements":
        sizes = operands[1].shape
        window = tuple(slice(None if n in axes else size) for n, size in enumerate(sizes))
        return np.take_along_axis(x[window], operands[1], axes[0])
    return {
        "Softmax": lambda: reference.softmax(x, axes),
        "LogSoftmax": lambda: reference.log_softmax(x, axes),
        "ArgMax": lambda: reference.argmax(x, axes[0], step.keepdims, step.select_last_index),
        "ReduceSum": lambda: reference.reduce_sum(x, axes, step.keepdims),
        "ReduceMax": lambda: x.max(axes, keepdims=step.keepdims),
    }[step.op]()


def run_guarded(case, inputs, backend, execute, aligned=True):
    """Runs the case inside one poisoned arena, and checks that only its outputs were written.

    `execute(plan, arena, spans)` runs a plan in place; `spans` holds each buffer's (start, size).
    """
    program = case.program
    plan = plan_program(program, list(case.shapes), backend, aligned)
    types = [*program.input_types, *(program.types[value] for value in program.outputs)]
    shapes = [*(array.shape for array in inputs), *plan.output_shapes]
    itemsizes = [np.dtype(dtype).itemsize for dtype in types]
    sizes = [math.prod(shape) * size for shape, size in zip(shapes, itemsizes, strict=True)]
    spans, end = [], 0
    for size, skew in zip([*sizes, plan.scratch_bytes], [*itemsizes, 0], strict=True):
        start = end + GUARD_BYTES + -end % 256 + (0 if aligned else skew)
        spans.append((start, size))
        end = start + size
    memory = np.full(end + GUARD_BYTES + 256, POISON, np.uint8)
    arena = memory[-memory.ctypes.data % 256 :]
    views = [
        arena[start : start + size].view(dtype).reshape(shape)
        for (start, size), dtype, shape in zip(spans, types, shapes, strict=False)
    ]
    for view, array in zip(views, inputs, strict=False):
        view[...] = array
    before = arena.copy()
    execute(plan, arena, spans)
    for start, size in spans[len(inputs) :]:
        before[start : start + size] = arena[start : start + size]
    assert np.array_equal(arena, before), "memory outside the outputs was written"
    return views[len(inputs) :]


def assert_close(actual, expected):
    """Integers exactly; floats to three roundings of their type, or float32's summation error."""
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if expected.dtype.name not in FLOATS:
        np.testing.assert_array_equal(actual, expected)
        return
    limits = ml_dtypes.finfo(expected.dtype)
    rtol = max(3 * float(limits.eps), 1e-13 if expected.dtype == np.float64 else 1e-5)
    atol = max(float(limits.smallest_subnormal), 1.2e-38 if limits.bits < 64 else 0)
    np.testing.assert_allclose(actual.astype(float), expected.astype(float), rtol=rtol, atol=atol)


def check(case, backend, execute, aligned=True, inputs=None):
    inputs = case.inputs() if inputs is None else inputs
    outputs = run_guarded(case, inputs, backend, execute, aligned)
    for actual, expected in zip(outputs, evaluate(case.program, inputs), strict=True):
        assert_close(actual, expected)
