"""One small problem for every way in which the kernels can be scheduled."""

from typing import NamedTuple

from ort_ops.cuda.schedule import Schedule


class Regime(NamedTuple):
    shape: tuple
    """The axis is 1. Vectors hold four elements, so that any float type can use them."""
    schedule: Schedule


def _rows(length, *arguments, peel=False, rows=5):
    return Regime((rows, length), Schedule("ROWS", *arguments, peel=peel))


def _columns(length, inner, *arguments):
    return Regime((2, length, inner), Schedule("COLUMNS", *arguments))


def _slabs(length, inner, *arguments):
    return Regime((3, length, inner), Schedule("SLABS", *arguments, peel=True))


def _tiles(shape, items, lanes, teams, tile_rows):
    return Regime(shape, Schedule("TILES", 1, items, lanes, teams, tile_rows=tile_rows))


# The arguments are vector, items, lanes, teams, then parts and spread.
REGIMES = {
    "rows-thread": _rows(7, 1, 4, 1, 32, rows=45),
    "rows-lanes": _rows(52, 4, 2, 8, 4),
    "rows-peeled": _rows(101, 4, 4, 8, 4, peel=True),
    "rows-block": _rows(2503, 4, 8, 96, 2, peel=True),
    "rows-streamed": _rows(1501, 4, 2, 64, 1, peel=True),
    "rows-cluster": _rows(1603, 4, 2, 64, 1, 4, "CLUSTER", peel=True),
    "rows-cluster-streamed": _rows(1500, 4, 2, 32, 1, 2, "CLUSTER"),
    "rows-grid": _rows(3001, 4, 2, 64, 1, 3, "GRID", peel=True),
    "columns-thread": _columns(11, 44, 4, 4, 1, 16),
    "columns-lanes": _columns(37, 20, 4, 8, 5, 4),
    "columns-streamed": _columns(131, 7, 1, 4, 6, 5),
    "columns-cluster": _columns(75, 12, 4, 4, 5, 4, 4, "CLUSTER"),
    "columns-grid": _columns(203, 12, 4, 2, 7, 4, 9, "GRID"),
    "tiles-thread": _tiles((171, 5), 8, 1, 32, 64),
    "tiles-lanes": _tiles((9, 27, 3), 8, 4, 8, 12),
    "tiles-warps": _tiles((3, 301, 3), 4, 64, 2, 3),
    "slabs-block": _slabs(161, 3, 4, 4, 11, 3),
    "slabs-cluster": _slabs(301, 6, 4, 2, 10, 6, 4, "CLUSTER"),
    "slabs-grid": _slabs(503, 5, 4, 2, 9, 5, 3, "GRID"),
}
