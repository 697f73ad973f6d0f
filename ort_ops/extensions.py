"""Our four ops as Python ops of onnxruntime-extensions, for pipelines that load only its library.

They use the same plans and kernels as the native route, but extensions copies every input and
passes every output through a Python list.
"""

import logging
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
from onnxruntime_extensions import PyCustomOpDef, onnx_op

from ort_ops.errors import OrtOpsError
from ort_ops.ops.dtypes import ONNX_CODE
from ort_ops.providers import cuda_problem
from ort_ops.runtime import bridge
from ort_ops.runtime.builtin import SCHEMAS
from ort_ops.runtime.operators import Input, Node, Schema
from ort_ops.runtime.plan import Plan

DOMAIN = "ai.onnx.contrib"
PREFIX = "OrtOps"

ATTRIBUTES = {
    "Softmax": ("axis",),
    "LogSoftmax": ("axis",),
    "ArgMax": ("axis", "keepdims", "select_last_index"),
    "ReduceSum": ("keepdims", "noop_with_empty_axes"),
}
"""Extensions has no defaults: a node must set every one."""

_Axes = tuple[np.ndarray, ...]  # ReduceSum's second input; the other ops have none.

_logger = logging.getLogger(__name__)
_gpu: int | None = None


def register(device_id: int | None = None) -> None:
    """Registers OrtOpsSoftmax, OrtOpsLogSoftmax, OrtOpsArgMax and OrtOpsReduceSum, for float32.

    Call it before session options load the extensions library. The kernels run on the CPU, or on
    the GPU `device_id`; the latest call decides that for the whole process.
    """
    global _gpu
    if device_id is not None and (problem := cuda_problem()):
        raise OrtOpsError(f"the ops cannot run on a GPU: {problem}")
    _gpu = device_id
    _declare_ops()


@cache
def _declare_ops() -> None:
    for schema in SCHEMAS:
        if schema.name in ATTRIBUTES:
            onnx_op(
                op_type=PREFIX + schema.name,
                inputs=[formal.onnx_type or PyCustomOpDef.dt_float for formal in schema.inputs],
                outputs=[schema.outputs[0].onnx_type or PyCustomOpDef.dt_float],
                attrs=dict.fromkeys(ATTRIBUTES[schema.name], PyCustomOpDef.dt_int64),
            )(partial(_run, schema))


def _run(schema: Schema, x: np.ndarray, *axes: np.ndarray, **attributes: int) -> np.ndarray:
    dtype = "int64" if schema.name == "ArgMax" else "float32"
    inputs: tuple[Input, ...] = (
        (ONNX_CODE["float32"], x.shape, None),
        *((ONNX_CODE["int64"], each.shape, tuple(each.ravel().tolist())) for each in axes),
    )
    try:
        plan = partial(_plan, schema, tuple(attributes.items()), inputs, _gpu)
        if _gpu is None:
            return _on_cpu(plan, x, axes, dtype)
        return _on_gpu(_gpu, plan, x, axes, dtype)
    except Exception:
        # An exception that reaches extensions aborts the process, and it has no error status.
        _logger.exception("%s%s failed, so its output is empty", PREFIX, schema.name)
        return np.empty(0, dtype)


@lru_cache(maxsize=1024)
def _plan(
    schema: Schema,
    attributes: tuple[tuple[str, int], ...],
    inputs: tuple[Input, ...],
    gpu: int | None,
) -> Plan:
    planner = schema.create(Node(dict(attributes), (), len(inputs), on_gpu=gpu is not None))
    # Every buffer is a fresh allocation, which NumPy and CuPy both align to 16 bytes.
    return planner(inputs, True)


def _allocate(plan: Plan, empty: Callable[..., Any], dtype: str) -> tuple[Any, Any]:
    return empty(plan.output_shapes[0], dtype), empty(plan.scratch_bytes, np.uint8)


def _on_cpu(make_plan: Callable[[], Plan], x: np.ndarray, axes: _Axes, dtype: str) -> np.ndarray:
    plan = make_plan()
    y, scratch = _allocate(plan, np.empty, dtype)
    bridge.replay(plan, [array.ctypes.data for array in (x, *axes, y, scratch)], False)
    return y


def _on_gpu(
    device_id: int, make_plan: Callable[[], Plan], x: np.ndarray, axes: _Axes, dtype: str
) -> np.ndarray:
    import cupy

    with cupy.cuda.Device(device_id):
        # Plans and launches use the driver's current context, which a new thread lacks till now.
        cupy.cuda.runtime.setDevice(device_id)
        plan, on_device = make_plan(), cupy.asarray(x)
        y, scratch = _allocate(plan, cupy.empty, dtype)
        on_host = [array.ctypes.data for array in axes]
        addresses = [on_device.data.ptr, *on_host, y.data.ptr, scratch.data.ptr]
        bridge.replay(plan, addresses, True, cupy.cuda.get_current_stream().ptr)
        return y.get()
