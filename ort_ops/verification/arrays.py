"""Running a session on NumPy arrays, bfloat16 included, which ORT's own `run` refuses."""

import ctypes
from collections.abc import Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import onnx
import onnxruntime as ort

from ort_ops.ops.dtypes import FLOATS

Feeds = Mapping[str, Any]

# Ops through which indices pass with their values and their order unchanged.
KEEP_VALUES = {"Cast", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}


def is_float(array: np.ndarray) -> bool:
    return array.dtype.name in FLOATS


def run(
    session: ort.InferenceSession, feeds: Feeds, names: Sequence[str] | None = None
) -> dict[str, Any]:
    """The outputs called `names`, or all of them, by name."""
    types = {output.name: output.type for output in session.get_outputs()}
    names = list(types if names is None else names)
    if all(types[name] != "tensor(bfloat16)" for name in names):
        inputs = {
            name: _to_ort_value(value) if _is_bfloat16(value) else value
            for name, value in feeds.items()
        }
        return dict(zip(names, session.run(names, inputs), strict=True))
    binding = bind(session, feeds, names, "cpu")
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    return dict(zip(names, map(_to_array, binding.get_outputs()), strict=True))


def bind(
    session: ort.InferenceSession, feeds: Feeds, names: Sequence[str], output_device: str
) -> ort.IOBinding:
    """Copies the feeds, once, to where the session wants them."""
    binding = session.io_binding()
    values = {name: _to_ort_value(array) for name, array in feeds.items()}
    for name, value in values.items():
        binding.bind_ortvalue_input(name, value)
    for name in names:
        binding.bind_output(name, output_device)
    binding.synchronize_inputs()
    # On the CPU provider ORT reads the arrays in place, and holds no reference to them.
    binding.inputs_in_use = values
    return binding


def _to_ort_value(array: np.ndarray) -> ort.OrtValue:
    onnx_type = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.asarray(array, order="C"), onnx_type)


def _is_bfloat16(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype == ml_dtypes.bfloat16


def _to_array(value: ort.OrtValue) -> np.ndarray:
    if value.element_type() != onnx.TensorProto.BFLOAT16:
        return value.numpy().copy()
    array = np.empty(value.shape(), ml_dtypes.bfloat16)
    if array.size:
        ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
    return array
