"""The model and the inputs that `verify` and `bench` run."""

import re
from pathlib import Path

import numpy as np

from ort_ops.ops.shapes import Shape
from ort_ops.verification.arrays import Feeds
from ort_ops.verification.feeds import InvalidInputError, load_feeds, to_ir
from ort_ops.verification.generation import generate_feeds
from ort_ops.verification.subject import Subject, failing_as


def load_workload(
    path: Path,
    provider: str | None,
    fuse: bool,
    exclude: list[str] | None,
    inputs: Path | None,
    dims: list[str] | None,
    shapes: list[str] | None,
    seed: int,
) -> tuple[Subject, Feeds]:
    if inputs and (dims or shapes):
        raise InvalidInputError("--dim and --shape are for generated inputs, not for --inputs")
    sizes = _parse(dims, r"\d{1,18}", "--dim takes NAME=N")
    whole_shapes = _parse(shapes, r"(\d{1,18}([,x]\d{1,18})*)?", "--shape takes INPUT=N,N")
    subject = Subject.open(path, provider, fuse=fuse, exclude=tuple(exclude or ()))
    with failing_as(f"{path} is malformed"):
        model = to_ir(subject.model)
    if inputs:
        return subject, load_feeds(inputs, model)
    with failing_as("cannot generate inputs"):
        lengths = {name: size for name, (size,) in sizes.items()}
        return subject, generate_feeds(model, lengths, whole_shapes, seed)


def input_shapes(feeds: Feeds) -> dict[str, Shape]:
    return {name: np.shape(value) for name, value in feeds.items()}


def describe(subject: Subject, feeds: Feeds) -> str:
    shapes = [f"{name} {list(shape)}" for name, shape in input_shapes(feeds).items()]
    # A decoder has two inputs for each layer.
    listed = ", ".join(shapes[:6]) + f" and {len(shapes) - 6} more" * (len(shapes) > 6)
    return f"On {subject.provider}, with {listed or 'no inputs'}"


def _parse(entries: list[str] | None, pattern: str, usage: str) -> dict[str, Shape]:
    parsed = {}
    for entry in entries or ():
        name, _, numbers = entry.rpartition("=")
        if not name or not re.fullmatch(pattern, numbers):
            raise InvalidInputError(f"{usage}, not {entry!r}")
        parsed[name] = tuple(map(int, re.findall(r"\d+", numbers)))
    return parsed
