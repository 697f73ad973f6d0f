"""What the bridge asks of Python: which ops exist, and an operator for each node."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from ort_ops.errors import OrtOpsError
from ort_ops.ops.shapes import Shape
from ort_ops.runtime.plan import Plan

ANY_TYPE = 0

# An input as the planner sees it: its ONNX type code, its shape and, if on the host, its contents.
Input = tuple[int, Shape, Shape | None]


class Parameter(NamedTuple):
    """A formal input or output."""

    onnx_type: int = ANY_TYPE
    optional: bool = False
    variadic: bool = False
    on_host: bool = False
    """An int64 input whose contents the planner needs."""


class Node(NamedTuple):
    """What is known of a node when its session is created."""

    attributes: Mapping[str, Any]
    """Those present, of the schema's `attributes`: int, float, str, or a tuple of int or float."""
    output_types: tuple[int, ...]
    input_count: int
    on_gpu: bool


Planner = Callable[[tuple[Input, ...], bool], Plan]
"""Takes the inputs that are present, and whether all buffers are aligned to 16 bytes."""


class Schema(NamedTuple):
    domain: str
    name: str
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    attributes: tuple[str, ...]
    create: Callable[[Node], Planner]
    """Checks a node, and raises if it is malformed. Equal nodes share one planner and its plans."""


_schemas: dict[tuple[str, str], Schema] = {}


def register(schema: Schema) -> None:
    """Adds or replaces an op, for session options that load the library from now on."""
    _schemas[schema.domain, schema.name] = schema


def registered() -> list[Schema]:
    return list(_schemas.values())


def describe_error(error: BaseException) -> str:
    """The text that ORT puts in the exception that the user gets."""
    return str(error) if isinstance(error, OrtOpsError) else f"{type(error).__name__}: {error}"
