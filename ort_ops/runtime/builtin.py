"""The ops of the `ai.ort_ops` domain: their schemas, and the program that each node stands for."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from importlib import import_module
from typing import Any

from ort_ops.errors import InvalidNodeError
from ort_ops.ops.dtypes import FROM_ONNX_CODE, ONNX_CODE
from ort_ops.ops.families import lower_quickly
from ort_ops.ops.program import (
    DOMAIN,
    FORMAT_VERSION,
    MAX_SHAPE_INPUTS,
    Program,
    Step,
    fused_op_type,
)
from ort_ops.ops.shapes import Shape
from ort_ops.runtime.operators import Input, Node, Parameter, Planner, Schema
from ort_ops.runtime.plan import Backend, Plan

_INT64 = ONNX_CODE["int64"]


def plan_program(program: Program, inputs: list[Shape], backend: Backend, aligned: bool) -> Plan:
    """`inputs` holds each tensor's shape and, for a shape input, its contents."""
    output_shapes, problems, shared_scratch = lower_quickly(program, inputs)
    launches, own_scratch = [], 0
    for problem in problems:
        more, scratch = backend(problem, aligned)
        launches += more
        own_scratch = max(own_scratch, scratch)
    return Plan(output_shapes, launches, shared_scratch + own_scratch)


@cache
def load_backend(on_gpu: bool) -> Backend:
    """Imported on first use: CuPy and Numba are slow to load."""
    return import_module("ort_ops.cuda.backend" if on_gpu else "ort_ops.cpu.backend").launches


@lru_cache(maxsize=1024)
def _single_step_program(step: Step, onnx_type: int, input_count: int) -> Program:
    """Buffers are numbered by input, so ReduceSum's axes count as one though no step reads them."""
    if onnx_type not in FROM_ONNX_CODE:
        raise InvalidNodeError(f"{step.op} does not take ONNX type {onnx_type}")
    return Program((FROM_ONNX_CODE[onnx_type], "int64")[:input_count], (step,), (input_count,))


def _plan_step(step: Step, on_gpu: bool, inputs: tuple[Input, ...], aligned: bool) -> Plan:
    program = _single_step_program(step, inputs[0][0], len(inputs))
    return plan_program(program, [shape for _, shape, _ in inputs], load_backend(on_gpu), aligned)


def _attribute(node: Node, name: str, default: Any) -> Any:
    value = node.attributes.get(name, default)
    if type(value) is not type(default) or (
        type(value) is tuple and any(type(item) is not int for item in value)
    ):
        expected = {int: "an integer", str: "a string", tuple: "a list of integers"}[type(default)]
        raise InvalidNodeError(f"attribute {name} must be {expected}")
    return value


def _softmax(op: str, node: Node) -> Planner:
    axis, flatten = _attribute(node, "axis", -1), _attribute(node, "flatten", 0)
    return partial(_plan_step, Step(op, (0,), (axis,), flatten=bool(flatten)), node.on_gpu)


def _argmax(node: Node) -> Planner:
    step = Step(
        "ArgMax",
        (0,),
        (_attribute(node, "axis", 0),),
        keepdims=bool(_attribute(node, "keepdims", 1)),
        select_last_index=bool(_attribute(node, "select_last_index", 0)),
    )
    return partial(_plan_step, step, node.on_gpu)


def _reduce_sum(node: Node) -> Planner:
    keepdims = bool(_attribute(node, "keepdims", 1))
    constant_axes = _attribute(node, "axes", ())
    empty_means_copy = _attribute(node, "noop_with_empty_axes", 0)

    def plan(inputs: tuple[Input, ...], aligned: bool) -> Plan:
        axes = _contents(inputs[1], "axes") if len(inputs) > 1 else constant_axes
        copies = empty_means_copy and not axes
        step = Step("Identity", (0,)) if copies else Step("ReduceSum", (0,), axes, keepdims)
        return _plan_step(step, node.on_gpu, inputs, aligned)

    return plan


def _fused(shape_inputs: int, node: Node) -> Planner:
    version = _attribute(node, "version", 0)
    if version != FORMAT_VERSION:
        raise InvalidNodeError(
            f"format version {version} is unknown; this release reads version {FORMAT_VERSION}"
        )
    program = Program.from_json(_attribute(node, "program", ""), shape_inputs)
    if not node.on_gpu and node.output_types != _output_types(program):
        # ORT's CPU provider turns a float16 node between float32-only neighbours into float32.
        program = program.widened()
    # ORT sizes the outputs by the graph's types, so a mismatch would write out of bounds.
    if node.output_types != _output_types(program):
        raise InvalidNodeError("the node's outputs differ in number or type from its program's")
    input_types = [ONNX_CODE[dtype] for dtype in program.input_types]
    if node.input_count != len(input_types):
        raise InvalidNodeError(
            f"the program takes {len(input_types)} inputs, not {node.input_count}"
        )

    def plan(inputs: tuple[Input, ...], aligned: bool) -> Plan:
        if [onnx_type for onnx_type, _, _ in inputs] != input_types:
            raise InvalidNodeError(f"the program takes inputs of types {program.input_types}")
        shapes = [_contents(entry, "a shape") for entry in inputs[:shape_inputs]]
        shapes += [shape for _, shape, _ in inputs[shape_inputs:]]
        return plan_program(program, shapes, load_backend(node.on_gpu), aligned)

    return plan


def _output_types(program: Program) -> tuple[int, ...]:
    return tuple(ONNX_CODE[program.types[value]] for value in program.outputs)


def _contents(entry: Input, name: str) -> Shape:
    _, shape, contents = entry
    if len(shape) != 1 or contents is None:
        raise InvalidNodeError(f"{name} must be a 1-D int64 tensor, not of shape {list(shape)}")
    return contents


def _schema(
    name: str,
    attributes: tuple[str, ...],
    create: Callable[[Node], Planner],
    inputs: tuple[Parameter, ...] = (Parameter(),),
    outputs: tuple[Parameter, ...] = (Parameter(),),
) -> Schema:
    return Schema(DOMAIN, name, inputs, outputs, attributes, create)


SCHEMAS = (
    _schema("Softmax", ("axis", "flatten"), partial(_softmax, "Softmax")),
    _schema("LogSoftmax", ("axis", "flatten"), partial(_softmax, "LogSoftmax")),
    _schema(
        "ArgMax", ("axis", "keepdims", "select_last_index"), _argmax, outputs=(Parameter(_INT64),)
    ),
    _schema(
        "ReduceSum",
        ("axes", "keepdims", "noop_with_empty_axes"),
        _reduce_sum,
        inputs=(Parameter(), Parameter(_INT64, optional=True, on_host=True)),
    ),
    *(
        _schema(
            fused_op_type(count),
            ("program", "version"),
            partial(_fused, count),
            inputs=(Parameter(_INT64, on_host=True),) * count + (Parameter(variadic=True),),
            outputs=(Parameter(variadic=True),),
        )
        for count in range(MAX_SHAPE_INPUTS + 1)
    ),
)
