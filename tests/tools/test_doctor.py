import json
import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import onnxruntime
import pytest
from cuda import pathfinder

from ort_ops.cli import doctor


def findings(outcome):
    return {finding["check"]: finding for finding in outcome.json["findings"]}


def test_trial_launch(cli, provider):
    found = findings(cli("doctor", "--json"))
    assert found[f"{provider.removesuffix('ExecutionProvider')} launch"]["status"] == "ok"
    assert onnxruntime.__version__ in found["ONNX Runtime"]["detail"]


def test_both_builds_of_ort(cli, tmp_path, monkeypatch):
    for name in ("onnxruntime", "onnxruntime_gpu"):
        folder = tmp_path / f"{name}-1.30.0.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1.30.0\n")
    monkeypatch.syspath_prepend(tmp_path)
    status, out, _ = cli("doctor")
    assert status == 1
    assert "pip uninstall -y onnxruntime onnxruntime-gpu && pip install onnxruntime-gpu" in out


@pytest.mark.parametrize(
    ("packages", "status", "words"),
    [
        (["cupy-cuda12x", "cupy-cuda13x"], "error", "pip install cupy-cuda13x"),
        (["nvidia-cublas", "nvidia-cublas-cu12"], "warning", "CUDA 13 build"),
        (["onnxruntime", "onnxruntime-extensions"], "warning", "pip install onnxruntime-gpu"),
    ],
)
def test_package_conflicts(packages, status, words):
    (problem,) = [each for each in doctor.check_packages(dict.fromkeys(packages, "1")) if each.fix]
    assert problem.status == status
    assert words in problem.fix


def test_ort_built_for_cuda_12(cli, monkeypatch):
    monkeypatch.setattr(onnxruntime, "cuda_version", "12.8")
    outcome = cli("doctor", "--json")
    assert outcome.status == 1
    assert "built for CUDA 12.8" in findings(outcome)["ONNX Runtime"]["detail"]


def test_missing_and_outdated_libraries(monkeypatch):
    def load(name):
        if name in ("nvrtc", "cudnn"):
            raise pathfinder.DynamicLibNotFoundError(name)
        return SimpleNamespace(
            abs_path=f"/lib{name}.so.{ {'cublas': 12, 'curand': 10}.get(name, 13) }"
        )

    monkeypatch.setattr(pathfinder, "load_nvidia_dynamic_lib", load)
    found = {each.check: each for each in doctor.check_cuda_libraries()}
    statuses = [found[name].status for name in ("nvrtc", "cublas", "cudnn", "cudart", "curand")]
    assert statuses == ["error", "error", "warning", "ok", "ok"]
    assert ".[cuda]" in found["nvrtc"].fix


def test_an_old_driver(cli, monkeypatch):
    monkeypatch.setattr("cupy.cuda.runtime.driverGetVersion", lambda: 12040)
    driver = findings(cli("doctor", "--json"))["driver"]
    assert (driver["status"], driver["detail"]) == ("error", "supports CUDA 12.4, not 13")


def test_starts_where_ort_does_not(tmp_path):
    # What uninstalling one of two builds leaves behind.
    (tmp_path / "onnxruntime").mkdir()
    (tmp_path / "onnxruntime" / "__init__.py").touch()
    (tmp_path / "file").touch()
    search_path = [tmp_path, Path(doctor.__file__).parents[2], os.environ.get("PYTHONPATH", "")]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(map(str, search_path)),
        "ORT_OPS_CACHE_DIR": str(tmp_path / "file" / "cache"),
    }
    command = [sys.executable, "-m", "ort_ops", "doctor", "--json"]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    found = {each["check"]: each for each in json.loads(process.stdout)["findings"]}
    assert process.returncode == 1
    assert "does not load" in found["ONNX Runtime"]["detail"]
    assert found["kernel cache"]["status"] == "warning"
