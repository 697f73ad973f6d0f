"""The shape of every value of a program, or the error that its input shapes deserve."""

from collections.abc import Sequence
from itertools import zip_longest
from math import prod

from ort_ops.errors import InvalidNodeError
from ort_ops.ops.program import MAX_RANK, REDUCTIONS, SOFTMAXES, Program, Step

Shape = tuple[int, ...]

# Expand can name a shape that is never stored; its byte offsets must still fit an int64.
MAX_ELEMENTS = 1 << 48


def infer_shapes(program: Program, inputs: Sequence[Shape]) -> list[Shape]:
    """`inputs` holds each tensor's shape and, for a shape input, its contents."""
    shapes = list(inputs)
    for step in program.steps:
        operands = [shapes[value] for value in step.inputs]
        shape = _result_shape(step, operands)
        rank = max(map(len, [shape, *operands]))
        if rank > MAX_RANK:
            raise InvalidNodeError(f"rank {rank} is above the limit of {MAX_RANK}")
        if min(shape, default=0) < 0 or prod(shape) > MAX_ELEMENTS:
            raise InvalidNodeError(f"{step.op} gives the impossible shape {list(shape)}")
        shapes.append(shape)
    return shapes


def row_axes(step: Step, rank: int) -> tuple[int, ...]:
    """The axes that a softmax, reduction or gather works along: sorted and not negative."""
    axes = _normalize_axes(step.axes, rank)
    if step.flatten and step.op in SOFTMAXES:
        return tuple(range(axes[0], rank))
    return axes or tuple(range(rank))


def unsqueezed_axes(step: Step, input_rank: int) -> tuple[int, ...]:
    axes = _normalize_axes(step.axes, input_rank + len(step.axes))
    if len(axes) != len(step.axes):
        raise InvalidNodeError(f"Unsqueeze repeats an axis in {list(step.axes)}")
    return axes


def _normalize_axes(axes: Sequence[int], rank: int) -> tuple[int, ...]:
    for axis in axes:
        if not -rank <= axis < rank:
            raise InvalidNodeError(f"axis {axis} is out of range for rank {rank}")
    return tuple(sorted({axis % rank for axis in axes}))


def _result_shape(step: Step, operands: list[Shape]) -> Shape:
    if step.op == "Constant":
        return (1,) * step.rank
    shape = operands[0]
    if step.op in SOFTMAXES:
        row_axes(step, len(shape))
        return shape
    if step.op in REDUCTIONS:
        return _reduced_shape(step, shape)
    if step.op == "GatherElements":
        return _gathered_shape(step, *operands)
    if step.op == "Unsqueeze":
        sizes = list(shape)
        for axis in unsqueezed_axes(step, len(shape)):
            sizes.insert(axis, 1)
        return tuple(sizes)
    return _broadcast(step, operands)


def _reduced_shape(step: Step, shape: Shape) -> Shape:
    axes = row_axes(step, len(shape))
    result = tuple(
        1 if axis in axes else size
        for axis, size in enumerate(shape)
        if step.keepdims or axis not in axes
    )
    if step.op == "ArgMax" and 0 in shape and 0 not in result:
        raise InvalidNodeError(f"axis {step.axes[0]} of shape {list(shape)} is empty: no maximum")
    return result


def _gathered_shape(step: Step, data: Shape, indices: Shape) -> Shape:
    (gathered,) = row_axes(step, len(data))
    if len(indices) != len(data) or any(
        indices[axis] > data[axis] for axis in range(len(data)) if axis != gathered
    ):
        raise InvalidNodeError(
            f"GatherElements indices of shape {list(indices)} do not fit data of shape {list(data)}"
        )
    return indices


def _broadcast(step: Step, operands: list[Shape]) -> Shape:
    result = []
    for sizes in zip_longest(*map(reversed, operands), fillvalue=1):
        distinct = set(sizes) - {1}
        if len(distinct) > 1:
            shapes = " and ".join(str(list(shape)) for shape in operands)
            raise InvalidNodeError(f"{step.op} cannot broadcast the shapes {shapes}")
        result.append(distinct.pop() if distinct else 1)
    return tuple(reversed(result))
