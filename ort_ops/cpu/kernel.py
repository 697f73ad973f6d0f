"""What a kernel does with one tile: the softmax, then a gather, a store or reductions."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from ort_ops.cpu.control import when
from ort_ops.cpu.formats import encode
from ort_ops.cpu.mappings import MAPPINGS, Fold
from ort_ops.cpu.monoids import Monoid, State, monoid_for
from ort_ops.cpu.partials import Partials
from ort_ops.cpu.sites import Site, Table
from ort_ops.cpu.softmax import Softmax
from ort_ops.cpu.steps import evaluate
from ort_ops.cpu.tiles import Tile
from ort_ops.cpu.values import Value, any_lane, constant, pack, select
from ort_ops.cpu.variant import Stage, Stash, Variant, scratch_fields


class TileKernel:
    def __init__(self, variant: Variant, tile: Tile) -> None:
        self._variant, self._body, self._tile = variant, variant.body, tile
        self._mapping = MAPPINGS[variant.direction](variant, tile)
        position = variant.body.softmax
        self._softmax = None if position is None else Softmax(self._mapping, position)

    def emit(self) -> None:
        body = self._body
        if self._softmax is not None:
            with self._stage(Stage.NORMALIZE):
                self._softmax.measure()
            if self._variant.split:
                with self._stage(Stage.CONSUME):
                    self._softmax.merge_parts()
        if body.gather is not None:
            with self._stage(Stage.CONSUME):
                self._gather(body.gather)
        elif body.stores_elements:
            with self._stage(Stage.CONSUME):
                for site in self._mapping.elements():
                    self._store(site, self._softmax_at(site))
        else:
            self._reduce()

    def _stage(self, stage: Stage) -> AbstractContextManager[None]:
        return when(self._tile.word("stage") == stage) if self._variant.split else nullcontext()

    def _softmax_at(
        self, site: Site, load: Callable[[int], Value] | None = None
    ) -> dict[int, Value]:
        softmax, position = self._softmax, self._body.softmax
        if softmax is None or position is None:
            return {}
        return {position: softmax.result_from(site, load) if load else softmax.result(site)}

    def _store(self, site: Site, given: dict[int, Value]) -> None:
        body = self._body
        values = evaluate(body, [node for _, node in body.stores], site.load, given)
        # Off the stack, values come from the output, or from an input that may be bound to it.
        rereads = body.stores_elements and self._variant.stash is not Stash.STACK
        write = site.update if rereads else site.store
        for (operand, _), value in zip(body.stores, values, strict=True):
            write(operand, encode(value, body.operand_types[operand]))

    def _reduce(self) -> None:
        body, mapping = self._body, self._mapping
        nodes = [body.nodes[position] for position in body.reductions]
        sources = [node.inputs[0] for node in nodes]
        monoids = [
            monoid_for(node, body.nodes[source].dtype, self._variant.long_rows)
            for node, source in zip(nodes, sources, strict=True)
        ]
        with self._stage(Stage.CONSUME):
            fold = Fold(monoids, partial(self._reduction_inputs, sources))
            tables = mapping.fold(fold) if monoids else []
            totals = (
                self._hand_over(monoids, tables)
                if self._variant.split
                else [table.get for table in tables]
            )
        with self._stage(Stage.FINISH):
            for site in mapping.rows():
                reductions = zip(body.reductions, monoids, totals, strict=True)
                self._store(
                    site, {node: monoid.result(total(site)) for node, monoid, total in reductions}
                )

    def _hand_over(
        self, monoids: list[Monoid], tables: list[Table]
    ) -> list[Callable[[Site], State]]:
        """Saves this part's totals. Returns what merges all parts', in the next launch."""
        merges: list[Callable[[Site], State]] = []
        # The softmax has the first fields, so the reductions count from the end.
        field = scratch_fields(self._body)
        for monoid, table in zip(monoids, tables, strict=True):
            field -= len(table.columns)
            partials = Partials(
                self._body, self._tile, field, [column.dtype for column in table.columns]
            )
            for site in self._mapping.rows():
                partials.save(site, table.get(site))
            merges.append(partial(partials.merged, merge=monoid.merge))
        return merges

    def _reduction_inputs(self, sources: list[int], site: Site) -> list[Value]:
        body = self._body
        if self._variant.reads_ahead:
            for operand in range(len(body.operand_types) - len(body.stores)):
                site.prefetch(operand, self._mapping.read_ahead(operand))
        return evaluate(body, sources, site.load, self._softmax_at(site))

    def _gather(self, position: int) -> None:
        body, tile = self._body, self._tile
        data, indices = body.nodes[position].inputs
        length = tile.word("row_length")
        for site, rows in self._mapping.picks():
            (index,) = evaluate(body, [indices], site.load, {})
            index = index.astype("int64")
            index = select(index < 0, index + length, index)
            faulty = any_lane((index < 0) | (index >= length))
            with when(faulty):
                tile.fault_flag.store(constant(1))
            with when(~faulty):
                load = partial(self._load_picked, rows, index)
                (picked,) = evaluate(body, [data], load, self._softmax_at(rows, load))
                self._store(site, {position: picked})

    def _load_picked(self, rows: Site, index: Value, operand: int) -> Value:
        stride = self._tile.element_walk.strides[operand]
        lanes = range(rows.span.lanes)
        return pack([rows.address(operand, n).at(index[n] * stride).load() for n in lanes])
