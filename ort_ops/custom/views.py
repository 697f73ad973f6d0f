"""Arrays over ORT's buffers. What does not depend on the address is worked out once, ahead."""

import ctypes
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np

from ort_ops.ops.shapes import Shape

View = Callable[[int], Any]
"""Takes a buffer's address."""


def host_view(shape: Shape, dtype: np.dtype, writable: bool) -> View:
    size = prod(shape) * dtype.itemsize
    if size == 0:  # ORT gives an empty tensor no address.
        return lambda _: np.empty(shape, dtype)
    access = _PYBUF_WRITE if writable else _PYBUF_READ
    return lambda address: np.ndarray(shape, dtype, _memory_at(address, size, access))


def device_view(shape: Shape, dtype: np.dtype, writable: bool) -> View:
    """On the current device. CuPy has no read-only arrays."""
    import cupy

    size, device = prod(shape) * dtype.itemsize, cupy.cuda.runtime.getDevice()
    array, pointer, memory = cupy.ndarray, cupy.cuda.MemoryPointer, cupy.cuda.UnownedMemory
    return lambda address: array(shape, dtype, pointer(memory(address, size, None, device), 0))


def host_stream(_: int) -> AbstractContextManager[Any]:
    return nullcontext()


@lru_cache(maxsize=64)
def device_stream(handle: int) -> AbstractContextManager[Any]:
    """Makes CuPy queue its work on ORT's stream, which ORT still owns."""
    import cupy

    return cupy.cuda.Stream.from_external(_ForeignStream(handle))


class _ForeignStream(NamedTuple):
    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle


# A ctypes array would do, but ctypes makes a new class for every length.
_PYBUF_READ, _PYBUF_WRITE = 0x100, 0x200
_memory_at = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_ssize_t, ctypes.c_int)(
    ("PyMemoryView_FromMemory", ctypes.pythonapi)
)
