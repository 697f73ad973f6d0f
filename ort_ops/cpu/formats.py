"""How elements go between their form in memory and their compute type, in registers."""

from functools import cache

from numba.core.registry import cpu_target

from ort_ops.cpu.values import Value, at_most, select
from ort_ops.ops.dtypes import compute_type

_STORAGE = {"float16": "uint16", "bfloat16": "uint16", "bool": "uint8"}
_FLOAT32_INFINITY = 0x7F800000
# What the exponent biases of float32 and float16 differ by.
_REBIAS = 127 - 15


def storage_type(dtype: str) -> str:
    return _STORAGE.get(dtype, dtype)


def decode(stored: Value, dtype: str) -> Value:
    if dtype == "bfloat16":
        return (stored.astype("uint32") << 16).view("float32")
    if dtype == "float16":
        return stored.view(dtype).astype("float32") if _converts_float16() else _widen_half(stored)
    return stored.astype(dtype)


def encode(value: Value, dtype: str) -> Value:
    """`value` must have been `rounded` to `dtype`."""
    if dtype == "bfloat16":
        return (value.view("uint32") >> 16).astype("uint16")
    if dtype == "float16":
        return value.astype(dtype).view("uint16") if _converts_float16() else _narrow_half(value)
    return value.astype(storage_type(dtype))


def rounded(value: Value, dtype: str) -> Value:
    """The nearest `dtype`, ties to even, held in its compute type."""
    value = value.astype(compute_type(dtype))
    if dtype == "bfloat16":
        bits = select(value != value, 0x7FC00000, _add_half_unit(value.view("uint32"), 16))
        return (bits & 0xFFFF0000).view("float32")
    return decode(encode(value, dtype), dtype) if dtype == "float16" else value


@cache
def _converts_float16() -> bool:
    """Without the instructions, LLVM would call helpers that a Python process does not have."""
    triple, _, features = cpu_target.target_context.codegen().magic_tuple()
    return triple.startswith(("aarch64", "arm64")) or "+f16c" in features.split(",")


def _add_half_unit(bits: Value, dropped: int) -> Value:
    """After this, cutting off the `dropped` lowest bits rounds to nearest, ties to even."""
    return bits + ((bits >> dropped) & 1) + ((1 << dropped - 1) - 1)


def _widen_half(stored: Value) -> Value:
    bits = stored.astype("int32")
    magnitude = bits & 0x7FFF
    subnormal = (magnitude.astype("float32") * 2.0**-24).view("int32")
    normal = (magnitude << 13) + (_REBIAS << 23)
    widened = select(magnitude < 0x400, subnormal, normal)
    widened = select(magnitude >= 0x7C00, normal | _FLOAT32_INFINITY, widened)
    return (widened | (bits & 0x8000) << 16).view("float32")


def _narrow_half(value: Value) -> Value:
    bits = value.view("int32")
    magnitude = bits & 0x7FFFFFFF
    # The last place of 0.5 is worth the smallest float16, so the addition does the rounding.
    subnormal = (magnitude.view("float32") + 0.5).view("int32") - 0x3F000000
    normal = at_most(_add_half_unit(magnitude - (_REBIAS << 23), 13) >> 13, 0x7C00)
    narrowed = select(magnitude < (_REBIAS + 1) << 23, subnormal, normal)
    narrowed = select(magnitude > _FLOAT32_INFINITY, 0x7E00, narrowed)
    return (narrowed | (bits >> 16) & 0x8000).astype("uint16")
