"""Timing sessions against each other, in turn, so that a drifting machine slows them alike."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from time import perf_counter
from typing import NamedTuple

import numpy as np
import onnxruntime as ort

from ort_ops.verification.arrays import Feeds, bind, run

_TURN_SECONDS = 0.05


class Spread(NamedTuple):
    """The quartiles of some measurements."""

    low: float
    median: float
    high: float

    @classmethod
    def of(cls, samples: np.ndarray) -> "Spread":
        return cls(*np.quantile(samples, [0.25, 0.5, 0.75]).tolist())


def timing_options() -> ort.SessionOptions:
    options = ort.SessionOptions()
    # Or one session's idle threads would spin on the cores during the other's turn.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    return options


def repeatable_run(session: ort.InferenceSession, feeds: Feeds) -> Callable[[], object]:
    """One whole run, with inputs and outputs kept on the device, so that no copy is timed."""
    types = [value.type for value in (*session.get_inputs(), *session.get_outputs())]
    if any(kind == "tensor(string)" or not kind.startswith("tensor") for kind in types):
        return partial(run, session, feeds)  # These cannot be bound.
    device = "cuda" if session.get_providers()[0] == "CUDAExecutionProvider" else "cpu"
    names = [output.name for output in session.get_outputs()]
    return partial(session.run_with_iobinding, bind(session, feeds, names, device))


def time_in_turn(
    calls: Mapping[str, Callable[[], object]], rounds: Iterable[int]
) -> dict[str, np.ndarray]:
    """Seconds for each call, in each round."""
    for call in calls.values():
        call()  # Compiles kernels and grows arenas.
        _time_turn(call)
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for number in rounds:
        for name in reversed(list(calls)) if number % 2 else calls:
            seconds[name].append(_time_turn(calls[name]))
    return {name: np.array(samples) for name, samples in seconds.items()}


def _time_turn(call: Callable[[], object]) -> float:
    count, start = 0, perf_counter()
    while (elapsed := perf_counter() - start) < _TURN_SECONDS or not count:
        call()
        count += 1
    return elapsed / count
