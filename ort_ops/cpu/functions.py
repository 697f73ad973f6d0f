"""The functions that elementwise formulas name, as branch-free vector code."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from ort_ops.cpu.values import (
    Operand,
    Value,
    at_least,
    at_most,
    call,
    constant,
    float_intrinsic,
    pack,
    select,
)
from ort_ops.ops.dtypes import FLOATS

_LN2 = math.log(2)
# ln 2 in two parts; the first is short enough that its product with any exponent is exact.
_LN2_HIGH, _LN2_LOW = 0.693145751953125, 1.4286068203094173e-06


class _Format(NamedTuple):
    integer: str
    fraction_bits: int
    bias: int
    exp_degree: int
    log_terms: int


_FORMATS = {
    "float32": _Format("int32", 23, 127, exp_degree=6, log_terms=5),
    "float64": _Format("int64", 52, 1023, exp_degree=13, log_terms=11),
}
# Relative errors of 2e-7 and 7e-6: far below the last place of what a 16-bit softmax stores.
_SOFTMAX_DEGREES = {"float64": 12, "float32": 5, "float16": 4, "bfloat16": 4}


def _multiply_add(left: Operand, right: Operand, addend: Operand) -> Value:
    return float_intrinsic("fmuladd", left, right, addend)


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    result = constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        result = _multiply_add(result, x, coefficient)
    return result


def _fit(function: Callable[[float], float], degree: int, low: float, high: float) -> list[float]:
    """Interpolating at Chebyshev points comes close to the best polynomial of a degree."""
    series = Chebyshev.interpolate(np.vectorize(function), degree, domain=(low, high))
    return list(series.convert(kind=Polynomial).coef)


@cache
def _exp_series(dtype: str, degree: int) -> list[float]:
    """For (exp(r) - 1) / r, where |r| <= ln(2) / 2."""
    if dtype == "float64":
        # A fit made in float64 would be less exact than Taylor's series.
        return [1 / math.factorial(n + 1) for n in range(degree)]
    return _fit(lambda r: math.expm1(r) / r if r else 1.0, degree - 1, -_LN2 / 2, _LN2 / 2)


def _reduce(x: Value, exactly: bool = True) -> tuple[Value, Value]:
    """Writes x as n ln(2) + r. Returns r, and an integer with n + bias in its low bits."""
    form = _FORMATS[x.dtype]
    # Adding a number whose last place is worth 1 rounds to an integer.
    rounder = 1.5 * 2**form.fraction_bits + form.bias
    shifted = _multiply_add(x, 1 / _LN2, rounder)
    n = shifted - rounder
    for part in (_LN2_HIGH, _LN2_LOW) if exactly else (_LN2,):
        x = _multiply_add(n, -part, x)
    return x, shifted.view(form.integer)


def _power_of_two(biased: Value, dtype: str) -> Value:
    return (biased << _FORMATS[dtype].fraction_bits).view(dtype)


def softmax_exp(x: Value, result_type: str) -> Value:
    """exp(x) for x <= 0, or NaN. Exactly 1 at 0, and 0 where it would be subnormal."""
    lowest = -_FORMATS[x.dtype].bias * _LN2
    # The short reduction errs by less than the subtraction of the row's maximum already has.
    r, biased = _reduce(at_least(x, lowest), exactly=False)
    series = _exp_series(x.dtype, _SOFTMAX_DEGREES[result_type])
    return _polynomial(r, [1.0, *series]) * _power_of_two(biased, x.dtype)


def exp(x: Value) -> Value:
    form = _FORMATS[x.dtype]
    limit = (form.bias + form.fraction_bits + 2) * _LN2
    r, biased = _reduce(at_most(at_least(x, -limit), limit))
    result = _polynomial(r, [1.0, *_exp_series(x.dtype, form.exp_degree)])
    # 2^n goes in as two factors, which each fit even when the result overflows or is subnormal.
    doubly_biased = biased + form.bias
    half = doubly_biased >> 1
    return result * _power_of_two(half, x.dtype) * _power_of_two(doubly_biased - half, x.dtype)


def log(x: Value) -> Value:
    form = _FORMATS[x.dtype]
    subnormal = x < 2.0 ** (1 - form.bias)
    bits = select(subnormal, x * 2.0**form.fraction_bits, x).view(form.integer)
    # x = 2^n m, with m between sqrt(1/2) and sqrt(2).
    n = (bits - constant(math.sqrt(0.5), x.dtype).view(form.integer)) >> form.fraction_bits
    m = (bits - (n << form.fraction_bits)).view(x.dtype)
    exponent = select(subnormal, n - form.fraction_bits, n).astype("int32").astype(x.dtype)
    s = (m - 1) / (m + 1)
    log_m = s * _polynomial(s * s, [2 / (2 * k + 1) for k in range(form.log_terms)])
    result = select(x < math.inf, _multiply_add(exponent, _LN2, log_m), x)
    return select(x == 0, -math.inf, select(x < 0, math.nan, result))


def log1p(x: Value) -> Value:
    """For x > -1. The second term restores what rounding 1 + x lost."""
    total = x + 1
    return log(total) + (x - (total - 1)) / total


def tanh(x: Value) -> Value:
    # Past 20 the result rounds to 1 in every type, and long before that it hides errors in r.
    r, biased = _reduce(at_most(absolute(x), 20) * 2, exactly=False)
    scale = _power_of_two(biased, x.dtype)
    series = _exp_series(x.dtype, _FORMATS[x.dtype].exp_degree)
    expm1 = _multiply_add(r * _polynomial(r, series), scale, scale - 1)
    return float_intrinsic("copysign", expm1 / (expm1 + 2), x)


def erf(x: Value) -> Value:
    if x.dtype == "float64":
        scalars = [x[lane].llvm for lane in range(x.lanes)]
        results = [Value(call("erf", scalar.type, [scalar]), x.dtype) for scalar in scalars]
        return pack(results) if x.lanes > 1 else results[0]
    near_series = _fit(lambda square: math.erf(square**0.5) / square**0.5, 6, 0, 1)
    far_series = _fit(lambda beyond: math.log(math.erfc(1 + beyond)), 8, 0, 3)
    size = at_most(absolute(x), 4)
    near = size * _polynomial(size * size, near_series)
    far = constant(1, x.dtype) - softmax_exp(_polynomial(size - 1, far_series), x.dtype)
    return float_intrinsic("copysign", select(size < 1, near, far), x)


def sqrt(x: Value) -> Value:
    return float_intrinsic("sqrt", x)


def absolute(x: Value) -> Value:
    return float_intrinsic("fabs", x) if x.dtype in FLOATS else select(x < 0, -x, x)


def reciprocal(x: Value) -> Value:
    return constant(1, x.dtype) / x


def maximum(left: Value, right: Value) -> Value:
    return select(right != right, right, at_least(left, right))


def minimum(left: Value, right: Value) -> Value:
    return select(right != right, right, at_most(left, right))


FORMULA_FUNCTIONS: dict[str, Callable[..., Value]] = {
    function.__name__: function
    for function in (exp, log, sqrt, tanh, erf, absolute, reciprocal, maximum, minimum, select)
}
