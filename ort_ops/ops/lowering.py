"""Turns a program and its input shapes into problems.

The whole program is one problem when its shapes line up, as they do in real models. When they do
not (say, weights that are larger than the softmax they multiply), each step becomes its own
problem, with scratch memory between them.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import prod
from typing import NamedTuple

from ort_ops.errors import InvalidNodeError
from ort_ops.ops.dtypes import ITEMSIZE
from ort_ops.ops.problem import Address, Body, Node, Problem, Strides
from ort_ops.ops.program import MAX_INPUTS, MAX_STEPS, REDUCTIONS, SOFTMAXES, Program, Step
from ort_ops.ops.shapes import Shape, infer_shapes, row_axes, unsqueezed_axes

_ROW_STEPS = SOFTMAXES | REDUCTIONS | {"GatherElements"}
_SCRATCH_ALIGNMENT = 256
# Views can make a value appear at exponentially many placements; no real chain comes near this.
_MAX_VISITS = 2 * (MAX_STEPS + MAX_INPUTS)

# For each axis of a value, the axis of the problem's domain that it follows; None if its size is 1.
_Placement = tuple[int | None, ...]


class Lowered(NamedTuple):
    output_shapes: tuple[Shape, ...]
    problems: tuple[Problem, ...]
    """To be run in order."""
    scratch_bytes: int
    """What the problems pass between them; a back end's own scratch comes on top."""


class _ShapesDoNotLineUp(Exception):
    pass


def lower(program: Program, inputs: Sequence[Shape]) -> Lowered:
    """`inputs` holds each tensor's shape and, for a shape input, its contents."""
    shapes = infer_shapes(program, inputs)
    output_shapes = tuple(shapes[value] for value in program.outputs)
    stored = {value: Address(value) for value in range(len(inputs))}
    outputs = [(value, Address(len(inputs) + n)) for n, value in enumerate(program.outputs)]
    scratch = Address(len(inputs) + len(outputs))
    targets = [(value, address) for value, address in outputs if 0 not in shapes[value]]
    if not targets:
        return Lowered(output_shapes, (), 0)
    try:
        return Lowered(
            output_shapes, (_Builder(program, shapes, stored).build(targets, scratch),), 0
        )
    except _ShapesDoNotLineUp:
        pass

    # Elementwise steps are recomputed where they are used; only row steps need storing.
    stages = []
    for value, step in enumerate(program.steps, len(inputs)):
        if step.op in _ROW_STEPS:
            stages.append((value, scratch))
            size = prod(shapes[value]) * ITEMSIZE[program.types[value]]
            scratch = scratch._replace(offset=scratch.offset + size + -size % _SCRATCH_ALIGNMENT)
    problems = []
    for value, address in stages + targets:
        if 0 not in shapes[value]:
            problems.append(_Builder(program, shapes, stored).build([(value, address)], scratch))
        stored.setdefault(value, address)
    return Lowered(output_shapes, tuple(problems), scratch.offset)


