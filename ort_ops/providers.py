"""Whether CUDA can start here, and which execution providers a session gets."""

import ctypes
import io
from collections.abc import Sequence
from contextlib import redirect_stdout
from functools import cache
from typing import Any, NamedTuple

import onnxruntime

from ort_ops.errors import OrtOpsError

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"

Providers = Sequence[str | tuple[str, dict[Any, Any]]]

_CUDA_MAJOR = 13
_PROVIDER_LIBRARIES = ("libcudart.so.13", "libcublasLt.so.13", "libcublas.so.13", "libcurand.so.10")
_INSTALL_HINT = "install the `cuda` extra of ort-ops, or the CUDA 13 toolkit"


class CudaUnavailableError(OrtOpsError):
    """CUDA was the only provider asked for, and it cannot start."""


class Choice(NamedTuple):
    providers: Providers
    """What to hand to ONNX Runtime; empty if the session options name the providers."""
    first: str | None
    """The provider that should come out first."""
    reason: str
    obstacle: str | None = None
    """Why our kernels cannot serve these providers, if they cannot."""

    @property
    def only_cuda(self) -> bool:
        return set(provider_names(self.providers)) == {CUDA}


def provider_names(providers: Providers) -> list[str]:
    return [entry[0] if isinstance(entry, tuple) else entry for entry in providers]


def choose_providers(
    requested: Providers | None, options: onnxruntime.SessionOptions | None = None
) -> Choice:
    """Raises `CudaUnavailableError` if nothing but CUDA is asked for, and it cannot start."""
    if not requested:
        if options is not None and options.has_providers():
            obstacle = "session options that hold providers cannot be copied"
            return Choice([], None, "set in the session options", obstacle)
        if problem := cuda_problem():
            return Choice([CPU], CPU, f"CUDA cannot start: {problem}")
        return Choice([CUDA, CPU], CUDA, "no provider was named, and CUDA works")

    names = provider_names(requested)
    reason = "asked for"
    # The probe also loads NVIDIA's libraries, which CUDA needs in any place on the list.
    if CUDA in names and (problem := cuda_problem()):
        if set(names) == {CUDA}:
            raise CudaUnavailableError(f"{CUDA} cannot start: {problem}")
        if names[0] == CUDA:
            if _stock_cuda_problem() is None:
                return Choice(requested, CUDA, reason, problem)
            # ONNX Runtime warns, and goes on to the next provider.
            names = [name for name in names if name != CUDA]
            reason = f"CUDA cannot start: {problem}"
    if names[0] not in (CUDA, CPU):
        return Choice(requested, names[0], reason, f"we have no kernels for {names[0]}")
    return Choice(requested, names[0], reason)


@cache
def cuda_problem() -> str | None:
    """What keeps our ops from running on CUDA, or None. Loads NVIDIA's libraries on the way."""
    return _stock_cuda_problem() or _compiler_problem()


@cache
def _stock_cuda_problem() -> str | None:
    if CUDA not in onnxruntime.get_available_providers():
        return "this onnxruntime has no CUDA provider; replace it with onnxruntime-gpu"
    if not onnxruntime.cuda_version.startswith(f"{_CUDA_MAJOR}."):
        return f"onnxruntime-gpu is built for CUDA {onnxruntime.cuda_version}, not {_CUDA_MAJOR}"
    return _driver_problem() or _library_problem()


def _driver_problem() -> str | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "no NVIDIA driver is installed (libcuda.so.1 is missing)"
    if status := driver.cuInit(0):
        text = ctypes.c_char_p()
        driver.cuGetErrorString(status, ctypes.byref(text))
        return f"the NVIDIA driver does not start: {(text.value or b'').decode()} (error {status})"
    version = ctypes.c_int()
    driver.cuDriverGetVersion(ctypes.byref(version))
    major = version.value // 1000
    if major < _CUDA_MAJOR:
        return f"the NVIDIA driver supports CUDA {major}, not {_CUDA_MAJOR}; update it"
    return None


def _library_problem() -> str | None:
    # The provider does not look in NVIDIA's wheels by itself. Failures are printed, not raised.
    with redirect_stdout(io.StringIO()):
        onnxruntime.preload_dlls()
    for name in _PROVIDER_LIBRARIES:
        try:
            ctypes.CDLL(name)
        except OSError:
            return f"{name} is missing; {_INSTALL_HINT}"
    return None


def _compiler_problem() -> str | None:
    from cuda.pathfinder import DynamicLibNotFoundError, load_nvidia_dynamic_lib

    try:
        load_nvidia_dynamic_lib("nvrtc")
    except DynamicLibNotFoundError:
        return f"NVRTC (libnvrtc.so.{_CUDA_MAJOR}) is missing; {_INSTALL_HINT}"
    return None
