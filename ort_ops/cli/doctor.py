"""`doctor`: what is installed, whether it works, and how to fix it.

Whatever may be broken is imported inside the check that reports on it.
"""

import os
import platform
import re
from collections.abc import Iterator, Mapping
from importlib import import_module, metadata
from typing import Literal, NamedTuple

from ort_ops import kernel_cache
from ort_ops.cli.output import one_line, print_json, print_table, say

_SHOWN_PACKAGES = ("ort-ops", "onnx", "onnx-ir", "onnxruntime-extensions", "numpy", "numba")
# The distributions of one family unpack into the same folder, and overwrite each other.
_FAMILIES = {
    "onnxruntime-gpu": r"onnxruntime(-(gpu|directml|openvino|qnn|rocm|migraphx|training.*))?",
    "cupy-cuda13x": r"cupy(-cuda\d+x|-rocm.*)?",
    "nvidia-cudnn-cu13": r"nvidia-cudnn-cu\d+",
}
_CUDA_EXTRA = 'in a checkout of ort-ops, run pip install ".[cuda]"'
_NEEDED_LIBRARIES = {"nvrtc": 13, "cudart": 13, "cublas": 13, "curand": 10}
_CUDA_13 = 13000


class Finding(NamedTuple):
    check: str
    status: Literal["ok", "warning", "error"]
    detail: str
    fix: str | None = None


def run_doctor(as_json: bool) -> bool:
    findings = list(_examine())
    healthy = all(finding.status != "error" for finding in findings)
    if as_json:
        print_json({"healthy": healthy, "findings": [finding._asdict() for finding in findings]})
        return healthy
    print_table(("check", "status", "detail"), (finding[:3] for finding in findings))
    for finding in findings:
        if finding.fix:
            say(f"To fix {finding.check}: {finding.fix}")
    say("No errors found." if healthy else "The installation has errors.")
    return healthy


def _examine() -> Iterator[Finding]:
    yield Finding("Python", "ok", f"{platform.python_version()} on {platform.platform()}")
    installed = {
        re.sub(r"[-_.]+", "-", name).lower(): entry.version
        for entry in metadata.distributions()
        if (name := entry.metadata["Name"])
    }
    yield from check_packages(installed)
    yield _check_cache()
    driver = _check_driver()
    yield driver
    runtime = _check_onnxruntime()
    yield runtime
    has_gpu = driver.status == "ok"
    if has_gpu:
        yield from check_cuda_libraries()
    if runtime.status != "error":
        yield _trial_launch("CPU")
        if has_gpu:
            yield _trial_launch("CUDA")


def check_packages(installed: Mapping[str, str]) -> Iterator[Finding]:
    """`installed` holds each distribution's version by its normalized name."""
    for name in _SHOWN_PACKAGES:
        if name in installed:
            yield Finding(name, "ok", installed[name])
    for wanted, pattern in _FAMILIES.items():
        present = sorted(name for name in installed if re.fullmatch(pattern, name))
        if present == [wanted]:
            yield Finding(wanted, "ok", installed[wanted])
        elif present:
            yield Finding(
                wanted,
                "error" if len(present) > 1 else "warning",
                f"{' and '.join(present)} overwrite each other's files"
                if len(present) > 1
                else f"{present[0]} is installed in its place",
                f"pip uninstall -y {' '.join(present)} && pip install {wanted}",
            )
    if older := sorted(name for name in installed if re.fullmatch(r"nvidia-.*-cu1[12]", name)):
        yield Finding(
            "CUDA wheels",
            "warning",
            f"wheels of an older CUDA lie beside our CUDA 13 build: {', '.join(older)}",
            "give what needs them (often PyTorch) a CUDA 13 build, or its own environment",
        )


