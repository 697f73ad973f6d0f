"""Model-level regression tests."""

from collections.abc import Iterable

import onnxruntime as ort

from ort_ops.graph import Report
from ort_ops.verification.arrays import Feeds
from ort_ops.verification.comparison import compare_with_stock
from ort_ops.verification.subject import ModelSource, Subject


def assert_matches_stock(
    model: ModelSource,
    feeds: Feeds,
    *,
    provider: str | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    fuse: bool = True,
    exclude: Iterable[str] = (),
    sess_options: ort.SessionOptions | None = None,
) -> Report:
    """Runs a model with our ops and with stock ONNX Runtime, and compares every output.

    Args:
        model: A path, bytes or a `ModelProto`, rewritten or not.
        feeds: Arrays by input name, as for `run`; bfloat16 works too.
        provider: By default CUDA where it works, else the CPU.
        rtol: By default set by the narrowest float type in the model.
        atol: By default `rtol` times the median magnitude of each output.
        fuse: As for `ort_ops.rewrite`.
        exclude: As for `ort_ops.rewrite`.
        sess_options: For both sessions. They are not changed.

    Returns:
        Our session's report, to assert which nodes were replaced.

    Raises:
        AssertionError: Names each output that differs and its worst element, the first node that
            differs, and the side that is nearer to float64.
    """
    __tracebackhide__ = True
    names = (exclude,) if isinstance(exclude, str) else tuple(exclude)
    subject = Subject.open(model, provider, fuse=fuse, exclude=names, options=sess_options)
    comparison = compare_with_stock(subject, feeds, rtol, atol)
    if not comparison.matches:
        lines = [f"ort-ops differs from stock ONNX Runtime on {subject.provider}:"]
        lines += [f"  {each.name!r}: {each.problem}" for each in comparison.outputs if each.problem]
        raise AssertionError("\n".join([*lines, comparison.explain_mismatch()]))
    return comparison.report
