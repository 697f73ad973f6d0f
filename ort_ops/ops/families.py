"""Lowers a whole family of input shapes at once, so that a first-seen length costs little.

Lowering only multiplies sizes and compares them. So shapes whose sizes are 0, 1, equal and ordered
alike give the same problem but for its numbers. A family is lowered once with a prime in place of
each size; factoring the result then shows which sizes each number is the product of.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache
from math import prod
from typing import Any

from ort_ops.errors import InvalidNodeError
from ort_ops.ops.lowering import Lowered, lower
from ort_ops.ops.problem import Problem, Strides
from ort_ops.ops.program import Program
from ort_ops.ops.shapes import MAX_ELEMENTS, Shape

_PRIMES = (2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37)


def lower_quickly(program: Program, inputs: Sequence[Shape]) -> Lowered:
    """The same as `lower`."""
    sizes = sorted({size for shape in inputs for size in shape if size > 1})
    if len(sizes) <= len(_PRIMES):
        prime_of = dict(zip(sizes, _PRIMES, strict=False)).get
        pattern = tuple([tuple(map(prime_of, shape, shape)) for shape in inputs])
        if formula := _formula(program, pattern):
            lowered = formula(*sizes)
            problem = lowered.problems[0]
            if prod(problem.kept) * prod(problem.reduced) <= MAX_ELEMENTS:
                return lowered
    return lower(program, inputs)


@lru_cache(maxsize=1024)
def _formula(program: Program, pattern: tuple[Shape, ...]) -> Callable[..., Lowered] | None:
    """None for errors, whose message needs the real sizes, and for all but a single kernel."""
    try:
        output_shapes, problems, scratch_bytes = lower(program, pattern)
    except InvalidNodeError:
        return None
    if len(problems) != 1 or scratch_bytes:
        return None
    body, kept, reduced, dense, addresses, strides, picks, scratch = problems[0]
    fields = (kept, reduced, dense, "addresses", strides, picks, "scratch")
    names = {"body": body, "addresses": addresses, "scratch": scratch, "new": tuple.__new__}
    lowered = Lowered(output_shapes, (Problem._make(("body", *fields)),), 0)
    types = {kind.__name__: kind for kind in (Lowered, Problem, Strides)}
    parameters = ", ".join(f"p{prime}=0" for prime in _PRIMES)
    # The text holds nothing but numbers and the names above.
    return eval(f"lambda {parameters}: {_expression(lowered)}", names | types)


def _expression(value: Any) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, tuple):
        items = "(" + "".join(f"{_expression(item)}, " for item in value) + ")"
        return items if type(value) is tuple else f"new({type(value).__name__}, {items})"
    factors = []
    for prime in _PRIMES:
        while value > 1 and value % prime == 0:
            factors.append(f"p{prime}")
            value //= prime
    return " * ".join(factors) or str(int(value))
