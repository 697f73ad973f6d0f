"""Grows a chain around each of the four ops, in the form that one kernel runs:

    [elementwise steps and views] -> softmax? -> [elementwise steps]
        -> (reductions along the same axes, or one gather)? -> [elementwise steps]

A node joins only where that saves a pass over memory. The cost is linear in the graph, since no
search looks further than a program's limits allow.
"""

from collections.abc import Callable, Iterable, Iterator
from heapq import heappop, heappush
from math import inf
from typing import NamedTuple

from ort_ops.graph.broadcasting import is_smaller, known_rows, may_be_equal
from ort_ops.graph.chain import Chain
from ort_ops.graph.scope import Scope
from ort_ops.graph.stock_fusions import stock_fuses
from ort_ops.graph.translation import Expression, translate
from ort_ops.ops.elementwise import ELEMENTWISE
from ort_ops.ops.program import MAX_OUTPUTS, MAX_RANK, MAX_STEPS, REDUCTIONS, SOFTMAXES, VIEWS

Members = dict[int, Expression]

# Broadcasting and Constant took their present form by this opset.
FIRST_FUSED_OPSET = 9

_ROW_CONSUMERS = REDUCTIONS | {"GatherElements"}


class Fusion(NamedTuple):
    chain: Chain
    place: float
    """Where among the scope's positions the fused node runs."""


