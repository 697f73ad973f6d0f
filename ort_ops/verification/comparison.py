"""Ours against stock, on every output of a model."""

from typing import NamedTuple

from ort_ops.graph import Report, rewrite
from ort_ops.verification.arrays import Feeds
from ort_ops.verification.localization import Culprit, find_culprit
from ort_ops.verification.subject import Subject, run_side
from ort_ops.verification.ties import is_near_tie
from ort_ops.verification.tolerances import Tolerances, as_array, narrowest_float


class OutputComparison(NamedTuple):
    name: str
    dtype: str
    shape: tuple[int, ...]
    largest_difference: float
    problem: str | None
    """In it, "expected" is stock's value."""
    near_ties: int = 0
    """Indices that differ from stock's, but point at a score that matches."""


class Comparison(NamedTuple):
    report: Report
    outputs: list[OutputComparison]
    culprit: Culprit | None

    @property
    def matches(self) -> bool:
        return not any(output.problem for output in self.outputs)

    def explain_mismatch(self) -> str:
        if self.culprit:
            return str(self.culprit)
        return (
            "No node differs once intermediate values are made outputs, which stops ONNX Runtime's"
            " own fusions: the difference comes from one of those."
        )


def compare_with_stock(
    subject: Subject, feeds: Feeds, rtol: float | None = None, atol: float | None = None
) -> Comparison:
    subject = subject.seeded()
    # One session at a time, since each holds the weights.
    stock = run_side(subject.stock_session(), feeds)
    session = subject.our_session()
    ours, report = run_side(session, feeds), session.report
    del session
    rewritten = rewrite(subject.model, fuse=subject.fuse, exclude=subject.exclude)
    tolerances = Tolerances(narrowest_float(rewritten, subject.provider), rtol, atol)
    outputs = []
    for name, value in ours.items():
        array, (largest, wrong, problem) = as_array(value), tolerances.compare(value, stock[name])
        output = OutputComparison(name, array.dtype.name, array.shape, largest, problem)
        if problem and is_near_tie(subject, feeds, name, value, stock[name], tolerances):
            output = output._replace(problem=None, near_ties=wrong)
        outputs.append(output)
    comparison = Comparison(report, outputs, None)
    if comparison.matches:
        return comparison
    return comparison._replace(culprit=find_culprit(subject, rewritten, feeds, tolerances))
