"""Where ORT finds the custom-op library."""

from ort_ops.runtime import bridge


def get_library_path() -> str:
    """The path to give to `SessionOptions.register_custom_ops_library`."""
    return bridge.__file__