class Fuser:
    """Finds the chains of one scope. Ask for each anchor in the order of the graph."""

    def __init__(self, scope: Scope, may_join: Callable[[int], bool]) -> None:
        self.scope, self._may_join = scope, may_join
        self._expressions: dict[int, Expression | None] = {}
        self._places: dict[int, float] = {}

    def is_taken(self, position: int) -> bool:
        return position in self._places

    def fuse(self, anchor: int) -> Fusion | None:
        """Takes the nodes that it fuses. Returns None if the anchor is best left alone."""
        expression = self._expression(anchor)
        fusion = None if expression is None else self._grow(anchor, expression)
        for position in fusion.chain.members if fusion else [anchor]:
            self._places[position] = fusion.place if fusion else anchor
        return fusion

    def _grow(self, anchor: int, expression: Expression) -> Fusion | None:
        rows = self._rows(expression)
        if rows is None:
            companions: Members = {}
        elif expression.step.op in SOFTMAXES:
            companions = self._consumers_of_softmax(anchor, expression, rows)
        else:
            companions = self._sibling_reductions(anchor, expression, rows)

        alone = Chain(self.scope, {anchor: expression})
        chain = self._with_producers(alone.plus(companions))
        if companions and not (self._is_valid(chain) and self._is_one_pass(chain)):
            chain = self._with_producers(alone)
        chain = self._with_producers(self._with_consumers(chain))
        place = self._place(chain)
        return Fusion(chain, place) if len(chain.members) > 1 and place is not None else None

    def _consumers_of_softmax(
        self, anchor: int, softmax: Expression, rows: frozenset[int]
    ) -> Members:
        """Everything that reads the softmax, if that all ends in one pass over its rows."""
        steps, ends = self._downstream([self._result(anchor)], rows)
        chain = Chain(self.scope, {anchor: softmax} | steps | ends)
        unwritten = [self._result(position) for position in (anchor, *steps)]
        gathers = any(end.step.op == "GatherElements" for end in ends.values())
        if (
            not set(unwritten).isdisjoint(chain.outputs)
            or (gathers and len(ends) > 1)
            or any(set(end.operands[1:]).intersection(unwritten) for end in ends.values())
        ):
            return {}
        return steps | ends

    def _sibling_reductions(
        self, anchor: int, expression: Expression, rows: frozenset[int]
    ) -> Members:
        """Other reductions over the same rows of the same data, which can share the pass."""
        (data,) = _names(expression)
        _, ends = self._downstream(self._upstream(data), rows, avoid=self._result(anchor))
        shape = self.scope.shape(data)
        siblings = [
            (position, end)
            for position, end in ends.items()
            if position != anchor
            and end.step.op in REDUCTIONS
            and (data in end.operands or may_be_equal(shape, self.scope.shape(_names(end)[0])))
        ]
        return dict(siblings[: MAX_OUTPUTS - 1])

    def _is_one_pass(self, chain: Chain) -> bool:
        """Whether no member has to wait for another's reduction."""
        members = chain.members.items()
        results = {self._result(at) for at, member in members if member.step.op in _ROW_CONSUMERS}
        return all(results.isdisjoint(_names(member)) for _, member in members)

    def _upstream(self, name: str) -> list[str]:
        """The value, and those of its size that it is computed from elementwise."""
        found = [name]
        for value in found:
            expression = self._writer(value)
            if expression is None or expression.step.op not in ELEMENTWISE:
                continue
            found += [
                operand
                for operand in _names(expression)
                if operand not in found and not self._is_broadcast(operand, expression)
            ]
            if len(found) > MAX_STEPS:
                break
        return found

    def _downstream(
        self, names: list[str], rows: frozenset[int], avoid: str = ""
    ) -> tuple[Members, Members]:
        """The elementwise steps that carry `names` on at their size, and the row steps after."""
        steps: Members = {}
        ends: Members = {}
        reached = set(names)
        for position, expression in self._readers_in_order(reached):
            op = expression.step.op
            carried = [name for name in _names(expression) if name in reached]
            if op in ELEMENTWISE:
                if avoid not in expression.operands and not any(
                    self._is_broadcast(name, expression) for name in carried
                ):
                    steps[position] = expression
                    reached.add(self._result(position))
            elif (
                op in _ROW_CONSUMERS
                and expression.operands[0] in reached
                and self._rows(expression) == rows
            ):
                ends[position] = expression
        return steps, ends

    def _readers_in_order(self, reached: set[str]) -> Iterator[tuple[int, Expression]]:
        """The free nodes that read `reached`, which the caller extends with their results."""
        queue: list[int] = []
        seen: set[int] = set()

        def follow(name: str) -> None:
            for position in self.scope.readers[name][:MAX_STEPS]:
                if position not in seen:
                    seen.add(position)
                    heappush(queue, position)

        for name in reached:
            follow(name)
        for _ in range(2 * MAX_STEPS):
            if not queue:
                return
            position = heappop(queue)
            if (expression := self._expression(position)) is not None:
                yield position, expression
                if self._result(position) in reached:
                    follow(self._result(position))

    def _with_producers(self, chain: Chain) -> Chain:
        """Adds the steps whose results only the chain reads, so that those are never stored."""
        small: set[str] = set()
        for position, member in reversed(chain.members.items()):
            small |= self._small_operands(member, self._result(position) in small)
        # Latest first: by a value's turn, all its readers that can join have done so.
        queue: list[int] = []
        seen: set[str] = set()
        while True:
            for name in set(chain.tensor_inputs) - seen:
                seen.add(name)
                if name in self.scope.producer:
                    heappush(queue, -self.scope.producer[name])
            if not queue:
                return chain
            position = -heappop(queue)
            expression = self._expression(position)
            if expression is None or chain.escapes(name := self._result(position)):
                continue
            op = expression.step.op
            # A step on a broadcast operand would be computed again for each repetition.
            pays = op == "Unsqueeze" if name in small else op in ELEMENTWISE or op in VIEWS
            if not pays or any(operand in chain.written for operand in _names(expression)):
                continue
            larger = chain.plus({position: expression})
            if larger.is_within_limits():
                chain = larger
                small |= self._small_operands(expression, name in small)

    def _with_consumers(self, chain: Chain) -> Chain:
        """Adds the steps that can be applied to the results on their way out."""
        reached = set(chain.outputs)
        stores_elements = not any(m.step.op in _ROW_CONSUMERS for m in chain.members.values())
        for position, expression in self._readers_in_order(reached):
            if expression.step.op not in ELEMENTWISE or not self._keeps_size(expression, reached):
                continue
            result = self._result(position)
            # The reduction's own kernel computes it without storing it.
            if stores_elements and self._feeds_reduction(result):
                continue
            larger = chain.plus({position: expression})
            if self._is_valid(larger):
                chain = larger
                reached.add(result)
        return chain

    def _keeps_size(self, expression: Expression, results: set[str]) -> bool:
        """Whether a step on the chain's results is known not to spread them over more elements."""
        names = _names(expression)
        own = [name for name in names if name in results]
        if any(self._is_broadcast(name, expression) for name in own):
            return False
        others = [self.scope.shape(name) for name in names if name not in results]
        if self.scope.shape(own[0]) is None:
            return all(shape is not None and set(shape) <= {1} for shape in others)
        return None not in others

    def _feeds_reduction(self, name: str) -> bool:
        """Whether the value goes, by elementwise steps, into a reduction and nowhere else."""
        for _ in range(MAX_STEPS):
            if self.scope.only_reader(name) is None:
                break
            (position,) = self.scope.readers[name]
            expression = self._expression(position)
            if expression is None or expression.step.op not in ELEMENTWISE:
                return expression is not None and expression.step.op in ("ReduceSum", "ArgMax")
            name = self._result(position)
        return False

    def _small_operands(self, expression: Expression, result_is_small: bool) -> set[str]:
        names = _names(expression)
        if result_is_small or expression.step.op == "Expand":
            return set(names)
        if expression.step.op == "GatherElements":
            return set(names[1:])
        return {name for name in names if self._is_broadcast(name, expression)}

    def _is_broadcast(self, name: str, expression: Expression) -> bool:
        shape = self.scope.shape(name)
        return any(
            is_smaller(shape, self.scope.shape(other))
            for other in _names(expression)
            if other != name
        )

    def _is_valid(self, chain: Chain) -> bool:
        return chain.is_within_limits() and self._place(chain) is not None

    def _place(self, chain: Chain) -> float | None:
        """A place after all the chain's inputs and before all its readers, if there is one.

        Every fused node gets such a place, so the graph stays sorted and can have no cycle.
        """
        producer = self.scope.producer
        inputs = chain.shape_inputs + chain.tensor_inputs
        after = max(
            self._places_of(producer[name] for name in inputs if name in producer), default=-1
        )
        readers = (position for name in chain.outputs for position in chain.outside_readers(name))
        before = min(self._places_of(readers), default=inf)
        if after >= before:
            return None
        last = max(chain.members)
        return last if after < last < before else (after + min(before, after + 1)) / 2

    def _places_of(self, positions: Iterable[int]) -> Iterator[float]:
        return (self._places.get(position, position) for position in positions)

    def _rows(self, expression: Expression) -> frozenset[int] | None:
        return known_rows(expression.step, _names(expression)[0], self.scope)

    def _result(self, position: int) -> str:
        return self.scope.nodes[position].output[0]

    def _writer(self, name: str) -> Expression | None:
        return self._expression(self.scope.producer[name]) if name in self.scope.producer else None

    def _expression(self, position: int) -> Expression | None:
        """What a node computes, if it is free to join a chain."""
        if position in self._places:
            return None
        if position not in self._expressions:
            self._expressions[position] = self._translate(position)
        return self._expressions[position]

    def _translate(self, position: int) -> Expression | None:
        scope, node = self.scope, self.scope.nodes[position]
        expression = translate(node, scope)
        if (
            expression is None
            or not self._may_join(position)
            or scope.dtype(node.output[0]) is None  # A fused node's outputs must be declared.
            or scope.is_static(node.output[0])
            or stock_fuses(node, scope)
            or any(len(scope.shape(name) or ()) > MAX_RANK for name in (*node.input, *node.output))
        ):
            return None
        return expression


def _names(expression: Expression) -> list[str]:
    """The values of the graph that it reads, each once."""
    return list(dict.fromkeys(part for part in expression.walk() if isinstance(part, str)))
