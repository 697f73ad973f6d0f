"""The drop-in session: what it takes, what it leaves untouched, and how it fails."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidProtobuf, NoSuchFile

import ort_ops
from ort_ops import providers
from ort_ops.providers import CPU, CUDA
from ort_ops.verification.arrays import run
from tests.graph.support import (
    assert_same_outputs,
    full_precision,
    our_kernels_run,
    parse,
    random_feeds,
    run_stock,
)
from tests.graph.test_files import weighted_model
from tests.tools.doc_examples import run_example

ROOT = Path(__file__).parent.parent
MODEL = weighted_model()
DATA = MODEL.SerializeToString()
FEEDS = random_feeds(MODEL)


def assert_works(session, model=MODEL):
    with our_kernels_run(times=1):
        outputs = run(session, FEEDS)
    assert_same_outputs(outputs, run_stock(model, FEEDS), model)


def save_external(path, **options):
    onnx.save(weighted_model(), path, save_as_external_data=True, location="data.bin", **options)


def python(code):
    command = [sys.executable, "-c", code]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=120)


@pytest.mark.parametrize("form", [str, Path, Path.read_bytes])
def test_it_takes_a_path_or_bytes(form, provider, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(DATA)
    session = ort_ops.InferenceSession(form(path), providers=[full_precision(provider)])
    assert isinstance(session, ort.InferenceSession)
    assert (session.report.provider, len(session.report.replaced)) == (provider, 1)
    assert_works(session)
    assert path.read_bytes() == DATA


def test_it_does_not_depend_on_the_file_once_loaded(provider, tmp_path):
    path = tmp_path / "model.onnx"
    path.write_bytes(DATA)
    options = ort.SessionOptions()
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
    session = ort_ops.InferenceSession(path, options, [full_precision(provider)])
    with path.open("r+b") as file:
        file.write(bytes(len(DATA)))
    assert_works(session)


@pytest.mark.parametrize("size_threshold", [0, 1024])
def test_external_data(size_threshold, provider, tmp_path):
    save_external(tmp_path / "model.onnx", size_threshold=size_threshold)
    assert_works(
        ort_ops.InferenceSession(tmp_path / "model.onnx", None, [full_precision(provider)])
    )


def test_external_data_beside_large_embedded_weights(provider, tmp_path):
    model = weighted_model()
    onnx.external_data_helper.set_external_data(model.graph.initializer[0], "data.bin")
    onnx.save(model, tmp_path / "model.onnx")
    assert_works(
        ort_ops.InferenceSession(tmp_path / "model.onnx", None, [full_precision(provider)])
    )


def test_linked_files_as_in_hugging_faces_cache(provider, tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshot"
    blobs.mkdir()
    snapshot.mkdir()
    save_external(snapshot / "model.onnx")
    for number, path in enumerate(list(snapshot.iterdir())):
        path.symlink_to(path.rename(blobs / str(number)))
    assert_works(
        ort_ops.InferenceSession(snapshot / "model.onnx", None, [full_precision(provider)])
    )


def test_external_data_beyond_two_gigabytes(tmp_path):
    rows, row = (1 << 19) + 1, np.arange(1024, dtype=np.float32)
    with (tmp_path / "data.bin").open("wb") as file:  # Sparse: only the last row takes space.
        file.seek((rows - 1) * row.nbytes)
        file.write(row.tobytes())
    model = parse("(int64[1] i) => (int64[1,1] y) { r = Gather(table, i) y = ArgMax<axis=1>(r) }")
    table = model.graph.initializer.add(
        name="table", data_type=onnx.TensorProto.FLOAT, dims=[rows, 1024]
    )
    table.data_location = onnx.TensorProto.EXTERNAL
    table.external_data.add(key="location", value="data.bin")
    (tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    session = ort_ops.InferenceSession(tmp_path / "model.onnx", providers=[CPU])
    with our_kernels_run(times=1):
        assert session.run(None, {"i": np.array([rows - 1])})[0].tolist() == [[1023]]


def test_external_data_still_cannot_leave_the_folder(tmp_path):
    save_external(tmp_path / "model.onnx")
    model = onnx.load(tmp_path / "model.onnx", load_external_data=False)
    for tensor in model.graph.initializer[::2]:
        tensor.external_data[0].value = "../data.bin"
    (tmp_path / "inner").mkdir()
    (tmp_path / "inner" / "model.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(Exception, match="escapes"):
        ort_ops.InferenceSession(tmp_path / "inner" / "model.onnx", providers=[CPU])


def test_every_option_reaches_the_session(provider):
    model = weighted_model()
    bias = np.arange(96, dtype=np.float32) / 96
    model.graph.initializer[1].CopyFrom(onnx.numpy_helper.from_array(bias, "bias"))
    shared = ort.OrtValue.ortvalue_from_numpy(bias)
    options = ort.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.add_session_config_entry("my.key", "my value")
    options.add_initializer("bias", shared)
    session = ort_ops.InferenceSession(DATA, options, [full_precision(provider)])
    for seen in (session._sess.session_options, session.get_session_options()):
        assert seen.intra_op_num_threads == 1
        assert seen.get_session_config_entry("my.key") == "my value"
    if provider == CPU:  # ORT ignores a shared initializer that lives on another device.
        assert_works(session, model)

    options = ort.SessionOptions()
    options.add_free_dimension_override_by_name("a", 3)
    assert ort_ops.InferenceSession(DATA, options, [provider]).get_inputs()[0].shape == [3, 96]


def test_the_users_options_are_unchanged_and_reusable(provider, tmp_path):
    save_external(tmp_path / "model.onnx")
    options = ort.SessionOptions()
    for source in (tmp_path / "model.onnx", DATA, tmp_path / "model.onnx"):
        assert_works(ort_ops.InferenceSession(source, options, [full_precision(provider)]))
    with pytest.raises(RuntimeError, match="does not have configuration"):
        options.get_session_config_entry("session.model_external_initializers_file_folder_path")
    stock = ort.InferenceSession(ort_ops.rewrite(MODEL).SerializeToString(), options, [CPU])
    with our_kernels_run(times=0):
        stock.run(None, FEEDS)


def test_a_sessions_options_suit_a_model_in_another_folder(tmp_path):
    options = None
    for name in "ab":
        (tmp_path / name).mkdir()
        path = tmp_path / name / "model.onnx"
        onnx.save(weighted_model(), path, save_as_external_data=True, location=name)
        session = ort_ops.InferenceSession(path, options, [CPU])
        assert_works(session)
        options = session.get_session_options()


def test_the_users_folder_for_external_data_counts(tmp_path):
    folder = tmp_path / "weights"
    folder.mkdir()
    save_external(folder / "model.onnx")
    path = (folder / "model.onnx").rename(tmp_path / "model.onnx")
    options = ort.SessionOptions()
    key = "session.model_external_initializers_file_folder_path"
    options.add_session_config_entry(key, str(folder))
    assert_works(ort_ops.InferenceSession(path, options, [CPU]))


@pytest.mark.parametrize("name", ["optimized.onnx", "optimized.ort"])
def test_a_saved_optimized_model_runs_without_our_library(name, tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / name)
    (node,) = ort_ops.InferenceSession(DATA, options, [CPU]).report.left
    assert "optimized_model_filepath" in node.reason
    stock = ort.InferenceSession(tmp_path / name, providers=[CPU])
    assert_same_outputs(run(stock, FEEDS), run_stock(MODEL, FEEDS), MODEL)


def test_options_read_from_the_model(monkeypatch):
    monkeypatch.setenv("ORT_LOAD_CONFIG_FROM_MODEL", "1")
    model = weighted_model()
    config = '{"session_options": {"intra_op_num_threads": 1}}'
    model.metadata_props.add(key="ort_config", value=config)
    session = ort_ops.InferenceSession(model.SerializeToString(), providers=[CPU])
    assert session.get_session_options().intra_op_num_threads == 1
    assert "read from the model" in session.report.left[0].reason


def test_providers_in_the_place_of_options():
    with pytest.raises(TypeError, match="sess_options"):
        ort_ops.InferenceSession(DATA, [CPU])


@pytest.mark.parametrize("declared", ["float[]", "float[rows,classes]"])
def test_outputs_have_the_shapes_that_stock_infers(declared, provider):
    data = parse(f"(float[3,4] x) => ({declared} y) {{ y = Softmax(x) }}").SerializeToString()
    for kind in (ort.InferenceSession, ort_ops.InferenceSession):
        assert kind(data, providers=[provider]).get_outputs()[0].shape == [3, 4]


def test_profiling_writes_one_file(tmp_path):
    options = ort.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = str(tmp_path / "profile")
    session = ort_ops.InferenceSession(DATA, options, [CPU])
    assert [Path(session.end_profiling())] == list(tmp_path.iterdir())


def test_the_two_step_route(provider):
    options = ort.SessionOptions()
    options.register_custom_ops_library(ort_ops.get_library_path())
    rewritten = ort_ops.rewrite(MODEL).SerializeToString()
    assert_works(ort.InferenceSession(rewritten, options, [full_precision(provider)]))
    session = ort_ops.InferenceSession(rewritten, options, [full_precision(provider)])
    assert "already rewritten" in session.report.replaced[0].reason
    assert_works(session)


def upper_case_model(domain):
    text = f"""(string[1] s, float[a,b] x) => (string[1] t, float[a,b] y) {{
        t = {domain}.StringUpper(s)
        y = Softmax(x)
    }}"""
    return parse(text, imports=f', "{domain}" : 1').SerializeToString()


def assert_upper_case(session):
    with our_kernels_run(times=1):
        text, _ = session.run(None, {"s": np.array(["a"]), "x": FEEDS["x"]})
    assert text.tolist() == ["A"]


def test_extensions_ops_need_no_extra_step(provider):
    assert_upper_case(
        ort_ops.InferenceSession(upper_case_model("ai.onnx.contrib"), None, [provider])
    )


def test_a_library_in_the_users_options_carries_over(provider, monkeypatch):
    import onnxruntime_extensions

    # Stands in for a library that we have never heard of.
    monkeypatch.setattr("ort_ops.session_options.EXTENSIONS_DOMAINS", frozenset())
    options = ort.SessionOptions()
    options.register_custom_ops_library(onnxruntime_extensions.get_library_path())
    model = upper_case_model("ai.onnx.contrib")
    assert_upper_case(ort_ops.InferenceSession(model, options, [provider]))


def test_set_providers_rewrites_again(provider):
    session = ort_ops.InferenceSession(DATA, providers=[CPU])
    session.set_providers([full_precision(provider)])
    assert session.report.provider == provider
    assert_works(session)


def test_the_default_provider_is_cuda_where_it_works():
    report = ort_ops.InferenceSession(DATA).report
    problem = providers.cuda_problem()
    assert report.provider == (CPU if problem else CUDA)
    assert (problem or "CUDA works") in str(report).splitlines()[0]


@pytest.fixture
def without_nvrtc(monkeypatch):
    monkeypatch.setattr(providers, "cuda_problem", lambda: "NVRTC is missing")


def test_cuda_alone_fails_with_what_is_missing(without_nvrtc):
    with pytest.raises(ort_ops.CudaUnavailableError, match="NVRTC is missing"):
        ort_ops.InferenceSession(DATA, providers=[CUDA])
    session = ort_ops.InferenceSession(DATA)
    with pytest.raises(ort_ops.CudaUnavailableError):
        session.set_providers([CUDA])
    assert_works(session)


def test_cuda_without_our_compiler_stays_stock(without_nvrtc, monkeypatch):
    monkeypatch.setattr(providers, "_stock_cuda_problem", lambda: None)
    (node,) = ort_ops.InferenceSession(DATA, providers=[CUDA, CPU]).report.left
    assert node.reason == "NVRTC is missing"


def test_cuda_then_the_cpu_uses_our_kernels_on_whichever_starts():
    assert_works(ort_ops.InferenceSession(DATA, providers=[full_precision(CUDA), CPU]))


@pytest.mark.gpu
def test_cuda_alone_does_not_fall_back_from_a_wrong_device():
    with pytest.raises(ort_ops.CudaUnavailableError):
        ort_ops.InferenceSession(DATA, providers=[(CUDA, {"device_id": 99})])


@pytest.mark.filterwarnings("ignore:Specified provider")
def test_another_first_provider_stays_stock():
    session = ort_ops.InferenceSession(DATA, providers=["OpenVINOExecutionProvider", CPU])
    assert "OpenVINO" in session.report.left[0].reason
    with our_kernels_run(times=0):
        session.run(None, FEEDS)


def test_the_ort_format_stays_stock(tmp_path):
    options = ort.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "model.ort")
    ort.InferenceSession(DATA, options, [CPU])
    for source in (tmp_path / "model.ort", (tmp_path / "model.ort").read_bytes()):
        session = ort_ops.InferenceSession(source, providers=[CPU])
        assert "stays stock" in str(session.report)
        assert_same_outputs(run(session, FEEDS), run_stock(MODEL, FEEDS), MODEL)


def test_bad_files_raise_orts_own_errors(tmp_path):
    with pytest.raises(NoSuchFile):
        ort_ops.InferenceSession(tmp_path / "missing.onnx")
    with pytest.raises(InvalidProtobuf):
        ort_ops.InferenceSession(DATA[:-99])
    with pytest.raises(TypeError):
        ort_ops.InferenceSession(MODEL)


@pytest.mark.parametrize("operand", ["shaped", "negated"], ids=["plain", "fused"])
def test_a_bad_axis_names_the_node_and_the_session_survives(operand, provider):
    model = parse(f"""(float[8] x, int64[n] shape) => (float[a,b,c] y) {{
        shaped = Reshape(x, shape)
        negated = Neg(shaped)
        [normalize] y = Softmax<axis = 2>({operand})
    }}""")
    session = ort_ops.InferenceSession(model.SerializeToString(), providers=[provider])
    x = np.zeros(8, np.float32)
    with pytest.raises(Exception, match=r"normalize.*axis 2 is out of range for rank 2"):
        session.run(None, {"x": x, "shape": np.array([2, 4])})
    (y,) = session.run(None, {"x": x, "shape": np.array([2, 2, 2])})
    assert (y == 0.5).all()


def test_a_bad_axis_of_a_known_rank_names_the_node_too(provider):
    model = parse("""(float[a,b] x) => (float[a,b] y) {
        negated = Neg(x)
        [normalize] p = Softmax<axis = 2>(negated)
        y = Sin(p)
    }""")
    with pytest.raises(Exception, match=r"normalize.*axis 2 is out of range for rank 2"):
        ort_ops.InferenceSession(model.SerializeToString(), providers=[provider]).run(None, FEEDS)


def test_importing_loads_no_back_end():
    result = python("""
