"""What the benchmarks run: the listed shapes, the fusion patterns and a seeded sweep."""

import csv
import random
from dataclasses import dataclass, replace
from math import exp, log, prod
from pathlib import Path

import ml_dtypes  # noqa: F401  (teaches NumPy the name bfloat16)
import numpy as np
import onnx
from onnx import helper
from sympy import nextprime

from ort_ops.ops.dtypes import FLOATS, FROM_ONNX_CODE, ITEMSIZE, ONNX_CODE
from ort_ops.ops.program import INPUT_TYPES

_FOLDER = Path(__file__).parent
_OPS = ("Softmax", "LogSoftmax", "ArgMax", "ReduceSum")


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str
    shape: tuple[int, ...]
    bounds: tuple[float, float] | None = None
    """Values are uniform in [low, high) if given; otherwise normal, or small integers."""

    def random(self, rng, xp=np):
        """`rng` is a generator of `xp`, NumPy or CuPy. Floats come as float32 or float64."""
        if self.dtype not in FLOATS:
            low, high = self.bounds or (0, 2 if self.dtype == "bool" else 100)
            return xp.asarray(rng.integers(low, high, self.shape)).astype(self.dtype)
        dtype = "float64" if self.dtype == "float64" else "float32"
        if self.bounds is None:
            return xp.asarray(rng.standard_normal(self.shape or (1,), dtype=dtype) * 3).reshape(
                self.shape
            )
        low, high = self.bounds
        return xp.asarray(low + rng.random(self.shape, dtype=dtype) * (high - low))


class Case:
    name: str

    def model(self) -> onnx.ModelProto:
        raise NotImplementedError

    def inputs(self) -> list[Input]:
        return [
            Input(
                value.name,
                FROM_ONNX_CODE[value.type.tensor_type.elem_type],
                tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim),
                _BOUNDS.get(value.name),
            )
            for value in self.model().graph.input
        ]

    def feeds(self, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {entry.name: entry.random(rng).astype(entry.dtype) for entry in self.inputs()}


_BOUNDS = {
    "attention_mask": (0, 2),
    "tokens": (0, 50257),
    "temperature": (0.5, 1.5),
    "fill": (-10000, -9000),
}


@dataclass(frozen=True)
class OpCase(Case):
    name: str
    op: str
    dtype: str
    shape: tuple[int, ...]
    axes: tuple[int, ...]

    def model(self) -> onnx.ModelProto:
        code = ONNX_CODE[self.dtype]
        inputs, constants, attributes = ["x"], [], {"axis": self.axes[0]}
        shape = self.shape
        if self.op == "ReduceSum":
            inputs, attributes = ["x", "axes"], {}
            constants = [onnx.numpy_helper.from_array(np.array(self.axes, np.int64), "axes")]
        if self.op in ("ArgMax", "ReduceSum"):
            attributes["keepdims"] = 0
            shape = tuple(size for axis, size in enumerate(shape) if axis not in self.axes)
        result = ONNX_CODE["int64"] if self.op == "ArgMax" else code
        graph = helper.make_graph(
            [helper.make_node(self.op, inputs, ["y"], name="op", **attributes)],
            "case",
            [helper.make_tensor_value_info("x", code, self.shape)],
            [helper.make_tensor_value_info("y", result, shape)],
            constants,
        )
        return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 20)])


@dataclass(frozen=True)
class PatternCase(Case):
    name: str
    resized: tuple[tuple[int, int], ...] = ()
    """Sizes of the file's inputs and outputs, and what to put in their place."""

    def model(self) -> onnx.ModelProto:
        model = onnx.parser.parse_model((_FOLDER / "patterns" / f"{self.name}.onnxtxt").read_text())
        for value in (*model.graph.input, *model.graph.output):
            for dim in value.type.tensor_type.shape.dim:
                if size := dict(self.resized).get(dim.dim_value):
                    dim.dim_value = size
        return model


def listed() -> list[OpCase]:
    with (_FOLDER / "shapes.csv").open() as file:
        return [
            OpCase(
                f"{row['op']} {row['name']}",
                row["op"],
                row["dtype"],
                tuple(map(int, row["shape"].split("x"))),
                tuple(map(int, row["axes"].split())),
            )
            for row in csv.DictReader(file)
        ]


def tenfold() -> list[OpCase]:
    """The listed cases of 16 to 35 million elements, their longest dimension ten times over."""
    cases = []
    for case in listed():
        if 16e6 <= prod(case.shape) <= 35e6:
            shape = list(case.shape)
            shape[shape.index(max(shape))] *= 10
            cases.append(replace(case, shape=tuple(shape)))
    return cases


def patterns() -> list[PatternCase]:
    return [PatternCase(path.stem) for path in sorted((_FOLDER / "patterns").glob("*.onnxtxt"))]


def sweep(seed: int, count: int, max_bytes: int = 1 << 28) -> list[OpCase]:
    """Random cases whose input is at most `max_bytes`."""
    rng = random.Random(seed)
    cases: list[OpCase] = []
    while len(cases) < count:
        op = _OPS[len(cases) % len(_OPS)]
        dtype = rng.choice(sorted(INPUT_TYPES[op]) + ["float32", "float16"] * 2)
        shape, axes = _random_layout(rng, scattered=op == "ReduceSum" and rng.random() < 0.3)
        if prod(shape) * ITEMSIZE[dtype] <= max_bytes:
            name = f"{op} {dtype} {'x'.join(map(str, shape))} axes {','.join(map(str, axes))}"
            cases.append(OpCase(name, op, dtype, shape, axes))
    return cases


def _random_layout(rng: random.Random, scattered: bool) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if scattered:
        rank = rng.choice([3, 4, 5])
        shape = tuple(_random_size(rng, 2000) for _ in range(rank))
        return shape, tuple(range(rng.choice([0, 1]) if rank > 3 else 0, rank, 2))
    inner = rng.choice([1, 1, 1, 2, 3, 5, _random_size(rng, 300) | 1, _random_size(rng, 10**6)])
    return (_random_size(rng, 10**6), _random_size(rng, 10**7), inner), (1,)


def _random_size(rng: random.Random, limit: int) -> int:
    size = int(exp(rng.uniform(0, log(limit))))
    power_of_two = 1 << size.bit_length() - 1
    return rng.choice(
        [size, size, int(nextprime(size)), max(power_of_two + rng.choice([-1, 0, 1]), 1)]
    )
