"""Runs the GPU back end's real kernels and launches on the host."""

import ctypes
import subprocess
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

from ort_ops.cuda.source import KERNEL_NAME, kernel_source
from ort_ops.kernel_cache import cached

_FOLDER = Path(__file__).parent
_PRIMITIVES = (_FOLDER / "host_primitives.h").read_text()
_ENTRY = f"""
extern "C" void enter(const Arguments* arguments) {{ {KERNEL_NAME}(*arguments); }}
"""
# Fortified longjmp refuses to move between stacks.
_COMPILE = "g++ -std=c++17 -w -shared -fPIC -fwrapv -ffp-contract=off -U_FORTIFY_SOURCE -xc++ -"


def _load(source, *options, mode=ctypes.RTLD_LOCAL):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{abs(hash(source))}.so")

        def build():
            command = [*_COMPILE.split(), *options, "-o", path]
            result = subprocess.run(command, input=source, text=True, capture_output=True)
            assert result.returncode == 0, result.stderr[:4000]
            return path.read_bytes()

        path.write_bytes(cached(f"{_COMPILE} {options} {source}", build))
        return ctypes.CDLL(str(path), mode)


@cache
def _runtime():
    source = (_FOLDER / "host_runtime.cpp").read_text()
    source = source.replace('#include "host_primitives.h"', _PRIMITIVES)
    runtime = _load(source, "-O2", mode=ctypes.RTLD_GLOBAL)
    runtime.run_grid.restype = ctypes.c_char_p
    runtime.run_grid.argtypes = [ctypes.c_void_p] * 4 + [ctypes.c_size_t]
    return runtime


@cache
def compile_source(source):
    _runtime()
    return ctypes.cast(_load(_PRIMITIVES + source + _ENTRY).enter, ctypes.c_void_p).value


def compiled(variant):
    return compile_source(kernel_source(variant))


def execute(plan, arena, spans):
    input_count = len(spans) - len(plan.output_shapes) - 1
    buffers = np.array(
        [
            (arena.ctypes.data + start, size, n >= input_count)
            for n, (start, size) in enumerate(spans)
        ]
    )
    for launch in plan.launches:
        pointers = [buffers[buffer, 0] + offset for buffer, offset in launch.addresses]
        words = np.array([0, *pointers, *launch.words], np.int64)
        sizes = np.array([*launch.grid, *launch.block, launch.shared_bytes, launch.cluster])
        fault = _runtime().run_grid(
            launch.function, words.ctypes.data, sizes.ctypes.data, buffers.ctypes.data, len(buffers)
        )
        assert fault is None, fault.decode()
