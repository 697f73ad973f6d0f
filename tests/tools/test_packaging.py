import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def test_a_wheel_built_from_the_sdist_works_outside_the_checkout(tmp_path):
    pytest.importorskip("build.__main__")
    pytest.importorskip("Cython")
    source, site = tmp_path / "source", tmp_path / "site"
    ignored = shutil.ignore_patterns(".*", "build", "dist", "*.egg-info", "*.so", "__pycache__")
    shutil.copytree(ROOT, source, ignore=ignored)
    subprocess.run(
        [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, source],
        env=os.environ | {"CFLAGS": "-O0", "CXXFLAGS": "-O0"},
        check=True,
    )
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
        packed = set(archive.namelist())
    needed = {
        str(path.relative_to(source))
        for path in (source / "ort_ops").rglob("*.*")
        if path.suffix not in (".pyx", ".pxi", ".pxd", ".h") or path.parent.name != "runtime"
    }
    assert "ort_ops/py.typed" in needed
    assert needed <= packed

    # The current folder comes first on the path, ahead of any editable install.
    command = [sys.executable, "-m", "ort_ops", "conformance", "--provider=cpu", "--only=sum_keep"]
    process = subprocess.run(command, cwd=site, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout + process.stderr
    assert "ours passes" in process.stdout
