"""Reading a model's structure without copying its weights."""

import mmap
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto, TensorProto

from ort_ops.errors import OrtOpsError
from ort_ops.graph.traversal import Container, nested

# Anything that shape inference or folding could want to read is far smaller than this.
LARGE_TENSOR_BYTES = 1 << 14

_WEIGHTS_NAME = "ort-ops-embedded-weights"
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5

Buffer = bytes | mmap.mmap
Source = str | os.PathLike[str] | bytes


class InvalidModelError(OrtOpsError, ValueError):
    """A file cannot be read as an ONNX model."""


class ModelFile(NamedTuple):
    model: ModelProto
    weights: tuple[str, Buffer] | None
    """If set, the large initializers are external data: this is its file's name and contents."""


@contextmanager
def refusing_broken_names() -> Iterator[None]:
    """Protobuf reads any bytes as a name, and only objects when they are written again."""
    try:
        yield
    except UnicodeDecodeError as error:
        raise InvalidModelError(f"a name in the model is not UTF-8: {error.object!r}") from None


def load_model(source: Source) -> ModelProto:
    """The model in a file or in bytes, with its external data left on disk."""
    with _contents(source) as buffer:
        return _parse(buffer[:])


@contextmanager
def open_model(source: Source) -> Iterator[ModelFile]:
    """Like `load_model`, but large embedded weights also stay where they are."""
    with _contents(source) as buffer:
        structure, spans = _cut_out_weights(buffer)
        model = _parse(structure)
        # ORT takes all of a model's external data from memory, or none of it.
        in_place = bool(spans) and not any(map(is_external, tensors(model)))
        for index, (start, end) in spans.items():
            tensor = model.graph.initializer[index]
            if in_place:
                tensor.data_location = TensorProto.EXTERNAL
                del tensor.external_data[:]
                entries = {"location": _WEIGHTS_NAME, "offset": start, "length": end - start}
                for key, value in entries.items():
                    tensor.external_data.add(key=key, value=str(value))
            else:
                tensor.raw_data = buffer[start:end]
        yield ModelFile(model, (_WEIGHTS_NAME, buffer) if in_place else None)


def external_data_folder(model: ModelProto, path: str) -> str:
    """The folder that ORT must be given to find the data of the model that came from `path`.

    ORT accepts data beside the real file of a linked model, as in Hugging Face's cache, but only if
    it opened the link itself. So in that case the model's locations are changed to the real files.
    """
    folder = Path(path).absolute().parent
    real_folder = Path(path).resolve().parent
    entries = [
        entry
        for tensor in filter(is_external, tensors(model))
        for entry in tensor.external_data
        if entry.key == "location"
    ]
    targets = {name: (folder / name).resolve() for name in {entry.value for entry in entries}}
    if real_folder == folder.resolve() or not all(
        target.is_relative_to(real_folder) for target in targets.values()
    ):
        return str(folder)
    for entry in entries:
        entry.value = str(targets[entry.value].relative_to(real_folder))
    return str(real_folder)


def is_external(tensor: TensorProto) -> bool:
    return tensor.data_location == TensorProto.EXTERNAL


def tensors(model: ModelProto) -> Iterator[TensorProto]:
    # Our functions too: `onnx.save` can move their constants to external data.
    roots: list[Container] = [model.graph, *model.functions]
    for root in roots:
        for container in nested(root):
            if isinstance(container, GraphProto):
                yield from container.initializer
                for sparse in container.sparse_initializer:
                    yield from (sparse.values, sparse.indices)
            for node in container.node:
                for entry in node.attribute:
                    if entry.HasField("t"):
                        yield entry.t
                    elif entry.HasField("sparse_tensor"):
                        yield from (entry.sparse_tensor.values, entry.sparse_tensor.indices)


@contextmanager
def _contents(source: Source) -> Iterator[Buffer]:
    if isinstance(source, bytes):
        yield source
        return
    with ExitStack() as stack:
        try:
            file = stack.enter_context(open(source, "rb"))
            mapped = stack.enter_context(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        except (OSError, ValueError) as error:
            raise InvalidModelError(f"cannot read {os.fspath(source)}: {error}") from None
        yield mapped


def _parse(data: bytes) -> ModelProto:
    try:
        model = ModelProto.FromString(data)
    except DecodeError as error:
        raise InvalidModelError(f"not an ONNX model, or a damaged one: {error}") from None
    if not model.HasField("graph"):
        raise InvalidModelError("not an ONNX model: it has no graph")
    return model


def _cut_out_weights(buffer: Buffer) -> tuple[bytes, dict[int, tuple[int, int]]]:
    """The model without its large `raw_data` fields, and where they lie, by initializer index."""
    path = (
        ModelProto.GRAPH_FIELD_NUMBER,
        GraphProto.INITIALIZER_FIELD_NUMBER,
        TensorProto.RAW_DATA_FIELD_NUMBER,
    )
    spans: dict[int, tuple[int, int]] = {}
    initializers = 0

    def cut(start: int, end: int, depth: int) -> bytes:
        nonlocal initializers
        pieces = []
        for head, body, tail in _find_fields(buffer, start, end, path[depth]):
            initializers += depth == 1
            if depth > 0 and tail - body < LARGE_TENSOR_BYTES:
                continue
            pieces.append(buffer[start:head])
            start = tail
            if depth == 2:
                spans[initializers - 1] = body, tail
            else:
                inner = cut(body, tail, depth + 1)
                pieces += [_varint(path[depth] << 3 | _DELIMITED), _varint(len(inner)), inner]
        return b"".join([*pieces, buffer[start:end]])

    return cut(0, len(buffer), 0), spans


def _find_fields(buffer: Buffer, at: int, end: int, number: int) -> Iterator[tuple[int, int, int]]:
    """Where each length-delimited field `number` of a message starts, has its payload, and ends."""
    while at < end:
        head = at
        tag, at = _read_varint(buffer, at, end)
        kind, length = tag & 7, 0
        if kind == _VARINT:
            _, at = _read_varint(buffer, at, end)
        elif kind == _DELIMITED:
            length, at = _read_varint(buffer, at, end)
        elif kind in (_FIXED64, _FIXED32):
            length = 8 if kind == _FIXED64 else 4
        else:
            raise InvalidModelError("not an ONNX model, or a damaged one")
        if at + length > end:
            raise InvalidModelError("not an ONNX model, or a truncated one")
        if tag == number << 3 | _DELIMITED:
            yield head, at, at + length
        at += length


def _read_varint(buffer: Buffer, start: int, end: int) -> tuple[int, int]:
    if start < end and buffer[start] < 0x80:
        return buffer[start], start + 1
    value = 0
    for at in range(start, min(start + 10, end)):
        value |= (buffer[at] & 0x7F) << 7 * (at - start)
        if buffer[at] < 0x80:
            return value, at + 1
    raise InvalidModelError("not an ONNX model, or a truncated one")


def _varint(value: int) -> bytes:
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])
