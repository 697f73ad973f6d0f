"""Programs: what one of our nodes computes, as a checked list of steps.

Values are numbered: first the node's inputs, then one for each step. A `Program` that exists is
well formed, so nothing after this module has to distrust a model's text.
"""

import json
import struct
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ort_ops.errors import InvalidNodeError
from ort_ops.ops.dtypes import ALL, FLOATS, INTEGERS, ITEMSIZE, NUMBERS
from ort_ops.ops.elementwise import ELEMENTWISE

DOMAIN = "ai.ort_ops"
FORMAT_VERSION = 1

MAX_RANK = 32
MAX_STEPS = 64
MAX_INPUTS = 16
MAX_OUTPUTS = 8
MAX_SHAPE_INPUTS = 4
_MAX_TEXT_LENGTH = 1 << 16

SOFTMAXES = frozenset({"Softmax", "LogSoftmax"})
REDUCTIONS = frozenset({"ReduceSum", "ReduceMax", "ArgMax"})
VIEWS = frozenset({"Unsqueeze", "Expand"})

INPUT_TYPES = {
    "Softmax": FLOATS,
    "LogSoftmax": FLOATS,
    "ArgMax": NUMBERS,
    "ReduceMax": NUMBERS,
    "ReduceSum": FLOATS | {"int32", "int64", "uint32", "uint64"},
    "GatherElements": FLOATS,
    "Unsqueeze": ALL,
    "Expand": ALL,
} | {name: entry.types for name, entry in ELEMENTWISE.items()}
_ARITY = {"Constant": 0, "Expand": 2, "GatherElements": 2} | {
    name: entry.arity for name, entry in ELEMENTWISE.items()
}
_TAKES_ONE_AXIS = SOFTMAXES | {"ArgMax", "GatherElements"}


class Step(NamedTuple):
    """One ONNX op, with attributes that no longer depend on the opset."""

    op: str
    inputs: tuple[int, ...] = ()
    axes: tuple[int, ...] = ()
    """One for the softmaxes, ArgMax and GatherElements. None means all for ReduceSum and Max."""
    keepdims: bool = False
    flatten: bool = False
    """Softmax below opset 13: every dimension from the axis on belongs to the row."""
    select_last_index: bool = False
    dtype: str = ""
    """The result type of Cast and Constant."""
    bits: int = 0
    """A Constant's one element, as an unsigned little-endian integer."""
    rank: int = 0
    """A Constant's rank; all its dimensions are 1."""


@dataclass(frozen=True)
class Program:
    """Raises `InvalidNodeError` unless the steps are well formed and well typed."""

    input_types: tuple[str, ...]
    steps: tuple[Step, ...]
    outputs: tuple[int, ...]
    shape_inputs: int = 0
    """How many of the first inputs are int64 shapes in host memory. Only Expand may read them."""
    types: tuple[str, ...] = field(init=False, compare=False)
    """The type of every value."""

    def __post_init__(self) -> None:
        _require(1 <= len(self.steps) <= MAX_STEPS, f"a program has 1 to {MAX_STEPS} steps")
        _require(1 <= len(self.outputs) <= MAX_OUTPUTS, f"a program has 1 to {MAX_OUTPUTS} outputs")
        _require(
            0 <= self.shape_inputs <= MAX_SHAPE_INPUTS
            and self.shape_inputs < len(self.input_types) <= MAX_INPUTS,
            f"a program has up to {MAX_INPUTS} inputs: up to {MAX_SHAPE_INPUTS} shapes, "
            "then at least one tensor",
        )
        _require(set(self.input_types) <= ALL, "an input has an unknown type")
        _require(set(self.input_types[: self.shape_inputs]) <= {"int64"}, "shapes must be int64")
        types = list(self.input_types)
        for step in self.steps:
            self._check_form(step, len(types))
            types.append(result_type(step, [types[value] for value in step.inputs]))
        _require(
            all(len(self.input_types) <= value < len(types) for value in self.outputs),
            "an output is not the result of a step",
        )
        object.__setattr__(self, "types", tuple(types))

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        return hash((self.input_types, self.steps, self.outputs))

    def _check_form(self, step: Step, defined: int) -> None:
        op = step.op
        _require(op in INPUT_TYPES or op == "Constant", f"unknown step {op[:40]!r}")
        arity = _ARITY.get(op, 1)
        _require(len(step.inputs) == arity, f"{op} takes {arity} inputs, not {len(step.inputs)}")
        for position, value in enumerate(step.inputs):
            _require(0 <= value < defined, f"{op} reads a value that is not defined before it")
            _require(
                (value < self.shape_inputs) == (op == "Expand" and position == 1),
                f"{op} mixes up shape inputs and tensors",
            )
        _require(op not in _TAKES_ONE_AXIS or len(step.axes) == 1, f"{op} takes one axis")
        _require(op != "Unsqueeze" or len(step.axes) <= MAX_RANK, f"{op} has too many axes")

    def widened(self) -> "Program":
        """The same program with float32 in place of float16."""
        types = tuple("float32" if dtype == "float16" else dtype for dtype in self.input_types)
        steps = tuple(_widen(step) if step.dtype == "float16" else step for step in self.steps)
        return Program(types, steps, self.outputs, self.shape_inputs)

    def to_json(self) -> str:
        defaults = Step._field_defaults
        steps = [
            {name: value for name, value in step._asdict().items() if value != defaults.get(name)}
            for step in self.steps
        ]
        document = {"inputs": self.input_types, "steps": steps, "outputs": self.outputs}
        return json.dumps(document, separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str, shape_inputs: int = 0) -> "Program":
        _require(len(text) <= _MAX_TEXT_LENGTH, "the program is too long")
        try:
            document = json.loads(text)
        except (ValueError, RecursionError) as error:
            raise InvalidNodeError(f"the program is not JSON: {error}") from None
        _require(
            isinstance(document, dict) and document.keys() == {"inputs", "steps", "outputs"},
            "a program has the keys inputs, steps and outputs",
        )
        return cls(
            _list_of(str, document["inputs"], "inputs"),
            tuple(_parse_step(step) for step in _list_of(dict, document["steps"], "steps")),
            _list_of(int, document["outputs"], "outputs"),
            shape_inputs,
        )


