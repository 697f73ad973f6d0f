"""Chains: sets of stock nodes that could become one fused node."""

from collections.abc import Iterable
from functools import cached_property

from onnx import NodeProto, helper

from ort_ops.graph.scope import Scope
from ort_ops.graph.translation import Expression
from ort_ops.graph.traversal import label
from ort_ops.ops.program import (
    DOMAIN,
    FORMAT_VERSION,
    MAX_INPUTS,
    MAX_OUTPUTS,
    MAX_SHAPE_INPUTS,
    MAX_STEPS,
    Program,
    Step,
    fused_op_type,
)


class Chain:
    def __init__(self, scope: Scope, members: dict[int, Expression]) -> None:
        """`members` holds what each node computes, by its position in the scope."""
        self.scope = scope
        self.members = dict(sorted(members.items()))
        self.written = {scope.nodes[position].output[0]: position for position in self.members}
        shapes: dict[str, None] = {}
        self._tensors: dict[str, None] = {}
        self._step_count = 0
        for expression in self.members.values():
            parts = expression.walk()
            if expression.step.op == "Expand":
                shapes[str(parts.pop())] = None
            names = [part for part in parts if isinstance(part, str)]
            self._tensors.update(dict.fromkeys(names))
            self._step_count += len(parts) - len(names)
        self.shape_inputs = list(shapes)
        self.tensor_inputs = [name for name in self._tensors if name not in self.written]

    def plus(self, members: dict[int, Expression]) -> "Chain":
        return Chain(self.scope, self.members | members)

    def outside_readers(self, name: str) -> Iterable[int]:
        return (position for position in self.scope.readers[name] if position not in self.members)

    def escapes(self, name: str) -> bool:
        """Whether anything but a member needs the value."""
        return name in self.scope.outputs or next(iter(self.outside_readers(name)), -1) >= 0

    @cached_property
    def outputs(self) -> list[str]:
        return [name for name in self.written if self.escapes(name) or not self.scope.readers[name]]

    def is_within_limits(self) -> bool:
        return (
            self._step_count <= MAX_STEPS
            and len(self.outputs) <= MAX_OUTPUTS
            and len(self.shape_inputs) <= MAX_SHAPE_INPUTS
            and 0 < len(self.tensor_inputs) <= MAX_INPUTS - len(self.shape_inputs)
            # A value is in host memory or on the device, never both.
            and not any(name in self._tensors or name in self.written for name in self.shape_inputs)
        )

    def fused_node(self, anchor: int) -> NodeProto:
        return helper.make_node(
            fused_op_type(len(self.shape_inputs)),
            self.shape_inputs + self.tensor_inputs,
            self.outputs,
            label(self.scope.nodes[anchor]),
            domain=DOMAIN,
            program=self._program().to_json(),
            version=FORMAT_VERSION,
        )

    def _program(self) -> Program:
        inputs = self.shape_inputs + self.tensor_inputs
        values = {name: number for number, name in enumerate(inputs)}
        steps: list[Step] = []

        def emit(expression: str | Expression) -> int:
            if isinstance(expression, str):
                return values[expression]
            steps.append(expression.step._replace(inputs=tuple(map(emit, expression.operands))))
            return len(inputs) + len(steps) - 1

        for name, position in self.written.items():
            values[name] = emit(self.members[position])
        return Program(
            tuple(self.scope.dtype(name) or "" for name in inputs),
            tuple(steps),
            tuple(values[name] for name in self.outputs),
            len(self.shape_inputs),
        )
