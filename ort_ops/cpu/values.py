"""Scalars and vectors inside a Numba intrinsic: operators on them append LLVM instructions.

The vectors are LLVM's portable ones, which it splits or joins to fit the host's registers.
"""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any, TypeAlias

from llvmlite import ir
from numba.core import cgutils

from ort_ops.ops.dtypes import FLOATS, ITEMSIZE, SIGNED

BUILDER: ContextVar[Any] = ContextVar("builder")
"""The `IRBuilder` that Numba gave the running intrinsic."""

Operand: TypeAlias = "Value | float"

_SPECIAL_TYPES = {
    "bool": ir.IntType(1),
    "float16": ir.HalfType(),
    "float32": ir.FloatType(),
    "float64": ir.DoubleType(),
}
_LANE_NUMBER = ir.IntType(32)


def llvm_type(dtype: str, lanes: int = 1) -> Any:
    scalar = _SPECIAL_TYPES.get(dtype) or ir.IntType(8 * ITEMSIZE[dtype])
    return scalar if lanes == 1 else ir.VectorType(scalar, lanes)


class Value:
    """Numbers mix with values, and scalars with vectors, as they do in NumPy."""

    def __init__(self, llvm: Any, dtype: str) -> None:
        self.llvm, self.dtype = llvm, dtype
        self.lanes: int = getattr(llvm.type, "count", 1)

    def __bool__(self) -> bool:
        raise TypeError("this value is not known until the kernel runs: use `when` or `select`")

    def _apply(self, other: Operand, on_floats: str, on_integers: str = "") -> "Value":
        left, right = _matched(self, other)
        emit = getattr(BUILDER.get(), on_floats if self.dtype in FLOATS else on_integers)
        return Value(emit(left.llvm, right.llvm), self.dtype)

    def compare(self, relation: str, other: Operand, if_nan: bool = False) -> "Value":
        left, right = _matched(self, other)
        builder = BUILDER.get()
        if self.dtype in FLOATS:
            emit = builder.fcmp_unordered if if_nan else builder.fcmp_ordered
        else:
            emit = builder.icmp_signed if self.dtype in SIGNED else builder.icmp_unsigned
        return Value(emit(relation, left.llvm, right.llvm), "bool")

    def __add__(self, other: Operand) -> "Value":
        return self._apply(other, "fadd", "add")

    def __sub__(self, other: Operand) -> "Value":
        return self._apply(other, "fsub", "sub")

    def __mul__(self, other: Operand) -> "Value":
        return self._apply(other, "fmul", "mul")

    def __truediv__(self, other: Operand) -> "Value":
        return self._apply(other, "fdiv")

    def __floordiv__(self, other: Operand) -> "Value":
        """For counts, which are never negative."""
        return self._apply(other, "", "udiv")

    def __and__(self, other: Operand) -> "Value":
        return self._apply(other, "", "and_")

    def __or__(self, other: Operand) -> "Value":
        return self._apply(other, "", "or_")

    def __xor__(self, other: Operand) -> "Value":
        return self._apply(other, "", "xor")

    def __lshift__(self, other: Operand) -> "Value":
        return self._apply(other, "", "shl")

    def __rshift__(self, other: Operand) -> "Value":
        return self._apply(other, "", "ashr" if self.dtype in SIGNED else "lshr")

    def __invert__(self) -> "Value":
        return self ^ (1 if self.dtype == "bool" else -1)

    def __neg__(self) -> "Value":
        return self * -1

    def __eq__(self, other: Operand) -> "Value":  # type: ignore[override]
        return self.compare("==", other)

    def __ne__(self, other: Operand) -> "Value":  # type: ignore[override]
        return self.compare("!=", other, if_nan=True)

    def __lt__(self, other: Operand) -> "Value":
        return self.compare("<", other)

    def __le__(self, other: Operand) -> "Value":
        return self.compare("<=", other)

    def __gt__(self, other: Operand) -> "Value":
        return self.compare(">", other)

    def __ge__(self, other: Operand) -> "Value":
        return self.compare(">=", other)

    def __getitem__(self, lane: int) -> "Value":
        if self.lanes == 1:
            return self
        return Value(BUILDER.get().extract_element(self.llvm, _LANE_NUMBER(lane)), self.dtype)

    def view(self, dtype: str) -> "Value":
        """The same bits as another type of the same size."""
        return Value(BUILDER.get().bitcast(self.llvm, llvm_type(dtype, self.lanes)), dtype)

    def astype(self, dtype: str) -> "Value":
        """Converts as C does; a float never becomes an integer."""
        if dtype == self.dtype:
            return self
        if dtype == "bool":
            return self != 0
        grows = self.dtype == "bool" or ITEMSIZE[dtype] > ITEMSIZE[self.dtype]
        if self.dtype in FLOATS:
            name = "fpext" if grows else "fptrunc"
        elif dtype in FLOATS:
            name = "sitofp" if self.dtype in SIGNED else "uitofp"
        else:
            name = ("sext" if self.dtype in SIGNED else "zext") if grows else "trunc"
        return Value(getattr(BUILDER.get(), name)(self.llvm, llvm_type(dtype, self.lanes)), dtype)

    def spread(self, lanes: int) -> "Value":
        """A scalar repeated in every lane; a vector as it is."""
        if self.lanes == lanes:
            return self
        single = ir.VectorType(self.llvm.type, 1)(ir.Undefined)
        vector = Value(BUILDER.get().insert_element(single, self.llvm, _LANE_NUMBER(0)), self.dtype)
        return shuffle(vector, vector, [0] * lanes)