def fused_op_type(shape_inputs: int) -> str:
    """ORT fixes which inputs live on the host by op type, so each count has its own."""
    return f"Fused{shape_inputs or ''}"


def result_type(step: Step, operands: list[str]) -> str:
    """The type that `step` gives; raises `InvalidNodeError` for operands that it does not take."""
    op = step.op
    if op in ("Constant", "Cast"):
        _require(step.dtype in ALL, f"{op} has an unknown type")
    if op == "Constant":
        limit = 2 if step.dtype == "bool" else 1 << 8 * ITEMSIZE[step.dtype]
        _require(0 <= step.bits < limit and 0 <= step.rank <= MAX_RANK, "malformed Constant")
        return step.dtype
    if op == "Where":
        _require(operands[0] == "bool", "Where takes a bool condition")
        operands = operands[1:]
    elif op == "GatherElements":
        _require(operands[1] in ("int32", "int64"), "GatherElements takes int32 or int64 indices")
    dtype = operands[0]
    _require(dtype in INPUT_TYPES[op], f"{op} does not take {dtype}")
    if op == "Cast":
        # Out of range, the result differs between devices, so it could not match stock's.
        _require(not (dtype in FLOATS and step.dtype in INTEGERS), "Cast from float to integer")
        return step.dtype
    if op in ELEMENTWISE:
        _require(len(set(operands)) == 1, f"{op} mixes the types {operands}")
        return "bool" if ELEMENTWISE[op].gives_bool else dtype
    return "int64" if op == "ArgMax" else dtype


def _widen(step: Step) -> Step:
    (value,) = struct.unpack("<e", (step.bits & 0xFFFF).to_bytes(2, "little"))
    return step._replace(dtype="float32", bits=int.from_bytes(struct.pack("<f", value), "little"))


def _parse_step(fields: dict[str, Any]) -> Step:
    _require("op" in fields and fields.keys() <= set(Step._fields), "a step has wrong keys")
    parsed: dict[str, Any] = {}
    for name, value in fields.items():
        kind = type(Step._field_defaults.get(name, ""))
        if kind is tuple:
            value = _list_of(int, value, name)
        _require(type(value) is kind, f"a step's {name} must be of type {kind.__name__}")
        parsed[name] = value
    return Step(**parsed)


def _list_of(kind: type, value: Any, name: str) -> tuple[Any, ...]:
    _require(
        type(value) is list and all(type(item) is kind for item in value),
        f"{name} must be a list of {kind.__name__}",
    )
    return tuple(value)


def _require(condition: bool, message: str) -> None:
    if not condition:
        raise InvalidNodeError(message)
