"""Printing. Names come from models, so nothing printed is read as markup or terminal control."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

from rich import box
from rich.console import Console
from rich.progress import track
from rich.table import Column, Table
from rich.text import Text

Item = TypeVar("Item")

_COLOURS = {
    "green": ("ok", "pass", "match", "replaced", "fused"),
    "yellow": ("left", "warning"),
    "red": ("FAIL", "error"),
}
_STYLES = {word: colour for colour, words in _COLOURS.items() for word in words}
_PIPE_WIDTH = 10_000


def one_line(text: str) -> str:
    return _escaped(" ".join(text.split()))


def say(text: str) -> None:
    print(one_line(text))


def print_json(document: dict[str, Any]) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    columns = (Column(header, overflow="fold") for header in headers)
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*(Text(_escaped(str(cell)), _STYLES.get(str(cell), "")) for cell in row))
    console = Console()
    # One line for each row in a pipe, so that grep works.
    (console if console.is_terminal else Console(width=_PIPE_WIDTH)).print(table)
    print()


def progress(items: Sequence[Item], description: str) -> Iterable[Item]:
    """Draws only between items, since a drawing thread would disturb timings."""
    console = Console(stderr=True)
    if not console.is_terminal:
        return items
    return track(items, description, console=console, transient=True, auto_refresh=False)


def _escaped(text: str) -> str:
    # Not the report's own helper: importing that loads onnx, which `doctor` must do without.
    return text if text.isprintable() else repr(text)[1:-1]
