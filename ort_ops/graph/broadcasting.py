"""What static shapes say about the sizes of an elementwise step's operands.

Only a size that is known to be 1 counts as broadcast. Shapes that turn out otherwise at run time
still give the right answer; a wrong guess here only costs time.
"""

from itertools import zip_longest

from ort_ops.graph.scope import Scope, StaticShape
from ort_ops.ops.program import SOFTMAXES, Step
from ort_ops.ops.shapes import row_axes


def is_smaller(shape: StaticShape | None, other: StaticShape | None) -> bool:
    """Whether a tensor is repeated when it is combined with `other`."""
    if shape is None:
        return False
    if other is None:
        return 1 in shape[1:] or all(size == 1 for size in shape)
    sizes = zip_longest(reversed(shape), reversed(other), fillvalue=1)
    return any(own == 1 and theirs != 1 for own, theirs in sizes)


def may_be_equal(shape: StaticShape | None, other: StaticShape | None) -> bool:
    return are_compatible(shape, other) and not (
        is_smaller(shape, other) or is_smaller(other, shape)
    )


def are_compatible(shape: StaticShape | None, other: StaticShape | None) -> bool:
    """Whether nothing that is known of one contradicts the other."""
    if shape is None or other is None:
        return True
    return len(shape) == len(other) and all(
        own == theirs or None in (own, theirs) for own, theirs in zip(shape, other, strict=True)
    )


def known_rows(step: Step, name: str, scope: Scope) -> frozenset[int] | None:
    """The axes of `name` that a step works along, in a form that compares; None if unknown."""
    shape = scope.shape(name)
    flattens = step.op in SOFTMAXES and step.flatten
    if shape is None:
        return None if flattens and step.axes != (-1,) else frozenset(step.axes)
    rank = len(shape)
    if not all(-rank <= axis < rank for axis in step.axes):
        return None
    return frozenset(row_axes(step, rank))
