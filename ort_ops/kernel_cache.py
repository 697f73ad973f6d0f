"""Compiled kernels on disk, shared between processes.

The cache only ever saves time: an entry that is damaged, or a folder that cannot be written, costs
a compile and nothing else.
"""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_DIGEST_BYTES = hashlib.sha256().digest_size


def folder() -> Path:
    default = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "ort-ops")
    return Path(os.path.expanduser(os.environ.get("ORT_OPS_CACHE_DIR") or default))


def cached(key: str, build: Callable[[], bytes]) -> bytes:
    """What `build` returns. `key` must cover all that the result depends on."""
    path = folder() / hashlib.sha256(key.encode()).hexdigest()
    if str(path).startswith("~"):  # No home: the working directory is not ours to load code from.
        return build()
    with suppress(OSError):
        entry = path.read_bytes()
        payload = entry[_DIGEST_BYTES:]
        if entry[:_DIGEST_BYTES] == _checksum(path, payload):
            return payload
    payload = build()
    with suppress(OSError):
        _write_atomically(path, _checksum(path, payload) + payload)
    return payload


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def _write_atomically(path: Path, contents: bytes) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as staging:
        staged = Path(staging, path.name)
        staged.write_bytes(contents)
        staged.replace(path)
