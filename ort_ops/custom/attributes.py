"""A function's keyword-only parameters, as the typed attributes of a node."""

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

from ort_ops.errors import InvalidNodeError

# By text, so that postponed annotations need no evaluating.
_TYPES: dict[str, tuple[type | None, type]] = {
    **{kind.__name__: (None, kind) for kind in (bool, int, float, str)},
    **{f"list[{kind.__name__}]": (list, kind) for kind in (int, float)},
    **{f"tuple[{kind.__name__}, ...]": (tuple, kind) for kind in (int, float)},
}


class Attribute(NamedTuple):
    name: str
    type_name: str
    default: Any

    @classmethod
    def from_parameter(cls, parameter: inspect.Parameter) -> "Attribute":
        """Without an annotation, the type is the default's."""
        kind = parameter.annotation
        if kind is parameter.empty:
            kind = type(parameter.default)
        type_name = kind if isinstance(kind, str) else inspect.formatannotation(kind)
        if type_name not in _TYPES:
            raise TypeError(
                f"attribute {parameter.name} must be annotated as one of: {'; '.join(_TYPES)}"
            )
        return cls(parameter.name, type_name, parameter.default)

    def read(self, given: Mapping[str, Any]) -> Any:
        """The value to pass, for a node that has the attributes `given`."""
        if self.name not in given:
            if self.default is inspect.Parameter.empty:
                raise InvalidNodeError(f"attribute {self.name} is required")
            return self.default
        value = given[self.name]
        container, kind = _TYPES[self.type_name]
        items = value if isinstance(value, tuple) else (value,)
        accepted = (str,) if kind is str else (int, kind)
        if isinstance(value, tuple) != bool(container) or not all(
            isinstance(item, accepted) for item in items
        ):
            raise InvalidNodeError(f"attribute {self.name} must be {self.type_name}, not {value!r}")
        return container(map(kind, items)) if container else kind(value)
