"""Compiles a variant with Numba."""

from typing import Any

from numba import cfunc, types
from numba.extending import intrinsic

from ort_ops.cpu.control import Pointer
from ort_ops.cpu.kernel import TileKernel
from ort_ops.cpu.tiles import Tile, header_start
from ort_ops.cpu.traits import traits_of
from ort_ops.cpu.values import BUILDER, Value
from ort_ops.cpu.variant import Header, Variant

_BLOCK = types.CPointer(types.int64)
# A bare sum only waits for memory, which is slower to loads that each straddle two cache lines.
_HALF_LINE_VECTORS = '"prefer-vector-width"="256" "min-legal-vector-width"="256"'


def compile_kernel(variant: Variant) -> Any:
    """A Numba `cfunc` that neither allocates nor raises, and so needs no Numba to run."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        block, number, part = arguments
        if traits_of(variant.body).work == 1:
            # llvmlite's own `add` takes only the attributes that it knows.
            set.add(builder.function.attributes, _HALF_LINE_VECTORS)
        token = BUILDER.set(builder)
        try:
            words = Pointer(block, "int64")
            tile = Tile(variant, words, Value(number, "int64"), Value(part, "int64"))
            TileKernel(variant, tile).emit()
        finally:
            BUILDER.reset(token)
        return context.get_dummy_value()

    @intrinsic
    def run_tile(typing_context: Any, block: Any, tile: Any, part: Any) -> Any:
        return types.void(_BLOCK, types.int64, types.int64), emit

    tiles, tiles_per_task, launch_parts = (
        header_start(variant) + Header._fields.index(name)
        for name in ("tiles", "tiles_per_task", "launch_parts")
    )

    @cfunc(types.void(_BLOCK, types.intp), error_model="numpy")
    def run_task(block: Any, task: int) -> None:
        group = task // block[launch_parts]
        part = task - group * block[launch_parts]
        tile = group * block[tiles_per_task]
        end = tile + block[tiles_per_task]
        while tile < end and tile < block[tiles]:
            run_tile(block, tile, part)  # type: ignore[call-arg]
            tile += 1

    return run_task


def build_object(variant: Variant) -> bytes:
    """The entry point's name, a zero byte, then an object file."""
    kernel = compile_kernel(variant)
    _, _, (machine_code, _) = kernel._library.serialize_using_object_code()
    return kernel.native_name.encode() + b"\0" + machine_code
