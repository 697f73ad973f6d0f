"""What a rewrite did to each node, and why."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

Action = Literal["replaced", "fused", "left"]


@dataclass(frozen=True)
class NodeReport:
    """One of our nodes, or a Softmax, LogSoftmax, ArgMax or ReduceSum that stays stock."""

    name: str
    """The node's name; for a node without one, its op type and output, as in `Softmax:y`."""
    op_type: str
    """The stock op type; for a fused node, those of its members joined by `+`."""
    action: Action
    reason: str
    members: tuple[str, ...] = ()
    """The names of the stock nodes that went into a fused node."""
    location: str = ""
    """The subgraph or function that holds the node; empty for the main graph."""

    def __str__(self) -> str:
        place = f" in {self.location}" if self.location else ""
        members = f" [{', '.join(self.members)}]" if self.members else ""
        return printable(
            f"{self.action:8} {self.name} ({self.op_type}){place}: {self.reason}{members}"
        )


@dataclass(frozen=True)
class Report:
    nodes: tuple[NodeReport, ...]
    provider: str | None = None
    """A session's first provider; None in the report of a file."""
    provider_reason: str = ""

    @property
    def replaced(self) -> tuple[NodeReport, ...]:
        return self._with_action("replaced")

    @property
    def fused(self) -> tuple[NodeReport, ...]:
        return self._with_action("fused")

    @property
    def left(self) -> tuple[NodeReport, ...]:
        return self._with_action("left")

    def _with_action(self, action: Action) -> tuple[NodeReport, ...]:
        return tuple(node for node in self.nodes if node.action == action)

    def __str__(self) -> str:
        counts = Counter(node.action for node in self.nodes)
        lines = [f"provider: {self.provider} ({self.provider_reason})"] if self.provider else []
        lines.append(
            f"{counts['replaced']} replaced, {counts['fused']} fused, {counts['left']} left"
        )
        return "\n".join(lines + [f"  {node}" for node in self.nodes])


def printable(text: str) -> str:
    """Names come from the model, and must not steer a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
