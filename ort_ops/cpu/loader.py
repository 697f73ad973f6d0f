"""Gives each variant's function address: from this process, the disk cache or the compiler."""

import os
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache, partial
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from threading import Lock, Thread, current_thread, main_thread
from typing import Any

import llvmlite.binding as llvm

from ort_ops.cpu.variant import Variant
from ort_ops.kernel_cache import cached

# An engine owns its kernel's code, which plans may call for as long as the process lives.
_loaded: dict[tuple[Any, ...], tuple[int, Any]] = {}
_loading = Lock()


def kernel_address(variant: Variant) -> int:
    # Keyed by the body's contents: an equal body can come back as a new object.
    body = variant.body
    key = (body.nodes, body.operand_types, body.stores, *variant[1:])
    if key not in _loaded:
        _uninterrupted(partial(_provide, key, variant))
    return _loaded[key][0]


def _uninterrupted(work: Callable[[], None]) -> None:
    """Ctrl-C ends the wait but not the work, which would leave Numba half initialised."""
    if current_thread() is not main_thread():
        return work()
    outcome: Future[None] = Future()

    def run() -> None:
        try:
            work()
            outcome.set_result(None)
        except BaseException as error:
            outcome.set_exception(error)

    Thread(target=run, name="ort-ops-compiler").start()
    return outcome.result()


def _provide(key: tuple[Any, ...], variant: Variant) -> None:
    with _loading:
        if key not in _loaded:
            _loaded[key] = _load(cached(f"{_toolchain()} {key}", partial(_build, variant)))


def _build(variant: Variant) -> bytes:
    # Importing Numba takes longer than loading every kernel of a model from the cache.
    from ort_ops.cpu.compiler import build_object

    return build_object(variant)


def _load(built: bytes) -> tuple[int, Any]:
    name, _, machine_code = built.partition(b"\0")
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    machine = llvm.Target.from_default_triple().create_target_machine(jit=True)
    engine = llvm.create_mcjit_compiler(llvm.parse_assembly("", llvm.create_context()), machine)
    engine.add_object_file(llvm.ObjectFileRef.from_data(machine_code))
    engine.finalize_object()
    return engine.get_function_address(name.decode()), engine


@cache
def _toolchain() -> str:
    """All that decides a kernel's machine code, but for the variant."""
    package = Path(__file__).parent
    sources = sorted([*package.glob("*.py"), *package.with_name("ops").glob("*.py")])
    digest = sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()
    host = (
        llvm.get_process_triple(),
        llvm.get_host_cpu_name(),
        llvm.get_host_cpu_features().flatten(),
    )
    settings = sorted(item for item in os.environ.items() if item[0].startswith("NUMBA_"))
    return f"cpu {digest} {version('numba')} {version('llvmlite')} {host} {settings}"
