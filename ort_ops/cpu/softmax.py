"""Softmax and LogSoftmax of a tile: a pass for the peaks, a pass for the sums, then the values."""

from collections.abc import Callable

from ort_ops.cpu.control import stack_array
from ort_ops.cpu.functions import log1p, reciprocal, softmax_exp
from ort_ops.cpu.mappings import Fold, Mapping
from ort_ops.cpu.monoids import FloatSum, Peak, State, SumBesideLargest
from ort_ops.cpu.partials import Partials
from ort_ops.cpu.sites import Site
from ort_ops.cpu.steps import evaluate
from ort_ops.cpu.values import Value, at_least
from ort_ops.cpu.variant import STASH_BYTES, Stash
from ort_ops.ops.dtypes import ITEMSIZE, compute_type


class Softmax:
    """A row's statistics are its peak and the sum of exp(x - peak).

    LogSoftmax keeps the peak's own term apart from that sum, because 1 + 1e-8 would round to 1
    and lose the peak's result.
    """

    def __init__(self, mapping: Mapping, position: int) -> None:
        self._mapping, self._variant = mapping, mapping.variant
        self._body = self._variant.body
        self._node = self._body.nodes[position]
        self._is_log = self._node.op == "LogSoftmax"
        self._dtype = dtype = compute_type(self._node.dtype)
        self._sum = (SumBesideLargest if self._is_log else FloatSum)(dtype, self._variant.long_rows)
        self._stack = stack_array(dtype, STASH_BYTES // ITEMSIZE[dtype])
        self._stashes = self._variant.stash is not Stash.NOWHERE
        self._stashes_input = self._stashes and not self._variant.input_is_plain
        # For each row: the peak, and the factor to apply or the logarithm to subtract.
        self._normalizers = mapping.new_table([dtype, dtype])
        self._partials = Partials(self._body, mapping.tile, 0, [dtype] * (2 + self._is_log))

    def measure(self) -> None:
        """Finds the statistics of this task's segments."""
        mapping, long_rows = self._mapping, self._variant.long_rows
        (peaks,) = mapping.fold(Fold([Peak(self._dtype, long_rows)], self._first_pass))
        terms = Fold([self._sum], lambda site: self._second_pass(site, *peaks.get(site)))
        (sums,) = mapping.fold(terms)
        for site in mapping.rows():
            statistics = peaks.get(site) + [total.astype(self._dtype) for total in sums.get(site)]
            if self._variant.split:
                self._partials.save(site, statistics)
            else:
                self._normalizers.write(site.row, self._normalizer(statistics))

    def merge_parts(self) -> None:
        for site in self._mapping.rows():
            peak, factor = self._normalizer(self._partials.merged(site, self._merge))
            if self._variant.stash is Stash.OUTPUT:
                # What this part stashed is relative to its own peak.
                own_peak = self._partials.of(self._mapping.tile.part).get(site)[0]
                factor = factor * self._exp(own_peak - peak)
            self._normalizers.write(site.row, [peak, factor])

    def result(self, site: Site) -> Value:
        if not (self._stashes_input if self._is_log else self._stashes):
            return self.result_from(site, site.load)
        peak, adjustment = self._normalizers.get(site)
        stashed = self._unstash(site)
        return stashed - peak - adjustment if self._is_log else stashed * adjustment

    def result_from(self, site: Site, load: Callable[[int], Value]) -> Value:
        """The result for any elements of `site`'s rows."""
        peak, adjustment = self._normalizers.get(site)
        shifted = self._input(load) - peak
        return shifted - adjustment if self._is_log else self._exp(shifted) * adjustment

    def _first_pass(self, site: Site) -> list[Value]:
        x = self._input(site.load)
        if self._stashes_input:
            self._stash(site, x)
        return [x]

    def _second_pass(self, site: Site, peak: Value) -> list[Value]:
        self._prefetch(site)
        shifted = (self._unstash(site) if self._stashes_input else self._input(site.load)) - peak
        term = self._exp(shifted)
        if self._stashes and not self._is_log:
            self._stash(site, term)
        return [term]

    def _prefetch(self, site: Site) -> None:
        """While exp keeps the core busy, memory delivers this tile's output and the next input."""
        walk = self._mapping.tile.row_walk
        stored = {operand for operand, _ in self._body.stores}
        for operand, stride in enumerate(walk.strides):
            if operand not in stored:
                site.prefetch(operand, walk.block * stride)
            elif self._body.stores_elements and self._variant.stash is not Stash.OUTPUT:
                site.prefetch(operand, 0)

    def _normalizer(self, statistics: State) -> State:
        peak, total, *largest = statistics
        return [peak, log1p(total + (largest[0] - 1)) if self._is_log else reciprocal(total)]

    def _merge(self, left: State, right: State) -> State:
        peak = at_least(left[0], right[0])
        return [peak, *self._sum.merge(self._rebased(left, peak), self._rebased(right, peak))]

    def _rebased(self, statistics: State, peak: Value) -> State:
        own_peak, *sums = statistics
        factor = self._exp(own_peak - peak)
        return [total * factor for total in sums]

    def _input(self, load: Callable[[int], Value]) -> Value:
        return evaluate(self._body, self._node.inputs, load, {})[0]

    def _exp(self, x: Value) -> Value:
        return softmax_exp(x, self._node.dtype)

    @property
    def _output(self) -> int:
        return self._body.stores[0][0]

    def _stash(self, site: Site, value: Value) -> None:
        if self._variant.stash is Stash.STACK:
            self._stack.at(site.stash_slot).store(value.spread(site.span.lanes))
        else:
            site.update(self._output, value)

    def _unstash(self, site: Site) -> Value:
        if self._variant.stash is Stash.STACK:
            return self._stack.at(site.stash_slot).load(site.span.lanes)
        return site.load(self._output)
