"""Lets a process exit cleanly while daemon threads are running sessions.

A thread that comes back from ONNX Runtime after the interpreter has begun to shut down is killed
in the middle of C++ code, which aborts the process. So at exit we wait for the runs in progress and
allow no new ones. Until then, this costs a run nothing.
"""

import atexit
import sys
import threading
import time
from collections.abc import Iterator
from types import FrameType
from typing import Any

import onnxruntime

_POLL_SECONDS = 0.001


def finish_runs_at_exit(session_class: type) -> None:
    atexit.register(_LastHandler(session_class))


class _LastHandler:
    """Acts when `atexit` drops it, which is after every handler has been called.

    Those registered before it are called after it, and may need a worker thread's runs.
    """

    def __init__(self, session_class: type) -> None:
        self._session_class = session_class
        self._exiting = False  # A forked child may drop the handlers without calling them.

    def __call__(self) -> None:
        self._exiting = True

    def __del__(self) -> None:
        if self._exiting:
            _finish_runs(self._session_class)


def _finish_runs(session_class: Any) -> None:
    exiting = threading.get_ident()

    def native_session(session: Any) -> Any:
        if threading.get_ident() != exiting:
            raise SystemExit  # Ends the thread quietly, so that it can still be joined.
        return vars(session)["_sess"]

    # Every run reaches the native session through this attribute, whoever holds the method.
    session_class._sess = property(
        native_session, lambda session, value: vars(session).update(_sess=value)
    )
    ort_file = onnxruntime.InferenceSession.run.__code__.co_filename
    while any(
        frame.f_code.co_filename == ort_file
        and isinstance(frame.f_locals.get("self"), session_class)
        for thread, top in sys._current_frames().items()
        if thread != exiting
        for frame in _stack(top)
    ):
        time.sleep(_POLL_SECONDS)


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame is not None:
        yield frame
        frame = frame.f_back
