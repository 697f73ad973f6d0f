"""The table of elementwise steps: the rewriter and both back ends read this and nothing else.

A formula is an expression that is valid in both C++ and Python. Its operands `{0}`, `{1}`, `{2}`
arrive in their compute type, and the back end rounds the result to the step's own type. `{zero}`
and `{one}` are constants of the result's compute type. Each back end supplies the functions named
here: exp, log, sqrt, tanh, erf, absolute, reciprocal, maximum, minimum (both pass NaN on), select.
"""

from typing import NamedTuple

from ort_ops.ops.dtypes import ALL, BOOL, FLOATS, NUMBERS, SIGNED


class Elementwise(NamedTuple):
    formula: str
    types: frozenset[str]
    """What the operands may be. They share one type, but for Where's condition."""
    arity: int = 1
    gives_bool: bool = False


# Integer Div is absent on purpose: a zero divisor would kill the process on the CPU.
ELEMENTWISE = {
    "Add": Elementwise("{0} + {1}", NUMBERS, 2),
    "Sub": Elementwise("{0} - {1}", NUMBERS, 2),
    "Mul": Elementwise("{0} * {1}", NUMBERS, 2),
    "Div": Elementwise("{0} / {1}", FLOATS, 2),
    "Max": Elementwise("maximum({0}, {1})", NUMBERS, 2),
    "Min": Elementwise("minimum({0}, {1})", NUMBERS, 2),
    "Neg": Elementwise("-{0}", FLOATS | SIGNED),
    "Abs": Elementwise("absolute({0})", FLOATS | SIGNED),
    "Relu": Elementwise("maximum({0}, {zero})", FLOATS | SIGNED),
    "Reciprocal": Elementwise("{one} / {0}", FLOATS),
    "Sqrt": Elementwise("sqrt({0})", FLOATS),
    "Exp": Elementwise("exp({0})", FLOATS),
    "Log": Elementwise("log({0})", FLOATS),
    "Tanh": Elementwise("tanh({0})", FLOATS),
    "Erf": Elementwise("erf({0})", FLOATS),
    "Sigmoid": Elementwise("reciprocal({one} + exp(-{0}))", FLOATS),
    "IsNaN": Elementwise("{0} != {0}", FLOATS, gives_bool=True),
    "Equal": Elementwise("{0} == {1}", ALL, 2, gives_bool=True),
    "Less": Elementwise("{0} < {1}", NUMBERS, 2, gives_bool=True),
    "LessOrEqual": Elementwise("{0} <= {1}", NUMBERS, 2, gives_bool=True),
    "Greater": Elementwise("{0} > {1}", NUMBERS, 2, gives_bool=True),
    "GreaterOrEqual": Elementwise("{0} >= {1}", NUMBERS, 2, gives_bool=True),
    "Not": Elementwise("{0} == {zero}", BOOL),
    "And": Elementwise("{0} & {1}", BOOL, 2),
    "Or": Elementwise("{0} | {1}", BOOL, 2),
    "Xor": Elementwise("{0} ^ {1}", BOOL, 2),
    "Where": Elementwise("select({0}, {1}, {2})", ALL, 3),
    "Identity": Elementwise("{0}", ALL),
    "Cast": Elementwise("{0}", ALL),
}
