"""Loops, branches and memory for `values`.

`for index in loop(...)` runs its Python body once, to emit the body of a loop in the kernel.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

from llvmlite import ir

from ort_ops.cpu.values import BUILDER, Value, call, constant, llvm_type
from ort_ops.ops.dtypes import ITEMSIZE

CACHE_LINE = 64


def _count(number: Value | int) -> Value:
    return number if isinstance(number, Value) else constant(number)


def loop(start: Value | int, stop: Value | int, step: int = 1) -> Iterator[Value]:
    builder = BUILDER.get()
    start, stop = _count(start), _count(stop)
    before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch((start < stop).llvm, body, after)
    builder.position_at_end(body)
    index = Value(builder.phi(start.llvm.type), "int64")
    index.llvm.add_incoming(start.llvm, before)
    yield index
    following = index + step
    index.llvm.add_incoming(following.llvm, builder.block)
    branch = builder.cbranch((following < stop).llvm, body, after)
    branch.set_metadata("llvm.loop", _leave_as_written(builder.module))
    builder.position_at_end(after)


def _leave_as_written(module: Any) -> Any:
    """The loops are vector code already; unrolling them again only multiplies compile time."""
    option = module.add_metadata(["llvm.loop.disable_nonforced"])
    node = ir.MDValue(module, [], name=str(len(module.metadata)))
    node.operands = (node, option)
    return node


def when(condition: Value) -> AbstractContextManager[None]:
    return BUILDER.get().if_then(condition.llvm)


class Pointer(NamedTuple):
    """Only ever assumed to be aligned to one element."""

    llvm: Any
    dtype: str
    read_only: bool = False
    """Nothing writes this memory while the kernel runs, so loads may move out of loops."""

    def at(self, offset: Value | int) -> "Pointer":
        return self._replace(llvm=BUILDER.get().gep(self.llvm, [_count(offset).llvm]))

    def view(self, dtype: str) -> "Pointer":
        return Pointer(self._pointing_to(dtype), dtype, self.read_only)

    def load(self, lanes: int = 1) -> Value:
        builder = BUILDER.get()
        result = builder.load(self._pointing_to(self.dtype, lanes), align=ITEMSIZE[self.dtype])
        if self.read_only:
            result.set_metadata("invariant.load", builder.module.add_metadata([]))
        return Value(result, self.dtype)

    def store(self, value: Value) -> None:
        address = self._pointing_to(self.dtype, value.lanes)
        BUILDER.get().store(value.llvm, address, align=ITEMSIZE[self.dtype])

    def prefetch(self) -> None:
        """A hint that accesses nothing, so the address may lie outside any tensor."""
        for_reading, locality, data_cache = (constant(n, "int32").llvm for n in (0, 2, 1))
        arguments = [self._pointing_to("int8"), for_reading, locality, data_cache]
        call("llvm.prefetch.p0", ir.VoidType(), arguments)

    def _pointing_to(self, dtype: str, lanes: int = 1) -> Any:
        return BUILDER.get().bitcast(self.llvm, llvm_type(dtype, lanes).as_pointer())


def pointer_from(address: Value, dtype: str, read_only: bool = False) -> Pointer:
    llvm = BUILDER.get().inttoptr(address.llvm, llvm_type(dtype).as_pointer())
    return Pointer(llvm, dtype, read_only)


def _allocate(kind: Any) -> Any:
    builder = BUILDER.get()
    with builder.goto_entry_block():
        return builder.alloca(kind)


def stack_array(dtype: str, count: int) -> Pointer:
    memory = _allocate(ir.ArrayType(llvm_type(dtype), count))
    memory.align = CACHE_LINE
    return Pointer(memory, dtype).view(dtype)


class Variables:
    """Values that a loop or a branch changes. LLVM keeps them in registers."""

    def __init__(self, initial: Sequence[Value]) -> None:
        self._slots = [(_allocate(value.llvm.type), value.dtype) for value in initial]
        self.set(initial)

    def get(self) -> list[Value]:
        return [Value(BUILDER.get().load(slot), dtype) for slot, dtype in self._slots]

    def set(self, values: Sequence[Value]) -> None:
        for (slot, _), value in zip(self._slots, values, strict=True):
            BUILDER.get().store(value.llvm, slot)
