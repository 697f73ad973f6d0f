"""How far one array is from another, and where."""

from typing import NamedTuple

import numpy as np

from ort_ops.verification.arrays import is_float


class Tolerance(NamedTuple):
    """An element may be off by `atol + rtol * |expected|`."""

    rtol: float = 0.0
    atol: float | np.ndarray = 0.0


class Difference(NamedTuple):
    largest: float
    """The largest absolute difference; infinite if a NaN, an infinity or the shape differs."""
    wrong: int
    """How many elements are outside the tolerance."""
    problem: str | None
    """None if every element is within the tolerance."""


def compare(actual: np.ndarray, expected: np.ndarray, tolerance: Tolerance) -> Difference:
    """NaN equals NaN. Infinities, and whatever is not a float, must be equal."""
    if actual.shape != expected.shape:
        shapes = f"shape {list(actual.shape)}, expected {list(expected.shape)}"
        return Difference(np.inf, max(actual.size, expected.size), shapes)
    wrong = actual != expected
    if is_float(actual):
        got, wanted = actual.astype(np.float64), expected.astype(np.float64)
        with np.errstate(invalid="ignore", over="ignore"):
            distance = np.nan_to_num(abs(got - wanted), nan=np.inf, posinf=np.inf)
            distance = np.where((got == wanted) | (np.isnan(got) & np.isnan(wanted)), 0, distance)
            allowed = tolerance.atol + tolerance.rtol * abs(wanted)
            wrong = np.isinf(distance) | (distance > allowed)
    elif actual.dtype.kind in "iu":
        distance = np.maximum(abs(actual.astype(np.float64) - expected), wrong)
    else:
        distance = np.asarray(wrong, np.float64)
    largest, count = float(distance.max(initial=0)), int(np.count_nonzero(wrong))
    if not count:
        return Difference(largest, 0, None)
    worst = np.unravel_index(np.where(wrong, distance, -1).argmax(), actual.shape)
    return Difference(
        largest,
        count,
        f"{count:,} of {actual.size:,} elements differ; the worst, at "
        f"{[int(index) for index in worst]}, is {actual[worst]!s}, expected {expected[worst]!s}",
    )
