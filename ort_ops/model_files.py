"""Reading a user's model file with a plain diagnosis of what is wrong, and writing one safely."""

import os
import tempfile
from pathlib import Path
from typing import BinaryIO, NamedTuple

from onnx import ModelProto, TensorProto

from ort_ops.errors import OrtOpsError
from ort_ops.graph import InvalidModelError, load_model
from ort_ops.graph.files import is_external, tensors

_LFS_POINTER = b"version https://git-lfs"
_PAGE_BYTES = 4096
_CHUNK_BYTES = 1 << 24


class _Span(NamedTuple):
    """Where one tensor's external data lies."""

    tensor: TensorProto
    path: Path
    offset: int
    length: int


def read_model(path: Path) -> ModelProto:
    """The model with its external data checked, but left on disk."""
    _check_contents(path)
    try:
        model = load_model(path)
    except InvalidModelError as error:
        raise InvalidModelError(f"{path}: {error}") from None
    if not model.opset_import:  # It follows the graph, so a cut there still parses.
        raise InvalidModelError(f"{path} names no opset: it is truncated, or not an ONNX model")
    for data in {span.path for span in _spans(model, path.parent)}:
        _check_contents(data)
    return model


def write_model(model: ModelProto, source: Path, target: Path) -> list[Path]:
    """Saves a model that came from `source`, and returns the files written.

    Its external data is copied to one file beside `target`, and `model` is changed to refer to
    that. No file appears until all are complete.
    """
    spans = _spans(model, source.parent)
    data = target.parent / f"{target.name}.data"
    outputs = [data, target] if spans else [target]
    inputs = {source, *(span.path for span in spans)}
    for output in filter(Path.exists, outputs):
        if not output.is_file():
            raise OrtOpsError(f"cannot write {output}: it is not a regular file")
        if any(map(output.samefile, inputs)):
            raise OrtOpsError(f"cannot write {output}: it belongs to the input model")
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".ort-ops-") as staging:
            for output in outputs:
                with Path(staging, output.name).open("wb") as file:
                    if output == target:
                        file.write(model.SerializeToString())
                    else:
                        _move_tensors(spans, file, data.name)
                    file.flush()
                    os.fsync(file.fileno())
            for output in outputs:
                Path(staging, output.name).replace(output)
    except OSError as error:
        raise OrtOpsError(f"cannot write {target}: {error.strerror}") from error
    return outputs


def _check_contents(path: Path) -> None:
    try:
        with path.open("rb") as file:
            start = file.read(len(_LFS_POINTER))
    except OSError as error:
        raise InvalidModelError(f"cannot read {path}: {error.strerror}") from None
    if not start:
        raise InvalidModelError(f"{path} is empty")
    if start == _LFS_POINTER:
        raise InvalidModelError(f"{path} is a Git LFS pointer; fetch the file with `git lfs pull`")


def _spans(model: ModelProto, folder: Path) -> list[_Span]:
    return [_span(tensor, folder) for tensor in tensors(model) if is_external(tensor)]


def _span(tensor: TensorProto, folder: Path) -> _Span:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, what = Path(entries.get("location", "")), f"external data of {tensor.name!r}"
    if location.is_absolute() or ".." in location.parts:
        raise InvalidModelError(f"{what} is outside the model's folder: {location}")
    path = folder / location
    if not path.is_file():
        raise InvalidModelError(f"{what} is missing: {path}")
    if not all(entries.get(key, "0").isdecimal() for key in ("offset", "length")):
        raise InvalidModelError(f"{what} has a malformed offset or length")
    offset = int(entries.get("offset", 0))
    available = path.stat().st_size - offset
    length = int(entries.get("length", available))
    if not 0 <= length <= available:
        _check_contents(path)
        raise InvalidModelError(f"{what} is truncated: {path}")
    return _Span(tensor, path, offset, length)


def _move_tensors(spans: list[_Span], file: BinaryIO, location: str) -> None:
    for tensor, path, offset, length in spans:
        # Aligned, so that ORT can map large tensors instead of reading them.
        file.write(bytes(-file.tell() % (_PAGE_BYTES if length >= _PAGE_BYTES else 16)))
        del tensor.external_data[:]
        for key, value in {"location": location, "offset": file.tell(), "length": length}.items():
            tensor.external_data.add(key=key, value=str(value))
        with path.open("rb") as original:
            original.seek(offset)
            for done in range(0, length, _CHUNK_BYTES):
                file.write(original.read(min(_CHUNK_BYTES, length - done)))
