"""`verify`: is the model still right?"""

from math import isfinite

from ort_ops.cli.graph_commands import count_actions, summarize, uses_our_kernels
from ort_ops.cli.output import print_json, print_table, say
from ort_ops.cli.workload import describe, input_shapes
from ort_ops.verification.arrays import Feeds
from ort_ops.verification.comparison import OutputComparison, compare_with_stock
from ort_ops.verification.subject import Subject


def verify_model(
    subject: Subject, feeds: Feeds, rtol: float | None, atol: float | None, as_json: bool
) -> bool:
    comparison = compare_with_stock(subject, feeds, rtol, atol)
    if as_json:
        print_json(
            {
                "matches": comparison.matches,
                "provider": subject.provider,
                **count_actions(comparison.report),
                "inputs": input_shapes(feeds),
                "outputs": [_to_json(output) for output in comparison.outputs],
                "first_difference": comparison.culprit and comparison.culprit._asdict(),
            }
        )
        return comparison.matches

    say(f"{describe(subject, feeds)}: {summarize(comparison.report)}\n")
    print_table(
        ("output", "type", "shape", "largest difference", "result"),
        (
            (name, dtype, list(shape), f"{largest:.3g}", "FAIL" if problem else "match")
            for name, dtype, shape, largest, problem, _ in comparison.outputs
        ),
    )
    for output in comparison.outputs:
        if output.problem:
            say(f"{output.name}: {output.problem}")
        elif output.near_ties:
            say(
                f"{output.name}: {output.near_ties:,} indices differ, each between near-tied scores"
            )
    if not comparison.matches:
        say(comparison.explain_mismatch())
    elif uses_our_kernels(comparison.report):
        say("Every output matches stock.")
    else:
        say("Every output matches stock, but no node uses our kernels.")
    return comparison.matches


def _to_json(output: OutputComparison) -> dict[str, object]:
    largest = output.largest_difference
    return output._asdict() | {"largest_difference": largest if isfinite(largest) else None}
