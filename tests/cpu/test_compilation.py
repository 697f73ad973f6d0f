"""What the compiler emits, for this host and for others, and how kernels are cached."""

import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import llvmlite.binding as llvm
import pytest

from ort_ops.cpu.compiler import compile_kernel
from ort_ops.cpu.loader import kernel_address
from tests.cpu.layouts import LAYOUTS, variant_of
from tests.program_cases import single

PRELUDE = """
import sys
from tests.cpu.replay import check
from tests.program_cases import single
case = single("Softmax", "float16", (43, 301), 1)
"""
HOSTS = {
    "AVX2": ("x86_64-linux-gnu", "x86-64-v3"),
    "AVX-512": ("x86_64-linux-gnu", "x86-64-v4"),
    "NEON": ("aarch64-linux-gnu", "generic"),
}
# What each op's main loop must hold, on each of those hosts.
MULTIPLY_ADDS = r"vfmadd\w+ps.*%ymm", r"vfmadd\w+ps.*%zmm", r"fmla\s+v\d+\.4s"
VECTOR_INSTRUCTIONS = {
    "Softmax": MULTIPLY_ADDS,
    "LogSoftmax": MULTIPLY_ADDS,
    "ArgMax": (r"vcmp\w+ps.*%ymm", r"vcmp\w+ps.*%zmm", r"fcmg[et]\s+v\d+\.4s"),
    "ReduceSum": (r"vaddps.*%ymm", r"vaddps.*%[yz]mm", r"fadd\s+v\d+\.4s"),
}
SCALAR_ARITHMETIC = r"v(fmadd\w+|add|max|u?comi)ss|(fmadd|fadd|fcmp)\s+s\d|expf"


def python(cache, *arguments, **environment):
    environment = os.environ | {"ORT_OPS_CACHE_DIR": str(cache)} | environment
    root = Path(__file__).parents[2]
    done = subprocess.run(
        [sys.executable, *arguments], cwd=root, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.parametrize("op", VECTOR_INSTRUCTIONS)
def test_kernels_are_vector_code_for_each_instruction_set(op, layout, dtype):
    kernel = compile_kernel(variant_of(single(op, dtype, LAYOUTS[layout], 1)))
    portable = re.sub(r"^target .*$", "", kernel.inspect_llvm(), flags=re.MULTILINE)
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    for (triple, cpu), instruction in zip(HOSTS.values(), VECTOR_INSTRUCTIONS[op], strict=True):
        machine = llvm.Target.from_triple(triple).create_target_machine(cpu)
        assembly = machine.emit_assembly(llvm.parse_assembly(portable))
        assert re.search(instruction, assembly), cpu
        assert not re.search(SCALAR_ARITHMETIC, assembly), cpu


def test_a_host_without_vector_extensions_gets_the_same_answers(tmp_path):
    tests = "tests/cpu/test_steps.py::test_casts[{}]"
    selected = [tests.format("float16"), tests.format("float32")]
    selected.append("tests/cpu/test_layouts.py::test_other_types[Softmax-float16]")
    arguments = ["-m", "pytest", "-q", "-p", "no:cacheprovider", *selected]
    assert "3 passed" in python(tmp_path, *arguments, NUMBA_CPU_NAME="generic")


def test_a_later_process_loads_the_kernel_without_numba(tmp_path):
    script = PRELUDE + "check(case); print('numba' in sys.modules)"
    assert [python(tmp_path, "-c", script) for _ in range(2)] == ["True", "False"]


def test_ctrl_c_during_the_first_compile_leaves_things_usable(tmp_path):
    script = (
        PRELUDE
        + """
import os, signal, threading, time

def interrupt():
    while "numba" not in sys.modules:
        time.sleep(0.001)
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
threading.Thread(target=interrupt).start()
try:
    check(case)
except KeyboardInterrupt:
    check(case)
    print("recovered")
"""
    )
    assert python(tmp_path, "-c", script) == "recovered"


def test_threads_that_want_one_kernel_share_it():
    variant = variant_of(single("ArgMax", "int16", (5, 300), 1, select_last_index=True))
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(kernel_address, [variant] * 8))) == 1
