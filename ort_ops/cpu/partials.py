"""Passes the totals of split rows from one launch to the next, through scratch memory."""

from collections.abc import Callable, Sequence

from ort_ops.cpu.control import Variables, loop
from ort_ops.cpu.monoids import State
from ort_ops.cpu.sites import Site, Table
from ort_ops.cpu.tiles import Tile
from ort_ops.cpu.values import Value, constant
from ort_ops.cpu.variant import scratch_fields
from ort_ops.ops.problem import Body


class Partials:
    """Each part has its own slots, merged in order, so threads cannot change a result."""

    def __init__(self, body: Body, tile: Tile, first_field: int, dtypes: Sequence[str]) -> None:
        self._tile, self._fields = tile, scratch_fields(body)
        self._columns = list(enumerate(dtypes, first_field))

    def of(self, part: Value) -> Table:
        tile = self._tile
        assert tile.scratch is not None
        first = (tile.number * tile.word("parts") + part) * self._fields
        pitch = tile.word("table_pitch")
        return Table(
            [tile.scratch.at((first + field) * pitch).view(dtype) for field, dtype in self._columns]
        )

    def save(self, site: Site, total: State) -> None:
        self.of(self._tile.part).write(site.row, total)

    def merged(self, site: Site, merge: Callable[[State, State], State]) -> State:
        total = Variables(self.of(constant(0)).get(site))
        for part in loop(1, self._tile.word("parts")):
            total.set(merge(total.get(), self.of(part).get(site)))
        return total.get()
