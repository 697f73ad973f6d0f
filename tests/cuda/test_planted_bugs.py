"""The emulator earns its keep only if it notices bugs, so these plant some."""

import pytest

from ort_ops.cuda.source import kernel_source
from tests.cuda import emulator
from tests.cuda.conftest import HOST
from tests.cuda.regime_cases import REGIMES
from tests.program_cases import single

BUGS = {
    "an item too many": ("rows-lanes", "if (n < left)", "if (n <= left)"),
    "a lost tail": ("rows-peeled", "walker() < length * unit", "walker() + 1 < length * unit"),
    "a misaligned vector": ("rows-peeled", "head = -offset & mask", "head = offset & mask"),
    "an unmasked row": ("rows-lanes", "active ? arguments.length : 0", "arguments.length + 4"),
    "no barrier between warps": (
        "rows-block",
        "block_barrier();\n    merge_slots(states, slots, warps",
        "merge_slots(states, slots, warps",
    ),
    "mail read too early": ("columns-cluster", "  await_mail(bell);", ""),
    "mail miscounted": ("rows-cluster", "bell, count * sizeof", "bell, (count - 1) * sizeof"),
    "a block that has not started": ("rows-cluster", "if (Round == 0) cluster_await_start();", ""),
    "a copy still in flight": ("tiles-thread", "  finish_copies();", ""),
    "a part left out": ("columns-grid", "p < end; p +=", "p + 1 < end; p +="),
    "a slot of the wrong row": ("slabs-block", "= shared[first + e]", "= shared[first]"),
}


@pytest.mark.parametrize("bug", BUGS)
def test_a_planted_bug_is_caught(bug):
    regime, right, wrong = BUGS[bug]
    shape, schedule = REGIMES[regime]
    case = single("Softmax", "float32", shape, 1)
    HOST.check(case, schedule)

    def compile_with_bug(variant):
        source = kernel_source(variant)
        if right not in source:
            raise LookupError(f"the kernels no longer say {right!r}")
        return emulator.compile_source(source.replace(right, wrong))

    with pytest.raises(AssertionError, match=r"access|memory|barrier|Not equal|written"):
        HOST._replace(compiled=compile_with_bug).check(case, schedule)