class _Builder:
    """Builds one problem, walking back from its outputs to values that are stored in memory."""

    def __init__(self, program: Program, shapes: list[Shape], stored: dict[int, Address]) -> None:
        self.program, self.shapes, self.stored = program, shapes, stored
        self.nodes: dict[Node, int] = {}
        self.visited: dict[tuple[int, _Placement, bool], int] = {}
        self.operands: list[tuple[str, Address, list[int]]] = []

    def build(self, targets: list[tuple[int, Address]], scratch: Address) -> Problem:
        result_sizes = self._choose_domain([value for value, _ in targets])
        placements = [self._place_output(value, result_sizes) for value, _ in targets]
        at_picks = self.gather is not None
        roots = [
            self._visit(value, placement, at_picks)
            for (value, _), placement in zip(targets, placements, strict=True)
        ]
        stores = tuple(
            (self._add_operand(value, address, placement), root)
            for (value, address), placement, root in zip(targets, placements, roots, strict=True)
        )
        body = _shared_body(tuple(self.nodes), tuple(dtype for dtype, *_ in self.operands), stores)
        return self._merge_dimensions(body, result_sizes, scratch)

    def _step(self, value: int) -> Step:
        return self.program.steps[value - len(self.program.input_types)]

    def _choose_domain(self, outputs: list[int]) -> Shape:
        """Fixes the domain and its row axes. Returns the outputs' size along each domain axis."""
        wanted = set(outputs)
        row_steps = []
        for value in range(max(outputs), -1, -1):
            if value in wanted and value not in self.stored:
                wanted.update(self._step(value).inputs)
                if self._step(value).op in _ROW_STEPS:
                    row_steps.append(value)
        self.gather: int | None = None
        if not row_steps:
            self.domain: Shape = self.shapes[outputs[0]]
            self.axes: tuple[int, ...] = ()
            return self.domain

        last = row_steps[0]
        step = self._step(last)
        self.domain = self.shapes[step.inputs[0]]
        self.axes = row_axes(step, len(self.domain))
        self._check_row_steps(row_steps, wanted, outputs)
        if step.op == "GatherElements":
            self.gather = last
        if step.op in REDUCTIONS:
            return tuple(1 if axis in self.axes else n for axis, n in enumerate(self.domain))
        return self.shapes[last]

    def _check_row_steps(self, row_steps: list[int], wanted: set[int], outputs: list[int]) -> None:
        """One kernel runs a softmax, then either reductions or one gather, on the same rows."""
        ops = [self._step(value).op for value in row_steps]
        consumers = [op for op in ops if op not in SOFTMAXES]
        if len(ops) - len(consumers) > 1 or ("GatherElements" in ops and len(consumers) > 1):
            raise _ShapesDoNotLineUp
        for value in row_steps:
            step = self._step(value)
            shape = self.shapes[step.inputs[0]]
            if shape != self.domain or row_axes(step, len(shape)) != self.axes:
                raise _ShapesDoNotLineUp
        if len(ops) > 1 and 0 in self.domain:
            raise _ShapesDoNotLineUp

        # Each value is computed from plain elements, from the softmax, or from a row's results.
        element, normalized, result = 0, 1, 2
        levels = dict.fromkeys(self.stored, element)
        for value in range(len(self.program.input_types), max(outputs) + 1):
            if value in self.stored:
                continue
            step = self._step(value)
            reads = [levels[operand] for operand in step.inputs]
            levels[value] = max(reads, default=element)
            if value in row_steps:
                level = normalized if step.op in SOFTMAXES else result
                if levels[value] >= level or any(reads[1:]):
                    raise _ShapesDoNotLineUp
                levels[value] = level
            elif value in wanted and {normalized, result} <= set(reads):
                raise _ShapesDoNotLineUp
        if any(levels[value] != (result if consumers else normalized) for value in outputs):
            raise _ShapesDoNotLineUp

    def _place_output(self, value: int, sizes: Shape) -> _Placement:
        shape = self.shapes[value]
        axes = [axis for axis, size in enumerate(sizes) if size != 1]
        if [size for size in shape if size != 1] != [sizes[axis] for axis in axes]:
            raise _ShapesDoNotLineUp
        remaining = iter(axes)
        return tuple(None if size == 1 else next(remaining) for size in shape)

    def _visit(self, value: int, placement: _Placement, at_picks: bool) -> int:
        """The node that computes `value`. `placement` may be longer: it aligns at the right.

        `at_picks` keeps what is read at a gather's positions apart from the row's elements.
        """
        shape = self.shapes[value]
        placement = tuple(
            None if size == 1 else axis
            for size, axis in zip(shape, placement[len(placement) - len(shape) :], strict=True)
        )
        key = (value, placement, at_picks)
        if key not in self.visited:
            if len(self.visited) > _MAX_VISITS:
                raise InvalidNodeError("the program reads its values in too many different ways")
            self.visited[key] = self._compute(*key)
        return self.visited[key]

    def _compute(self, value: int, placement: _Placement, at_picks: bool) -> int:
        dtype = self.program.types[value]
        if value in self.stored:
            operand = self._add_operand(value, self.stored[value], placement)
            return self._add_node(Node("Load", dtype, value=operand))
        step = self._step(value)
        if step.op == "Constant":
            return self._add_node(Node("Constant", dtype, value=step.bits))
        source = step.inputs[0]
        if step.op == "Unsqueeze":
            added = unsqueezed_axes(step, len(self.shapes[source]))
            placement = tuple(axis for n, axis in enumerate(placement) if n not in added)
        if step.op in ("Unsqueeze", "Expand", "Identity"):
            return self._visit(source, placement, at_picks)
        if step.op in _ROW_STEPS:
            return self._compute_row_step(step, dtype, placement)
        inputs = tuple(self._visit(operand, placement, at_picks) for operand in step.inputs)
        return self._add_node(Node(step.op, dtype, inputs))

    def _compute_row_step(self, step: Step, dtype: str, placement: _Placement) -> int:
        whole = tuple(range(len(self.domain)))
        squeezes = step.op in REDUCTIONS and not step.keepdims
        own_axes = [axis for axis in whole if not (squeezes and axis in self.axes)]
        if any(axis not in (None, own) for axis, own in zip(placement, own_axes, strict=True)):
            raise _ShapesDoNotLineUp
        inputs = tuple(self._visit(value, whole, n == 1) for n, value in enumerate(step.inputs))
        return self._add_node(Node(step.op, dtype, inputs, int(step.select_last_index)))

    def _add_node(self, node: Node) -> int:
        return self.nodes.setdefault(node, len(self.nodes))

    def _add_operand(self, value: int, address: Address, placement: _Placement) -> int:
        strides = [0] * len(self.domain)
        for axis, stride in zip(placement, _contiguous(self.shapes[value]), strict=True):
            if axis is not None:
                strides[axis] = stride
        self.operands.append((self.program.types[value], address, strides))
        return len(self.operands) - 1

    def _merge_dimensions(self, body: Body, result_sizes: Shape, scratch: Address) -> Problem:
        layouts = [_contiguous(self.domain)] + [strides for _, _, strides in self.operands]
        columns = list(zip(*layouts, strict=True))
        others = [axis for axis in range(len(self.domain)) if axis not in self.axes]
        kept = _merge([(result_sizes[axis], columns[axis]) for axis in others])
        reduced = _merge([(self.domain[axis], columns[axis]) for axis in self.axes])
        outermost = (prod(self.domain),) + (0,) * len(self.operands)
        if any(size == 0 for size, _ in reduced) and self.gather is None:
            reduced = [(0, (1, *outermost[1:]))]
        elif not reduced:
            # A gather still steps between positions when the data's own axis has one element.
            picked = outermost if self.gather is None else columns[self.axes[0]]
            reduced = [(1, (outermost[0], *picked[1:]))]
        kept_sizes, kept_columns = zip(*(kept or [(1, (0,) * len(layouts))]), strict=True)
        reduced_sizes, reduced_columns = zip(*reduced, strict=True)
        dense, *strides = map(
            Strides, zip(*kept_columns, strict=True), zip(*reduced_columns, strict=True)
        )
        return Problem(
            body,
            kept_sizes,
            reduced_sizes,
            dense,
            tuple(address for _, address, _ in self.operands),
            tuple(strides),
            0 if self.gather is None else result_sizes[self.axes[0]],
            scratch,
        )


_shared_body = lru_cache(maxsize=4096)(Body)


def _contiguous(shape: Shape) -> list[int]:
    return [prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _merge(dimensions: list[tuple[int, Shape]]) -> list[tuple[int, Shape]]:
    """Drops sizes of 1, and joins neighbours that every operand steps through evenly."""
    merged: list[tuple[int, Shape]] = []
    for size, strides in dimensions:
        if size == 1:
            continue
        if merged and merged[-1][1] == tuple(stride * size for stride in strides):
            size *= merged.pop()[0]
        merged.append((size, strides))
    return merged
