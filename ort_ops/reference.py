"""The oracle: what each op returns, in NumPy, with float64 and exact integers.

Float results come back as float64, whatever the input's type. `axes` is one axis or several;
negative and repeated ones are allowed, and none at all means every axis.
"""

from collections.abc import Sequence
from math import prod

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

Axes = int | Sequence[int] | None


def softmax(x: np.ndarray, axes: Axes = -1) -> np.ndarray:
    """A row that holds NaN or +inf, or only -inf, is all NaN."""
    return np.exp(log_softmax(x, axes))


def log_softmax(x: np.ndarray, axes: Axes = -1) -> np.ndarray:
    if x.ndim == 0:
        raise ValueError("a softmax needs rank 1 or more")
    row_axes = _normalize(axes, x.ndim)
    if x.size == 0:
        return x.astype(np.float64)
    last_axes = range(-len(row_axes), 0)
    moved = np.moveaxis(x.astype(np.float64), row_axes, last_axes)
    rows = moved.reshape(-1, prod(x.shape[axis] for axis in row_axes))
    with np.errstate(invalid="ignore", over="ignore"):
        largest = rows.max(axis=1, keepdims=True)
        shifted = rows - np.where(np.isfinite(largest), largest, np.nan)
        # Leaving one maximum out of the sum keeps the digits of results that are close to zero.
        others = np.exp(shifted)
        np.put_along_axis(others, rows.argmax(axis=1, keepdims=True), 0.0, axis=1)
        result = shifted - np.log1p(others.sum(axis=1, keepdims=True))
    return np.moveaxis(result.reshape(moved.shape), last_axes, row_axes)


def argmax(
    x: np.ndarray, axis: int = 0, keepdims: bool = True, select_last_index: bool = False
) -> np.ndarray:
    """NaN counts as largest. An empty axis is an error, unless the result is empty too."""
    axis = normalize_axis_index(axis, x.ndim)
    if 0 in x.shape[:axis] + x.shape[axis + 1 :]:
        return np.zeros(x.shape, np.int64).sum(axis, keepdims=bool(keepdims))
    values = x if x.dtype.kind in "iu" else x.astype(np.float64)
    if select_last_index:
        indices = x.shape[axis] - 1 - np.flip(values, axis).argmax(axis, keepdims=bool(keepdims))
    else:
        indices = values.argmax(axis, keepdims=bool(keepdims))
    return np.asarray(indices, np.int64)


def reduce_sum(x: np.ndarray, axes: Axes = None, keepdims: bool = True) -> np.ndarray:
    """Integers keep their type: the exact sum is clamped to it once, at the end."""
    row_axes = _normalize(axes, x.ndim)
    if x.dtype.kind in "iu":
        exact = np.asarray(x.astype(object).sum(row_axes, keepdims=bool(keepdims)), object)
        limits = np.iinfo(x.dtype)
        clamped = [min(max(total, limits.min), limits.max) for total in exact.flat]
        return np.array(clamped, x.dtype).reshape(exact.shape)
    with np.errstate(invalid="ignore", over="ignore"):
        # NumPy adds strided rows one by one; the extra digits keep that from showing in float64.
        totals = x.astype(np.float64).sum(row_axes, np.longdouble, keepdims=bool(keepdims))
        return np.asarray(totals, np.float64)


def _normalize(axes: Axes, rank: int) -> tuple[int, ...]:
    chosen = normalize_axis_tuple(() if axes is None else axes, rank, allow_duplicate=True)
    return tuple(sorted(set(chosen) or range(rank)))
