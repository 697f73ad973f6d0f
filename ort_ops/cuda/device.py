"""One GPU: its limits, and the kernels loaded on it."""

from functools import cache
from typing import Any

import cupy
from cuda.bindings import driver

from ort_ops.cuda.compiler import compile_cubin
from ort_ops.cuda.schedule import Limits, Variant
from ort_ops.cuda.source import KERNEL_NAME, header, kernel_source
from ort_ops.errors import OrtOpsError

_Attribute = driver.CUfunction_attribute
_LARGEST_CLUSTER = 16

# Never unloaded: plans and CUDA graphs hold bare handles to the kernels.
_loaded: list[Any] = []


class Device:
    """To be used while the device's context is current."""

    def __init__(self, number: int) -> None:
        device = cupy.cuda.Device(number)
        attributes = device.attributes
        self._architecture = int(device.compute_capability)
        self._shared_bytes = attributes["MaxSharedMemoryPerBlockOptin"]
        self.compiled = cache(self._compile)
        (has_clusters,) = _checked(
            driver.cuDeviceGetAttribute(
                driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH, number
            )
        )
        self.limits = Limits(
            self._architecture,
            attributes["MultiProcessorCount"],
            attributes["MaxThreadsPerMultiProcessor"],
            self._measure_cluster_limit() if has_clusters else 1,
            self._shared_bytes,
        )

    def _compile(self, variant: Variant) -> int:
        source = header("primitives") + kernel_source(variant)
        return self._load(source, variant.spread == "CLUSTER")

    def _load(self, source: str, in_clusters: bool) -> int:
        module = cupy.cuda.Module()
        module.load(compile_cubin(source, self._architecture))
        kernel = module.get_function(KERNEL_NAME)
        _loaded.append(kernel)
        settings = {_Attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES: self._shared_bytes}
        if in_clusters:
            settings[_Attribute.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED] = 1
        for attribute, value in settings.items():
            _checked(driver.cuFuncSetAttribute(kernel.ptr, attribute, value))
        return kernel.ptr

    def _measure_cluster_limit(self) -> int:
        """Asks about blocks that fill a processor each, so that the answer holds for any kernel."""
        probe = self._load(f'extern "C" __global__ void {KERNEL_NAME}() {{}}', in_clusters=True)
        config = driver.CUlaunchConfig()
        config.gridDimX, config.gridDimY, config.gridDimZ = _LARGEST_CLUSTER, 1, 1
        config.blockDimX, config.blockDimY, config.blockDimZ = 1024, 1, 1
        config.sharedMemBytes = self._shared_bytes
        (size,) = _checked(driver.cuOccupancyMaxPotentialClusterSize(probe, config))
        return max(1, min(size, _LARGEST_CLUSTER))


_device = cache(Device)


def current_device() -> Device:
    return _device(cupy.cuda.runtime.getDevice())


def _checked(result: tuple[Any, ...]) -> tuple[Any, ...]:
    if result[0]:
        raise OrtOpsError(f"the CUDA driver failed: {result[0].name}")
    return result[1:]
