"""The `custom_op` decorator: turns a function into a schema, a planner and a callback."""

import inspect
import operator
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike
from onnx.helper import tensor_dtype_to_np_dtype

from ort_ops.custom import views
from ort_ops.custom.attributes import Attribute
from ort_ops.errors import InvalidNodeError
from ort_ops.graph.traversal import BUILT_IN_DOMAINS
from ort_ops.ops.dtypes import FROM_ONNX_CODE, ONNX_CODE
from ort_ops.ops.program import DOMAIN
from ort_ops.ops.shapes import Shape
from ort_ops.runtime.operators import ANY_TYPE, Input, Node, Parameter, Planner, Schema, register
from ort_ops.runtime.plan import Plan
from ort_ops.session_options import EXTENSIONS_DOMAINS

USER_DOMAIN = f"{DOMAIN}.user"

# A second definition of one of these would stop every later session from loading.
_TAKEN_DOMAINS = {*BUILT_IN_DOMAINS, *EXTENSIONS_DOMAINS, DOMAIN}

Function = TypeVar("Function", bound=Callable[..., Any])


def custom_op(
    op_type: str | None = None,
    *,
    inputs: Sequence[DTypeLike | None] = ("float32",),
    outputs: Sequence[DTypeLike | None] = ("float32",),
    shapes: Callable[..., Any] | None = None,
    domain: str = USER_DOMAIN,
) -> Callable[[Function], Function]:
    """Registers a function as an op, for sessions created from now on.

    The function gets CuPy views of ORT's buffers on the CUDA provider, with ORT's stream current,
    and NumPy views on the CPU provider. They are valid only during the call. Its positional
    parameters are either the inputs and then the outputs, which it fills; or only the inputs, and
    what it returns is copied to the outputs. Its keyword-only parameters are the attributes.

    Args:
        op_type: The name in models; by default the function's.
        inputs: The type of each input. None takes any type.
        outputs: The type of each output. None copies that of the one input declared as None.
        shapes: Takes each input's shape, and by keyword the attributes that it names. Returns the
            output's shape, or a shape for each of several. By default all have the first input's.
        domain: The domain in models.
    """
    if callable(op_type):
        raise TypeError("custom_op must be called: write @custom_op()")
    if domain in _TAKEN_DOMAINS:
        raise ValueError(f"the domain {domain!r} is taken; choose one of your own")
    formal_inputs, formal_outputs = _parameters(inputs, "inputs"), _parameters(outputs, "outputs")
    if Parameter() in formal_outputs and formal_inputs.count(Parameter()) != 1:
        raise ValueError("an output of type None needs exactly one input of type None")

    def decorate(function: Function) -> Function:
        op = _UserOp(function, len(inputs), len(outputs), shapes)
        names = tuple(attribute.name for attribute in op.attributes)
        name = op_type or function.__name__
        register(Schema(domain, name, formal_inputs, formal_outputs, names, op.create))
        return function

    return decorate


def _parameters(types: Sequence[DTypeLike | None], role: str) -> tuple[Parameter, ...]:
    if not isinstance(types, list | tuple) or not types:
        raise TypeError(f"{role} must be a list of one or more types, such as ['float32']")
    names = [None if dtype is None else np.dtype(dtype).name for dtype in types]
    if unknown := set(names) - {None, *ONNX_CODE}:
        raise TypeError(f"{role} cannot be {unknown.pop()}; the types are {', '.join(ONNX_CODE)}")
    return tuple(Parameter(ANY_TYPE if name is None else ONNX_CODE[name]) for name in names)


