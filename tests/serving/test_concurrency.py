import hashlib
from concurrent.futures import ThreadPoolExecutor

import onnxruntime
import pytest

import ort_ops
from tests.serving.support import (
    all_ops_model,
    assert_same_bits,
    feeds_of,
    finish,
    open_session,
    start_python,
)

THREADS = 16


def shapes_for(thread):
    """Some that all threads want at once, and some of each thread's own."""
    return [(3 + step % 2, 700 + step + thread % 4 * 50) for step in range(40)] + [(2, 600_000)]


@pytest.mark.parametrize("session_count", [1, 4])
def test_threads_get_the_bits_of_a_lone_run(provider, session_count):
    """On CUDA, each session has a stream of its own."""
    sessions = [open_session(provider) for _ in range(session_count)]

    def work(thread):
        session = sessions[thread % session_count]
        return [session.run(None, feeds_of(*shape)) for shape in shapes_for(thread)]

    with ThreadPoolExecutor(THREADS) as pool:
        together = list(pool.map(work, range(THREADS), timeout=900))
    for thread, results in enumerate(together):
        for actual, expected in zip(results, work(thread), strict=True):
            assert_same_bits(actual, expected)


def test_orts_parallel_executor_gets_the_same_bits(provider):
    options = onnxruntime.SessionOptions()
    options.execution_mode = onnxruntime.ExecutionMode.ORT_PARALLEL
    parallel = ort_ops.InferenceSession(all_ops_model(), options, [provider])
    feeds = feeds_of(3, 811)
    assert_same_bits(parallel.run(None, feeds), open_session(provider).run(None, feeds))


def test_processes_fill_one_cold_cache(provider, tmp_path):
    code = """
import hashlib
outputs = open_session(sys.argv[1]).run(None, feeds_of(3, 701))
print(hashlib.sha256(b"".join(map(bytes, outputs))).hexdigest())
"""
    processes = [start_python(code, provider, ORT_OPS_CACHE_DIR=tmp_path) for _ in range(3)]
    outputs = open_session(provider).run(None, feeds_of(3, 701))
    expected = hashlib.sha256(b"".join(map(bytes, outputs))).hexdigest()
    assert [finish(process).strip() for process in processes] == [expected] * 3
    assert all(entry.is_file() for entry in tmp_path.iterdir())