def constant(number: float, dtype: str = "int64") -> Value:
    return Value(llvm_type(dtype)(float(number) if dtype in FLOATS else int(number)), dtype)


def integers(numbers: Sequence[int]) -> Value:
    return Value(llvm_type("int32", len(numbers))(list(numbers)), "int32")


def pack(scalars: Sequence[Value]) -> Value:
    vector = llvm_type(scalars[0].dtype, len(scalars))(ir.Undefined)
    for lane, scalar in enumerate(scalars):
        vector = BUILDER.get().insert_element(vector, scalar.llvm, _LANE_NUMBER(lane))
    return Value(vector, scalars[0].dtype)


def shuffle(first: Value, second: Value, lanes: Sequence[int]) -> Value:
    """Picks lanes, numbered through `first` and on through `second`."""
    mask = integers(lanes).llvm
    return Value(BUILDER.get().shuffle_vector(first.llvm, second.llvm, mask), first.dtype)


def select(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    left, right = _matched(chosen, otherwise, lanes=condition.lanes)
    return Value(BUILDER.get().select(condition.llvm, left.llvm, right.llvm), left.dtype)


def at_least(value: Value, bound: Operand) -> Value:
    """A NaN in `value` stays, and one in `bound` is ignored."""
    value, bound = _matched(value, bound)
    return select(bound > value, bound, value)


def at_most(value: Value, bound: Operand) -> Value:
    value, bound = _matched(value, bound)
    return select(bound < value, bound, value)


def any_lane(mask: Value) -> Value:
    bits = ir.IntType(mask.lanes)
    builder = BUILDER.get()
    return Value(builder.icmp_unsigned("!=", builder.bitcast(mask.llvm, bits), bits(0)), "bool")


def call(name: str, result: Any, arguments: Sequence[Any]) -> Any:
    builder = BUILDER.get()
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def float_intrinsic(name: str, *operands: Operand) -> Value:
    """One of LLVM's functions whose operands and result share a float type."""
    values = _matched(*operands)
    first = values[0]
    suffix = f"v{first.lanes}" * (first.lanes > 1) + f"f{8 * ITEMSIZE[first.dtype]}"
    result = call(f"llvm.{name}.{suffix}", first.llvm.type, [value.llvm for value in values])
    return Value(result, first.dtype)


def opaque(vector: Value) -> Value:
    """The same vector, but LLVM no longer knows where it came from."""
    builder = BUILDER.get()
    floats = llvm_type("float32", vector.lanes * ITEMSIZE[vector.dtype] // 4)
    fenced = float_intrinsic(
        "arithmetic.fence", Value(builder.bitcast(vector.llvm, floats), "float32")
    )
    return Value(builder.bitcast(fenced.llvm, vector.llvm.type), vector.dtype)


def _matched(*operands: Operand, lanes: int = 1) -> list[Value]:
    values = [operand for operand in operands if isinstance(operand, Value)]
    lanes = max(lanes, *(value.lanes for value in values))
    return [
        (item if isinstance(item, Value) else constant(item, values[0].dtype)).spread(lanes)
        for item in operands
    ]