class _UserOp:
    def __init__(
        self,
        function: Callable[..., Any],
        input_count: int,
        output_count: int,
        shapes: Callable[..., Any] | None,
    ) -> None:
        self.function, self.shapes = function, shapes
        self.input_count, self.output_count = input_count, output_count
        parameters = inspect.signature(function).parameters.values()
        self.attributes = [
            Attribute.from_parameter(each) for each in parameters if each.kind is each.KEYWORD_ONLY
        ]
        positional = [each for each in parameters if each.kind <= each.POSITIONAL_OR_KEYWORD]
        self.fills_outputs = len(positional) == input_count + output_count
        if not self.fills_outputs and len(positional) != input_count:
            raise TypeError(
                f"the function must take {input_count} inputs, or those and {output_count} outputs,"
                f" not {len(positional)} positional parameters; attributes go after a `*`"
            )
        # Otherwise `def op(x, factor=2.0)` would quietly get its output as the factor.
        if defaulted := [each.name for each in positional if each.default is not each.empty]:
            raise TypeError(f"{defaulted[0]} has a default, as an attribute may: put it after `*`")

    def create(self, node: Node) -> Planner:
        attributes = {each.name: each.read(node.attributes) for each in self.attributes}
        call = partial(self.function, **attributes)
        body = partial(self._fill if self.fills_outputs else self._copy_results, call)
        shapes = self.shapes
        if shapes is not None:
            wanted = inspect.signature(shapes).parameters
            takes_all = any(each.kind is each.VAR_KEYWORD for each in wanted.values())
            named = {key: value for key, value in attributes.items() if takes_all or key in wanted}
            shapes = partial(shapes, **named)
        return partial(self._plan, node, body, shapes)

    def _plan(
        self,
        node: Node,
        body: Callable[..., Any],
        shapes: Callable[..., Any] | None,
        inputs: tuple[Input, ...],
        aligned: bool,
    ) -> Plan:
        input_shapes = [shape for _, shape, _ in inputs]
        if shapes is None:
            output_shapes = (input_shapes[0],) * self.output_count
        else:
            results = self._one_per_output(shapes(*input_shapes), "the shape function")
            output_shapes = tuple(map(_checked_shape, results))
        view = views.device_view if node.on_gpu else views.host_view
        on_stream = views.device_stream if node.on_gpu else views.host_stream
        makers = [view(shape, _dtype(onnx_type), False) for onnx_type, shape, _ in inputs]
        for onnx_type, shape in zip(node.output_types, output_shapes, strict=True):
            makers.append(view(shape, _dtype(onnx_type), True))

        def callback(addresses: list[int], stream: int) -> None:
            with on_stream(stream):
                body(*map(operator.call, makers, addresses))

        return Plan(output_shapes, [], callback=callback)

    def _fill(self, call: Callable[..., Any], *arrays: Any) -> None:
        # A result that is returned instead of stored would leave the output uninitialised.
        if (returned := call(*arrays)) is None:
            return
        for result in returned if isinstance(returned, tuple) else (returned,):
            if id(result) not in map(id, arrays[self.input_count :]):
                raise InvalidNodeError(
                    "the function takes outputs to fill, so it must return None or those outputs"
                )

    def _copy_results(self, call: Callable[..., Any], *arrays: Any) -> None:
        results = self._one_per_output(call(*arrays[: self.input_count]), "the function")
        for output, result in zip(arrays[self.input_count :], results, strict=True):
            if result is None:
                raise InvalidNodeError("the function takes no outputs to fill, and returned None")
            if np.shape(result) != output.shape:
                raise InvalidNodeError(
                    f"the function returned shape {list(np.shape(result))} for an output of shape "
                    f"{list(output.shape)}; give custom_op the right `shapes`"
                )
            np.copyto(output, result, casting="same_kind")

    def _one_per_output(self, returned: Any, source: str) -> Sequence[Any]:
        if self.output_count == 1:
            return [returned]
        if not isinstance(returned, list | tuple) or len(returned) != self.output_count:
            raise InvalidNodeError(f"{source} must return a tuple of {self.output_count} results")
        return returned


def _checked_shape(shape: Any) -> Shape:
    if not isinstance(shape, list | tuple) or not all(
        isinstance(size, int | np.integer) and size >= 0 for size in shape
    ):
        raise InvalidNodeError(f"the shape function returned {shape!r}, which is not a shape")
    return tuple(map(int, shape))


def _dtype(onnx_type: int) -> np.dtype:
    if onnx_type not in FROM_ONNX_CODE:
        raise InvalidNodeError(f"a custom op cannot take or give ONNX type {onnx_type}")
    return tensor_dtype_to_np_dtype(onnx_type)