import sys, ort_ops
ort_ops.InferenceSession, ort_ops.rewrite, ort_ops.get_library_path()
print(sorted({"cupy", "numba", "onnx_ir"} & sys.modules.keys()))
""")
    assert result.stdout.strip() == "[]", result.stderr


def test_every_public_name_exists():
    assert all(hasattr(ort_ops, name) for name in ort_ops.__all__)
    assert not hasattr(ort_ops, "missing")


def test_a_process_exits_cleanly_while_daemon_threads_run(provider):
    result = python(f"""
import atexit, threading
atexit.register(lambda: print(session.run(None, feeds)[0].shape))
import numpy as np, ort_ops
path = "models/ops/softmax-float32-opset13.onnx"
session = ort_ops.InferenceSession(path, providers=["{provider}"])
feeds = {{"x": np.ones((8, 64, 64), np.float32)}}
running = threading.Barrier(4)

def serve(run):
    run(None, feeds)
    running.wait()
    while True:
        run(None, feeds)

for _ in range(3):
    threading.Thread(target=serve, args=[session.run], daemon=True).start()
running.wait()
""")
    assert (result.returncode, result.stdout.strip()) == (0, "(8, 64, 64)"), result.stderr


@pytest.mark.parametrize("containing", ["print(session.report)", "register_custom_ops_library"])
def test_the_examples_in_the_manual_run(containing, monkeypatch):
    monkeypatch.chdir(ROOT)
    with our_kernels_run():
        run_example("usage.md", containing)
