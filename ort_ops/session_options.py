"""Private copies of a user's `SessionOptions`, which a session is free to add to."""

import ctypes
import os
from collections.abc import Collection
from pathlib import Path

import onnxruntime
from onnx import TensorProto, helper
from onnxruntime.capi import _pybind_state

from ort_ops.runtime.library import get_library_path

EXTENSIONS_DOMAINS = frozenset({"ai.onnx.contrib", "com.microsoft.extensions"})
_DATA_FOLDER = "session.model_external_initializers_file_folder_path"


def copy_options(options: onnxruntime.SessionOptions | None) -> onnxruntime.SessionOptions:
    """Holds every setting, but for providers and custom-op libraries.

    Most settings cannot be read from Python. A session hands back a copy of all of them, though,
    and one of an empty model that is never initialized takes a few milliseconds.
    """
    if options is None:
        return onnxruntime.SessionOptions()
    value = helper.make_tensor_value_info("x", TensorProto.FLOAT, [])
    model = helper.make_model(
        helper.make_graph([], "empty", [value], [value]),
        ir_version=7,
        opset_imports=[helper.make_opsetid("", 13)],
    )
    carrier = _pybind_state.InferenceSession(options, model.SerializeToString(), False, False)
    if options.enable_profiling:
        Path(carrier.end_profiling()).unlink(missing_ok=True)
    return carrier.session_options


def set_default_data_folder(options: onnxruntime.SessionOptions, folder: str) -> None:
    """Says where the external data of a model in memory is, unless the user already has."""
    try:
        options.get_session_config_entry(_DATA_FOLDER)
    except RuntimeError:
        options.add_session_config_entry(_DATA_FOLDER, folder)


def register_libraries(options: onnxruntime.SessionOptions, domains: Collection[str]) -> None:
    """Registers our library, and those that may hold the ops of the third-party `domains`."""
    paths = [get_library_path()]
    if not EXTENSIONS_DOMAINS.isdisjoint(domains):
        import onnxruntime_extensions

        paths.append(onnxruntime_extensions.get_library_path())
    if not EXTENSIONS_DOMAINS.issuperset(domains):
        paths += _loaded_libraries()
    for path in dict.fromkeys(map(os.path.realpath, paths)):
        options.register_custom_ops_library(path)


def _loaded_libraries() -> list[str]:
    """Options do not tell which libraries were registered with them, but they keep them loaded."""
    mappings = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    entries = (line.split(maxsplit=5) for line in mappings)
    files = {entry[5] for entry in entries if len(entry) == 6 and "x" in entry[1]}
    # By address, since a library also answers for the symbols of those that it links to.
    libraries = {_entry_point(path): path for path in sorted(files)}
    return [path for address, path in libraries.items() if address]


def _entry_point(path: str) -> int | None:
    try:
        library = ctypes.CDLL(path, os.RTLD_NOLOAD | os.RTLD_LAZY)
        return ctypes.cast(library.RegisterCustomOps, ctypes.c_void_p).value
    except (OSError, AttributeError):  # No library, or not one of custom ops.
        return None
