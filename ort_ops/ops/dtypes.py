"""The element types that kernels read and write, known everywhere by their NumPy names."""

from typing import NamedTuple

FLOATS = frozenset({"float16", "bfloat16", "float32", "float64"})
SIGNED = frozenset({"int8", "int16", "int32", "int64"})
UNSIGNED = frozenset({"uint8", "uint16", "uint32", "uint64"})
INTEGERS = SIGNED | UNSIGNED
NUMBERS = FLOATS | INTEGERS
BOOL = frozenset({"bool"})
ALL = NUMBERS | BOOL


class _Entry(NamedTuple):
    name: str
    onnx_code: int
    itemsize: int


_TABLE = (
    _Entry("float32", 1, 4),
    _Entry("uint8", 2, 1),
    _Entry("int8", 3, 1),
    _Entry("uint16", 4, 2),
    _Entry("int16", 5, 2),
    _Entry("int32", 6, 4),
    _Entry("int64", 7, 8),
    _Entry("bool", 9, 1),
    _Entry("float16", 10, 2),
    _Entry("float64", 11, 8),
    _Entry("uint32", 12, 4),
    _Entry("uint64", 13, 8),
    _Entry("bfloat16", 16, 2),
)
ITEMSIZE = {entry.name: entry.itemsize for entry in _TABLE}
ONNX_CODE = {entry.name: entry.onnx_code for entry in _TABLE}
FROM_ONNX_CODE = {entry.onnx_code: entry.name for entry in _TABLE}


def compute_type(dtype: str) -> str:
    """The type that arithmetic on `dtype` is done in, before rounding back."""
    return "float32" if dtype in ("float16", "bfloat16") else dtype
