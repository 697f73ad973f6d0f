"""CUDA source -> cubin, through NVRTC and the disk cache. Needs no GPU.

CuPy's own compile path is not used because it always flushes subnormals to zero.
"""

from typing import Any

from cuda.bindings import nvrtc

from ort_ops.errors import OrtOpsError
from ort_ops.kernel_cache import cached

# Without contraction, a fused Mul and Add round twice, as the two nodes do.
_OPTIONS = ("--std=c++17", "--fmad=false", "--device-int128", "-default-device", "-w")


def compile_cubin(source: str, architecture: int) -> bytes:
    options = [*_OPTIONS, f"--gpu-architecture=sm_{architecture}"]
    key = f"nvrtc {_checked(nvrtc.nvrtcVersion())} {options}\n{source}"
    return cached(key, lambda: _compile(source, options))


def _compile(source: str, options: list[str]) -> bytes:
    (program,) = _checked(nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], []))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), [*map(str.encode, options)])
        if status:
            log = _fetch(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            raise OrtOpsError(f"a GPU kernel failed to compile:\n{log[:-1].decode()}")
        return _fetch(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(program: Any, get_size: Any, get_contents: Any) -> bytes:
    (size,) = _checked(get_size(program))
    contents = bytearray(size)
    _checked(get_contents(program, contents))
    return bytes(contents)


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0]:
        raise OrtOpsError(f"NVRTC failed: {result[0].name}")
    return result[1:]
