"""Builds the one compiled module; the rest of the package is declared in pyproject.toml."""

from Cython.Build import cythonize
from setuptools import Extension, setup

bridge = Extension(
    "ort_ops.runtime.bridge",
    ["ort_ops/runtime/bridge.pyx"],
    include_dirs=["ort_ops/runtime"],
    depends=["ort_ops/runtime/foreign.h"],
    language="c++",
    extra_compile_args=["-std=c++17", "-g0"],
    libraries=["dl"],
)
setup(ext_modules=cythonize([bridge], build_dir="build"))
