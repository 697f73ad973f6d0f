"""Runs conformance cases on either side."""

from collections.abc import Callable

import onnxruntime as ort

from ort_ops.conformance.case import Case
from ort_ops.conformance.edge_cases import edge_cases
from ort_ops.conformance.fused_cases import fused_cases
from ort_ops.conformance.onnx_cases import onnx_cases
from ort_ops.providers import CUDA
from ort_ops.runtime import bridge
from ort_ops.verification.subject import ExecutionError, NoKernelError, Subject, run_side

NO_KERNEL = "no kernel for this type"


def suites(provider: str) -> dict[str, list[Case]]:
    return {"onnx": list(onnx_cases()), "edge": [*edge_cases(), *fused_cases(provider == CUDA)]}


def check_ours(case: Case, provider: str) -> str | None:
    """What is wrong, if anything."""
    runs = bridge.statistics()["runs"]
    problem = _check(case, Subject(case.model, provider).our_session, case.error_words)
    # A right answer proves nothing by itself: without our library, the stock node gives it.
    if problem is None and case.judge and bridge.statistics()["runs"] == runs:
        return "our kernel did not run"
    return problem


def check_stock(case: Case, provider: str) -> str | None:
    """Where an error is due, any wording will do."""
    return _check(case, Subject(case.model, provider).stock_session, ())


def _check(
    case: Case, start: Callable[[], ort.InferenceSession], error_words: tuple[str, ...]
) -> str | None:
    try:
        (actual,) = run_side(start(), case.feeds).values()
    except NoKernelError:
        return NO_KERNEL
    except ExecutionError as error:
        message = str(error.__cause__ or error)
        if case.judge:
            return message
        missing = [word for word in error_words if word not in message]
        return f"the error does not say {missing[0]!r}: {message}" if missing else None
    return case.judge(actual) if case.judge else "it ran, where an error is due"
