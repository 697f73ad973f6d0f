"""`inspect` and `rewrite`: the commands that run nothing."""

from collections import Counter
from dataclasses import asdict
from pathlib import Path

from ort_ops.cli.output import print_json, print_table, say
from ort_ops.graph import Report, restore
from ort_ops.graph.rewriter import Settings, rewrite_in_place
from ort_ops.graph.traversal import all_nodes
from ort_ops.model_files import read_model, write_model
from ort_ops.ops.program import DOMAIN


def count_actions(report: Report) -> dict[str, int]:
    counts = Counter(node.action for node in report.nodes)
    return {action: counts[action] for action in ("replaced", "fused", "left")}


def summarize(report: Report) -> str:
    return ", ".join(f"{count} {action}" for action, count in count_actions(report).items())


def uses_our_kernels(report: Report) -> bool:
    return bool(report.replaced or report.fused)


def inspect_model(path: Path, fuse: bool, exclude: list[str], as_json: bool) -> bool:
    report = Report(rewrite_in_place(read_model(path), Settings.of(fuse, exclude)))
    if as_json:
        print_json({**count_actions(report), "nodes": [asdict(node) for node in report.nodes]})
    elif report.nodes:
        print_table(
            ("action", "node", "ops", "why"),
            (
                (
                    node.action,
                    f"{node.name} in {node.location}" if node.location else node.name,
                    node.op_type,
                    node.reason,
                )
                for node in report.nodes
            ),
        )
        say(summarize(report))
    else:
        say("The model has no Softmax, LogSoftmax, ArgMax or ReduceSum node.")
    return uses_our_kernels(report)


def rewrite_model(
    source: Path, target: Path, undo: bool, fuse: bool, exclude: list[str], as_json: bool
) -> None:
    model = read_model(source)
    if undo:
        counts = {"restored": sum(node.domain == DOMAIN for node in all_nodes(model))}
        model, summary = restore(model), f"{counts['restored']} restored"
    else:
        report = Report(rewrite_in_place(model, Settings.of(fuse, exclude)))
        counts, summary = count_actions(report), summarize(report)
    files = [str(path) for path in write_model(model, source, target)]
    if as_json:
        print_json({**counts, "files": files})
    else:
        say(f"Wrote {' and '.join(reversed(files))}: {summary}")
