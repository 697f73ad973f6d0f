"""Turns the times that benchmarks.gpu saved into the table and the chart of docs/benchmarks.md.

python -m benchmarks.report results.csv docs/time-over-floor.svg
"""

import argparse
import csv

import matplotlib.pyplot as plt
from matplotlib.ticker import NullFormatter

# Name, colour and marker; the markers tell the peers apart without colour.
_ENGINES = {
    "stock": ("Stock ORT", "#D55E00", "s"),
    "torch": ("PyTorch", "#E69F00", "^"),
    "compile": ("torch.compile", "#009E73", "D"),
    "ours": ("ort-ops", "#0050A0", "o"),
}
_TIE = 1.05


def print_table(rows: list[dict[str, str]]) -> None:
    print("| Case | MB | Floor | ort-ops | Stock ORT | PyTorch | torch.compile | Lead |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|")
    for row in rows:
        floor, ours, *peers = (
            float(row[key]) for key in ("floor", "ours", "stock", "torch", "compile")
        )
        lead = min(peers) / ours
        verdict = " (behind)" if lead < 1 / _TIE else " (tie)" if lead < _TIE else ""
        times = " | ".join(f"{time:.1f}" for time in (int(row["bytes"]) / 1e6, floor, ours, *peers))
        print(f"| {row['case']} | {times} | {lead:.2f}{verdict} |")


def draw_chart(rows: list[dict[str, str]], path: str) -> None:
    plt.rcParams["svg.fonttype"] = "none"
    figure, axes = plt.subplots(figsize=(8, 1.2 + 0.19 * len(rows)), layout="constrained")
    names = [row["case"] for row in rows]
    for engine, (label, colour, marker) in _ENGINES.items():
        ratios = [float(row[engine]) / float(row["floor"]) for row in rows]
        axes.scatter(ratios, names, 22, colour, marker=marker, label=label, zorder=3)
    ticks = [1, 2, 5, 10, 20, 50, 100]
    axes.set(
        xscale="log", ylim=(len(rows), -1), xlabel="Time over the memory floor (lower is better)"
    )
    axes.set_xticks(ticks, [f"{tick}x" for tick in ticks])
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.axvline(1, color="black", linewidth=0.8)
    axes.tick_params(axis="y", labelsize=8)
    axes.grid(color="#e6e6e6")
    figure.legend(loc="outside upper center", ncols=len(_ENGINES), frameon=False, reverse=True)
    figure.savefig(path, metadata={"Date": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("times", help="a CSV file with every engine's times")
    parser.add_argument("chart", help="where to write the chart of the single ops")
    arguments = parser.parse_args()
    with open(arguments.times) as file:
        rows = list(csv.DictReader(file))
    print_table(rows)
    draw_chart([row for row in rows if row["suite"] == "shapes"], arguments.chart)


if __name__ == "__main__":
    main()
