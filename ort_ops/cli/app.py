"""The commands and their arguments.

Each imports its module only when it runs, so that `--help` is quick and `doctor` starts even where
ONNX Runtime does not.
"""

import sys
from enum import StrEnum
from importlib.metadata import version
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from ort_ops.cli.output import one_line
from ort_ops.errors import OrtOpsError

CHECK_FAILED, BAD_INPUT = 1, 2

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class Provider(StrEnum):
    auto = "auto"
    cuda = "cuda"
    cpu = "cpu"

    @property
    def ort_name(self) -> str | None:
        return None if self is Provider.auto else f"{self.upper()}ExecutionProvider"


Model = Annotated[Path, Argument(metavar="MODEL", help="An .onnx file.", show_default=False)]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Fuse = Annotated[bool, Option(help="Let neighbouring nodes join our kernels.")]
Exclude = Annotated[
    list[str] | None, Option(metavar="NAME", help="A node or op type to leave stock. Repeatable.")
]
OnProvider = Annotated[Provider, Option(help="auto is CUDA where it works, else the CPU.")]
Inputs = Annotated[
    Path | None, Option(help="An .npz file or a test_data_set folder. By default, generated.")
]
Dims = Annotated[
    list[str] | None, Option(metavar="NAME=N", help="The size of a dynamic dimension. Repeatable.")
]
Shapes = Annotated[
    list[str] | None, Option(metavar="INPUT=N,N", help="The whole shape of an input. Repeatable.")
]
Seed = Annotated[int, Option(min=0, help="For generated inputs.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(version("ort-ops"))
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Faster Softmax, LogSoftmax, ArgMax and ReduceSum for ONNX Runtime.

    Exit status: 0 for yes, 1 for no, 2 for bad input.
    """


@app.command()
def inspect(model: Model, fuse: Fuse = True, exclude: Exclude = None, json: AsJson = False) -> None:
    """Show each node replaced, fused or left, and why.

    Needs no GPU. Exits with 1 if no node would use our kernels.

    Example: ort-ops inspect model.onnx
    """
    from ort_ops.cli.graph_commands import inspect_model

    _exit(inspect_model(model, fuse, exclude or [], json))


@app.command()
def rewrite(
    model: Model,
    output: Annotated[Path, Option("--output", "-o", help="The file to write.")],
    undo: Annotated[bool, Option("--undo", help="Put the stock nodes back.")] = False,
    fuse: Fuse = True,
    exclude: Exclude = None,
    json: AsJson = False,
) -> None:
    """Save a copy of the model that uses our ops.

    External data is copied to OUTPUT.data. The input is never changed.

    Example: ort-ops rewrite model.onnx -o fast.onnx
    """
    from ort_ops.cli.graph_commands import rewrite_model

    rewrite_model(model, output, undo, fuse, exclude or [], json)


@app.command()
def verify(
    model: Model,
    provider: OnProvider = Provider.auto,
    inputs: Inputs = None,
    dim: Dims = None,
    shape: Shapes = None,
    seed: Seed = 0,
    rtol: Annotated[float | None, Option(min=0, help="By default, set by type.")] = None,
    atol: Annotated[float | None, Option(min=0, help="By default, scaled to each output.")] = None,
    fuse: Fuse = True,
    exclude: Exclude = None,
    json: AsJson = False,
) -> None:
    """Check that every output matches stock ONNX Runtime's.

    On a mismatch it finds the first node that differs, and exits with 1.

    Example: ort-ops verify model.onnx --dim batch=8
    """
    from ort_ops.cli.verify import verify_model
    from ort_ops.cli.workload import load_workload

    subject, feeds = load_workload(
        model, provider.ort_name, fuse, exclude, inputs, dim, shape, seed
    )
    _exit(verify_model(subject, feeds, rtol, atol, json))


@app.command()
def bench(
    model: Model,
    provider: OnProvider = Provider.auto,
    inputs: Inputs = None,
    dim: Dims = None,
    shape: Shapes = None,
    seed: Seed = 0,
    rounds: Annotated[int, Option(min=3, help="Turns of at least 50 ms for each side.")] = 20,
    fuse: Fuse = True,
    exclude: Exclude = None,
    json: AsJson = False,
) -> None:
    """Time the model with our ops and with stock, in turn.

    Exits with 1 if there is no gain.

    Example: ort-ops bench model.onnx --dim batch=32 --dim sequence=512
    """
    from ort_ops.cli.bench import bench_model
    from ort_ops.cli.workload import load_workload

    subject, feeds = load_workload(
        model, provider.ort_name, fuse, exclude, inputs, dim, shape, seed
    )
    _exit(bench_model(subject, feeds, rounds, json))


@app.command()
def conformance(
    provider: OnProvider = Provider.auto,
    only: Annotated[
        str, Option("--only", "-k", metavar="TEXT", help="Run the cases whose names hold this.")
    ] = "",
    junit: Annotated[Path | None, Option(help="Also write JUnit XML to this file.")] = None,
    verbose: Annotated[bool, Option("--verbose", "-v", help="List every case.")] = False,
    json: AsJson = False,
) -> None:
    """Run ONNX's node tests and our edge cases, beside stock.

    Exits with 1 if one of ours fails; stock's failures are only shown.

    Example: ort-ops conformance --provider cuda --junit results.xml
    """
    from ort_ops.cli.conformance import run_conformance

    _exit(run_conformance(provider.ort_name, only, junit, verbose, json))


@app.command()
def doctor(json: AsJson = False) -> None:
    """Check the installation, and say how to fix it.

    Exits with 1 on an error. Having no GPU is not one.

    Example: ort-ops doctor --json
    """
    from ort_ops.cli.doctor import run_doctor

    _exit(run_doctor(json))


def _exit(passed: bool) -> None:
    raise typer.Exit(0 if passed else CHECK_FAILED)


def main() -> None:
    try:
        app(prog_name="ort-ops")
    except (OrtOpsError, OSError, MemoryError) as error:
        print(f"error: {one_line(str(error))}", file=sys.stderr)
        sys.exit(BAD_INPUT)
