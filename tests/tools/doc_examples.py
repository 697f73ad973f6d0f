"""The code in docs/, so that tests run exactly what users read."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"


def python_example(page, containing):
    blocks = re.findall(r"```python\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)
    (block,) = [block for block in blocks if containing in block]
    return block


def run_example(page, containing):
    """Returns the example's variables."""
    variables = {"__name__": "example"}
    exec(compile(python_example(page, containing), page, "exec"), variables)
    return variables
