import os
import subprocess
from pathlib import Path

import onnxruntime.capi
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import Fail

import ort_ops
from ort_ops import kernel_cache
from ort_ops.errors import OrtOpsError
from ort_ops.runtime import builtin
from tests.serving.support import assert_same_bits, feeds_of, finish, open_session, start_python

PRINT_RESULT = "print(open_session(sys.argv[1]).run(None, feeds_of(3, 701))[0][0, :3])"


def test_a_damaged_cache_is_repaired(provider, tmp_path):
    expected = finish(start_python(PRINT_RESULT, provider, ORT_OPS_CACHE_DIR=tmp_path))
    damaged = {}
    for number, entry in enumerate(tmp_path.iterdir()):
        intact = entry.read_bytes()
        damaged[entry] = [b"", intact[: len(intact) // 2], intact[:-99] + b"\x55" * 99][number % 3]
        entry.write_bytes(damaged[entry])
    assert len(damaged) >= 3
    assert finish(start_python(PRINT_RESULT, provider, ORT_OPS_CACHE_DIR=tmp_path)) == expected
    assert all(entry.read_bytes() != contents for entry, contents in damaged.items())


def test_a_cache_that_cannot_be_written_only_costs_compiles(tmp_path, monkeypatch):
    # Under a file, since permissions would not stop root.
    (tmp_path / "file").touch()
    monkeypatch.setenv("ORT_OPS_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert [kernel_cache.cached("key", build) for build in (b"a".upper, b"b".upper)] == [b"A", b"B"]


def test_an_account_with_no_home_keeps_no_cache_in_the_working_directory(tmp_path, monkeypatch):
    for name in ("HOME", "XDG_CACHE_HOME", "ORT_OPS_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(os, "getuid", lambda: 2**31 - 7)
    monkeypatch.chdir(tmp_path)
    assert kernel_cache.cached("key", b"a".upper) == b"A"
    assert not list(tmp_path.iterdir())


def test_a_cached_kernel_is_not_built_again(tmp_path, monkeypatch):
    monkeypatch.setenv("ORT_OPS_CACHE_DIR", str(tmp_path))
    assert [kernel_cache.cached("key", build) for build in (b"a".upper, b"b".upper)] == [b"A", b"A"]


def test_a_compile_failure_is_an_error_and_the_session_recovers(provider, monkeypatch):
    def fail(problem, aligned):
        raise OrtOpsError("a kernel failed to compile")

    session, feeds = open_session(provider), feeds_of(3, 1234)
    with monkeypatch.context() as patch:
        patch.setattr(builtin, "load_backend", lambda on_gpu: fail)
        with pytest.raises(Fail, match=r"node.*a kernel failed to compile"):
            session.run(None, feeds)
    assert_same_bits(session.run(None, feeds), open_session(provider).run(None, feeds))


def test_ctrl_c_during_a_first_compile_reaches_the_program(provider, tmp_path):
    code = """
import signal, time
from ort_ops import kernel_cache

write = kernel_cache._write_atomically
def interrupt(*arguments):
    kernel_cache._write_atomically = write
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(1)
kernel_cache._write_atomically = interrupt

signal.signal(signal.SIGINT, signal.default_int_handler)
session = open_session(sys.argv[1])
try:
    try:
        session.run(None, feeds_of(3, 701))
    except Exception:
        time.sleep(1)
except KeyboardInterrupt:
    print("interrupted", round(float(session.run(None, feeds_of(3, 701))[0].sum())))
"""
    output = finish(start_python(code, provider, ORT_OPS_CACHE_DIR=tmp_path))
    assert output.split() == ["interrupted", "3"]


@pytest.mark.parametrize(
    ("name", "stop"), [("SIGTERM", "SystemExit"), ("SIGINT", "KeyboardInterrupt")]
)
def test_what_a_signal_handler_raises_while_planning_reaches_the_program_once(name, stop):
    code = f"""
import signal, time
from ort_ops.runtime import builtin

calls = []
def handler(*arguments):
    calls.append(arguments)
    raise {stop}(7)
signal.signal(signal.{name}, handler)
builtin.load_backend = lambda on_gpu: signal.raise_signal(signal.{name})

session = open_session("CPUExecutionProvider")
try:
    try:
        session.run(None, feeds_of(3, 701))
    except Exception:
        time.sleep(0.1)
except {stop} as error:
    print(error, len(calls))
"""
    assert finish(start_python(code)).split() == ["7", "1"]


def test_an_earlier_exit_handler_may_wait_for_a_workers_run():
    code = """
import atexit, queue, threading

jobs, results = queue.Queue(), queue.Queue()
atexit.register(lambda: (jobs.put(feeds_of(3, 701)), print(results.get(timeout=60).shape)))
session = open_session("CPUExecutionProvider")

def work():
    feeds = jobs.get()
    results.put(session.run(None, feeds)[0])
threading.Thread(target=work, daemon=True).start()
"""
    assert finish(start_python(code)).strip() == "(3, 701)"


def test_a_program_without_python_gets_a_status(tmp_path):
    libraries = list(Path(onnxruntime.capi.__path__[0]).glob("libonnxruntime.so*"))
    if not libraries:
        pytest.skip("this onnxruntime has no C library")
    # Entries 2, 10 and 228 of OrtApi: GetErrorMessage, CreateSessionOptions and
    # RegisterCustomOpsLibrary_V2.
    source = r"""
    #include <dlfcn.h>
    #include <stdio.h>
    typedef void* (*Function)(void*, void*);
    int main(int count, char** paths) {
      Function* base = ((Function)dlsym(dlopen(paths[1], RTLD_NOW), "OrtGetApiBase"))(0, 0);
      Function* api = base[0]((void*)18, 0);
      void* options;
      api[10](&options, 0);
      void* status = api[228](options, paths[2]);
      puts(status ? api[2](status, 0) : "loaded");
    }
    """
    program = tmp_path / "program"
    subprocess.run(["gcc", "-xc", "-", "-o", program, "-ldl"], input=source, text=True, check=True)
    command = [program, libraries[0], ort_ops.get_library_path()]
    assert "Py" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
