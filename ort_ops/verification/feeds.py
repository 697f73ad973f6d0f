"""A model's inputs, read from the user's files and checked against the model."""

import zipfile
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import onnx_ir as ir
from google.protobuf.message import DecodeError
from onnx.checker import ValidationError

from ort_ops.errors import OrtOpsError
from ort_ops.graph.inference import described_values
from ort_ops.graph.traversal import copy_model, graphs
from ort_ops.verification.arrays import Feeds


class InvalidInputError(OrtOpsError, ValueError):
    """Inputs cannot be read or generated, or do not fit the model."""


def to_ir(model: onnx.ModelProto) -> ir.Model:
    """onnx-ir refuses maps, such as a ZipMap's output, so those values lose their types."""
    if _values_with_maps(model):
        model = copy_model(model)
        for value in _values_with_maps(model):
            value.ClearField("type")
    return ir.from_proto(model)


def _values_with_maps(model: onnx.ModelProto) -> list[onnx.ValueInfoProto]:
    return [
        value
        for graph in graphs(model.graph)
        for value in described_values(graph)
        if value.type.HasField("map_type")
        or value.type.sequence_type.elem_type.HasField("map_type")
    ]


def required_inputs(model: ir.Model) -> dict[str, ir.Value]:
    """Older exporters list every weight as an input too."""
    return {str(value.name): value for value in model.graph.inputs if not value.is_initializer()}


def load_feeds(path: Path, model: ir.Model) -> Feeds:
    """`path` is an .npz file, or one of ONNX's test_data_set folders of input_N.pb files."""
    feeds = _read_folder(path, model) if path.is_dir() else _read_npz(path)
    _check(feeds, model)
    return feeds


def _read_npz(path: Path) -> Feeds:
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise InvalidInputError(f"{path} is not a complete .npz file")
        file.seek(0)
        try:
            arrays = dict(np.load(file))
        except (EOFError, ValueError, zipfile.BadZipFile, zlib.error) as error:
            raise InvalidInputError(f"cannot read {path}: {error}") from error
    # NumPy saves bfloat16 as two untyped bytes.
    return {
        name: array.view(ml_dtypes.bfloat16) if array.dtype == "V2" else array
        for name, array in arrays.items()
        if isinstance(array, np.ndarray)
    }


def _read_folder(folder: Path, model: ir.Model) -> Feeds:
    names = list(required_inputs(model))
    if not (folder / "input_0.pb").exists():
        raise InvalidInputError(f"{folder} has no input_0.pb; name a test_data_set folder")
    feeds = {}
    for position, name in enumerate(names):
        path = folder / f"input_{position}.pb"
        try:
            tensor = onnx.load_tensor(path)
            array = onnx.numpy_helper.to_array(tensor, str(folder))
        except (DecodeError, KeyError, TypeError, ValueError, ValidationError) as error:
            raise InvalidInputError(f"{path} is not an ONNX tensor: {error}") from error
        # Many such files have no name, or a stale one; their order is what counts then.
        feeds[tensor.name if tensor.name in names else name] = array
    return feeds


def _check(feeds: Feeds, model: ir.Model) -> None:
    declared, required = {value.name: value for value in model.graph.inputs}, required_inputs(model)
    if unknown := [name for name in feeds if name not in declared]:
        raise InvalidInputError(f"the model has no input {unknown[0]!r}; it takes {list(required)}")
    if missing := [name for name in required if name not in feeds]:
        raise InvalidInputError(f"input {missing[0]!r} is missing")
    for name, array in feeds.items():
        dtype = declared[name].dtype
        is_text = dtype == ir.DataType.STRING and array.dtype.kind in "OU"
        if dtype and not is_text and array.dtype != dtype.numpy():
            wanted = "string" if dtype == ir.DataType.STRING else dtype.numpy()
            raise InvalidInputError(f"input {name!r} must be {wanted}, not {array.dtype}")
        check_shape(declared[name], array.shape)


def check_shape(value: ir.Value, shape: tuple[int, ...]) -> None:
    if value.shape is not None and (
        len(value.shape) != len(shape)
        or any(is_fixed(dim) and dim != size for dim, size in zip(value.shape, shape, strict=True))
    ):
        raise InvalidInputError(
            f"input {value.name!r} must have shape {value.shape}, not {list(shape)}"
        )


def is_fixed(dim: int | ir.SymbolicDim) -> bool:
    """Some exporters write -1 for a dynamic dimension."""
    return isinstance(dim, int) and dim >= 0
