"""Fast Softmax, LogSoftmax, ArgMax and ReduceSum for ONNX Runtime."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ort_ops.errors import InvalidNodeError, OrtOpsError

if TYPE_CHECKING:
    from ort_ops.custom import custom_op
    from ort_ops.graph import InvalidModelError, NodeReport, Report, restore, rewrite
    from ort_ops.providers import CudaUnavailableError
    from ort_ops.runtime.library import get_library_path
    from ort_ops.session import InferenceSession

__all__ = [
    "CudaUnavailableError",
    "InferenceSession",
    "InvalidModelError",
    "InvalidNodeError",
    "NodeReport",
    "OrtOpsError",
    "Report",
    "custom_op",
    "get_library_path",
    "restore",
    "rewrite",
]

# Imported on first use, so that each entry point pays only for what it needs.
_MODULES = {
    "CudaUnavailableError": "ort_ops.providers",
    "InferenceSession": "ort_ops.session",
    "InvalidModelError": "ort_ops.graph",
    "NodeReport": "ort_ops.graph",
    "Report": "ort_ops.graph",
    "custom_op": "ort_ops.custom",
    "get_library_path": "ort_ops.runtime.library",
    "restore": "ort_ops.graph",
    "rewrite": "ort_ops.graph",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module 'ort_ops' has no attribute {name!r}")
        return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return __all__
