"""`conformance`: ONNX's node tests and our edge cases, ours beside stock."""

from collections import Counter
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from ort_ops.cli.output import one_line, print_json, print_table, progress, say
from ort_ops.conformance.runner import NO_KERNEL, check_ours, check_stock, suites
from ort_ops.errors import OrtOpsError
from ort_ops.verification.subject import resolve_provider

_DETAIL_WIDTH = 110


class Result(NamedTuple):
    suite: str
    name: str
    our_problem: str | None
    stock_problem: str | None


def run_conformance(
    provider: str | None, only: str, junit: Path | None, verbose: bool, as_json: bool
) -> bool:
    provider = resolve_provider(provider)
    cases = [
        (suite, case)
        for suite, members in suites(provider).items()
        for case in members
        if only in case.name
    ]
    if not cases:
        raise OrtOpsError(f"no case has {only!r} in its name")
    if junit:
        junit.write_bytes(b"")  # Fails now, and not after the whole run.
    # All of ours first: a fault in one of stock's kernels would spoil the GPU's context.
    ours = [check_ours(case, provider) for _, case in progress(cases, "ort-ops")]
    stock = [check_stock(case, provider) for _, case in progress(cases, "stock")]
    results = [
        Result(suite, case.name, *(problem and one_line(problem) for problem in problems))
        for (suite, case), *problems in zip(cases, ours, stock, strict=True)
    ]
    if junit:
        _to_junit(results, provider).write(junit, encoding="utf-8", xml_declaration=True)
    if as_json:
        print_json(
            {
                "passed": not any(ours),
                "provider": provider,
                "suites": _totals(results),
                "cases": [result._asdict() for result in results],
            }
        )
    else:
        _print_results(results, provider, verbose)
    return not any(ours)


def _totals(results: list[Result]) -> dict[str, dict[str, int]]:
    totals: dict[str, dict[str, int]] = {}
    for result in results:
        total = totals.setdefault(result.suite, Counter())
        total["cases"] += 1
        total["ours_passed"] += result.our_problem is None
        total["stock_passed"] += result.stock_problem is None
        total["stock_no_kernel"] += result.stock_problem == NO_KERNEL
    return totals


def _print_results(results: list[Result], provider: str, verbose: bool) -> None:
    rows = [
        (
            name,
            "FAIL" if ours else "pass",
            "FAIL" if stock else "pass",
            ours or (stock or "")[: None if verbose else _DETAIL_WIDTH],
        )
        for _, name, ours, stock in results
        if verbose or ours or stock
    ]
    if rows:
        print_table(("case", "ours", "stock", "failure"), rows)
    for suite, total in _totals(results).items():
        say(
            f"{suite} cases on {provider}: ours passes {total['ours_passed']} of {total['cases']},"
            f" stock {total['stock_passed']}"
            + f" (it has no kernel for {total['stock_no_kernel']})"
            * bool(total["stock_no_kernel"])
        )


def _to_junit(results: list[Result], provider: str) -> ElementTree.ElementTree:
    """Only our results count as failures; stock's go in each case's output."""
    root = ElementTree.Element("testsuites", name="ort-ops conformance")
    elements = {
        suite: ElementTree.SubElement(
            root,
            "testsuite",
            name=f"{provider}.{suite}",
            tests=str(total["cases"]),
            failures=str(total["cases"] - total["ours_passed"]),
        )
        for suite, total in _totals(results).items()
    }
    for suite, name, ours, stock in results:
        case = ElementTree.SubElement(
            elements[suite], "testcase", classname=f"{provider}.{suite}", name=name
        )
        if ours:
            ElementTree.SubElement(case, "failure", message=ours)
        ElementTree.SubElement(case, "system-out").text = f"stock: {stock or 'passes'}"
    return ElementTree.ElementTree(root)
