"""Made-up inputs that a model will accept, guessed from its graph and from the usual names."""

from collections.abc import Mapping

import numpy as np
import onnx_ir as ir

from ort_ops.ops.shapes import Shape
from ort_ops.verification.arrays import KEEP_VALUES, Feeds
from ort_ops.verification.feeds import InvalidInputError, check_shape, is_fixed, required_inputs

_LENGTH, _IMAGE_SIDE, _SMALL_VOCABULARY = 128, 224, 100
_SIZE_BY_WORD = {"batch": 1, "past": 0, "channel": 3, "height": _IMAGE_SIDE, "width": _IMAGE_SIDE}
_SENTENCES = ("A small boat crossed the lake.", "Prices rose again this year.")


def generate_feeds(
    model: ir.Model, dims: Mapping[str, int], shapes: Mapping[str, Shape], seed: int = 0
) -> Feeds:
    """`dims` sets named dimensions, and `shapes` the whole shape of an input."""
    inputs = required_inputs(model)
    named = {
        str(dim): _default_size(str(dim), axis, len(value.shape))
        for value in reversed(inputs.values())
        if value.shape is not None
        for axis, dim in enumerate(value.shape)
        if isinstance(dim, ir.SymbolicDim) and dim.value is not None
    }
    for kind, given, known in (("dynamic dimension", dims, named), ("input", shapes, inputs)):
        if unknown := [name for name in given if name not in known]:
            raise InvalidInputError(
                f"the model has no {kind} {unknown[0]!r}; it has {sorted(known)}"
            )
    chosen: dict[str, int] = {}
    for name, shape in shapes.items():
        check_shape(inputs[name], shape)
        chosen.update(zip(map(str, inputs[name].shape or ()), shape, strict=False))
    chosen.update(dims)
    sizes = {name: chosen.get(name, size) for name, size in named.items()}
    for name in named.keys() - chosen.keys():
        # A decoder's mask covers its cache and its new tokens, even when named "past + 1".
        if name.startswith("total_seq") or name.startswith("past_sequence_length +"):
            sizes[name] = sizes.get("past_sequence_length", 0) + sizes.get("sequence_length", 1)
    sized = [
        (value, shapes[name] if name in shapes else _shape(value, sizes))
        for name, value in inputs.items()
    ]
    random, length = np.random.default_rng(seed), _sequence_length(sized)
    return {str(value.name): _values(value, shape, length, random) for value, shape in sized}


def _default_size(name: str, axis: int, rank: int) -> int:
    for word, size in _SIZE_BY_WORD.items():
        if word in name.lower():
            return size
    if "seq" in name.lower() or rank == 1:
        return _LENGTH
    if axis == 0:
        return 1
    if rank == 4 and not name:
        return 3 if axis == 1 else _IMAGE_SIDE
    return _LENGTH


def _shape(value: ir.Value, sizes: Mapping[str, int]) -> Shape:
    if value.shape is None:
        raise InvalidInputError(f"input {value.name!r} has no declared shape; use --shape")
    rank = len(value.shape)
    return tuple(
        int(str(dim)) if is_fixed(dim) else sizes.get(str(dim), _default_size("", axis, rank))
        for axis, dim in enumerate(value.shape)
    )


def _sequence_length(inputs: list[tuple[ir.Value, Shape]]) -> int:
    """The least of the dynamic sizes that follow a batch, so that it fits every input."""
    sizes = (
        size
        for value, shape in inputs
        for dim, size in list(zip(value.shape or (), shape, strict=False))[1:]
        if size and not is_fixed(dim)
    )
    return min(sizes, default=1)


def _values(value: ir.Value, shape: Shape, length: int, random: np.random.Generator) -> np.ndarray:
    name = str(value.name).lower()
    if not isinstance(value.type, ir.TensorType):
        raise InvalidInputError(f"input {value.name!r} is not a tensor, so cannot be generated")
    if value.type.dtype == ir.DataType.STRING:
        return np.asarray(random.choice(_SENTENCES, shape), object)
    values: np.ndarray | float
    if "mask" in name and shape:
        # Padding at the end of every row but the first, as a tokenizer gives.
        values = np.ones(shape)
        if len(shape) > 1:
            values[1:, ..., shape[-1] - shape[-1] // 4 :] = 0
    elif value.type.dtype.is_floating_point():
        # A speed or a temperature that is tiny or negative makes a run endless or meaningless.
        is_factor = shape in ((), (1,)) or (len(shape) == 1 and "scale" in name)
        values = np.ones(shape) if is_factor else random.standard_normal(shape, np.float32)
    elif "length" in name and value.shape and len(shape) == 1 and not is_fixed(value.shape[0]):
        values = np.full(shape, length)
    elif "position" in name and shape:
        values = np.broadcast_to(np.arange(shape[-1]), shape)
    elif any(word in name for word in ("token_type", "segment", "use_cache")):
        values = np.zeros(shape)
    elif rows := _smallest_table(value):
        values = random.integers(rows, size=shape)
    elif "ids" in name or "token" in name or value.type.dtype.bitwidth == 8:
        values = random.integers(_SMALL_VOCABULARY, size=shape)
    else:
        # A lone integer is usually a count or an axis, for which 1 is safest.
        values = np.ones(shape) if np.prod(shape) == 1 else random.integers(2, size=shape)
    if value.type.dtype == ir.DataType.BOOL:
        values = values % 2
    return np.array(values, value.type.dtype.numpy(), order="C")


def _smallest_table(indices: ir.Value) -> int | None:
    """The fewest rows among the tables of known size that `indices` picks from."""
    sizes = []
    for node, position in indices.uses():
        if node.op_type in KEEP_VALUES and position == 0:
            sizes.append(_smallest_table(node.outputs[0]))
        elif node.op_type in ("Gather", "GatherElements") and position == 1:
            table, axis = node.inputs[0], node.attributes.get_int("axis", 0)
            if table is not None and table.shape and -len(table.shape) <= axis < len(table.shape):
                sizes.append(int(str(table.shape[axis])) if is_fixed(table.shape[axis]) else None)
    return min(filter(None, sizes), default=None)