def _check_cache() -> Finding:
    folder = kernel_cache.folder().absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if nearest.is_dir() and os.access(nearest, os.W_OK):
        return Finding("kernel cache", "ok", str(folder))
    detail = f"{folder} cannot be written, so every process compiles again"
    return Finding("kernel cache", "warning", detail, "set ORT_OPS_CACHE_DIR to a writable folder")


def _check_driver() -> Finding:
    try:
        import cupy

        runtime = cupy.cuda.runtime
        version = runtime.driverGetVersion()
    except Exception as error:
        fix = "pip install --force-reinstall --no-deps cupy-cuda13x"
        return Finding("driver", "error", one_line(f"CuPy does not load: {error}"), fix)
    if not version:
        return Finding("driver", "warning", "no NVIDIA driver, so the ops run on the CPU")
    supported = f"supports CUDA {version // 1000}.{version % 1000 // 10}"
    if version < _CUDA_13:
        return Finding("driver", "error", f"{supported}, not 13", "install driver 580 or newer")
    try:
        devices = map(runtime.getDeviceProperties, range(runtime.getDeviceCount()))
        names = [f"{each['name'].decode()} (sm_{each['major']}{each['minor']})" for each in devices]
    except runtime.CUDARuntimeError as error:
        fix = "check nvidia-smi and CUDA_VISIBLE_DEVICES"
        return Finding("driver", "warning", f"{supported}, but shows no GPU: {error}", fix)
    return Finding("driver", "ok", f"{supported}; {', '.join(names)}")


def _check_onnxruntime() -> Finding:
    fix = "pip uninstall -y onnxruntime onnxruntime-gpu && pip install --upgrade onnxruntime-gpu"
    try:
        ort = import_module("onnxruntime")
        version, providers = ort.__version__, ort.get_available_providers()
    except Exception as error:
        return Finding("ONNX Runtime", "error", one_line(f"it does not load: {error}"), fix)
    if "CUDAExecutionProvider" not in providers:
        return Finding("ONNX Runtime", "warning", f"{version}, built without CUDA", fix)
    detail = f"{version}, built for CUDA {ort.cuda_version}"
    if not ort.cuda_version.startswith("13."):
        return Finding("ONNX Runtime", "error", f"{detail}, but our kernels are for CUDA 13", fix)
    return Finding("ONNX Runtime", "ok", detail)


def check_cuda_libraries() -> Iterator[Finding]:
    from cuda import pathfinder

    # Only some of stock's ops need cuDNN, and none of ours.
    for name, major in (_NEEDED_LIBRARIES | {"cudnn": 9}).items():
        severity: Literal["warning", "error"] = "error" if name in _NEEDED_LIBRARIES else "warning"
        try:
            path = str(pathfinder.load_nvidia_dynamic_lib(name).abs_path)
        except (RuntimeError, OSError):
            yield Finding(name, severity, f"lib{name}.so.{major} cannot be loaded", _CUDA_EXTRA)
            continue
        if f".so.{major}" in path:
            yield Finding(name, "ok", path)
        else:
            yield Finding(name, severity, f"{path} is not version {major}", _CUDA_EXTRA)
    if headers := pathfinder.find_nvidia_header_directory("cudart"):
        yield Finding("CUDA headers", "ok", headers)
    else:
        yield Finding("CUDA headers", "warning", "missing; users' CuPy ops need them", _CUDA_EXTRA)


def _trial_launch(device: str) -> Finding:
    try:
        import numpy as np

        from ort_ops.conformance.case import node_case
        from ort_ops.conformance.runner import check_ours

        case = node_case("trial", "Softmax", np.arange(64, dtype=np.float32).reshape(4, 16))
        problem = check_ours(case, f"{device}ExecutionProvider")
    except Exception as error:
        problem = f"{type(error).__name__}: {error}"
    if problem:
        fix = "fix whatever else is listed here, then reinstall ort-ops"
        return Finding(f"{device} launch", "error", one_line(problem), fix)
    return Finding(f"{device} launch", "ok", "our Softmax ran, and its result is right")
