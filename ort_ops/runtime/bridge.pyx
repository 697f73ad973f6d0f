# cython: language_level=3
# cython: c_string_type=bytes
# cython: c_string_encoding=utf8
"""The custom-op library that ORT loads. It knows no op by name: Python plans, and this replays."""

from cpython.ref cimport Py_INCREF, Py_XDECREF, PyObject
from cython.operator cimport dereference
from libc.stdint cimport int64_t
from libc.string cimport memset
from libcpp.atomic cimport atomic
from libcpp.deque cimport deque
from libcpp.memory cimport shared_ptr
from libcpp.mutex cimport mutex
from libcpp.pair cimport pair
from libcpp.string cimport string
from libcpp.unordered_map cimport unordered_map
from libcpp.vector cimport vector

from ort_ops.runtime.foreign cimport *

from contextlib import suppress
from threading import get_ident, main_thread

from ort_ops.errors import OrtOpsError
from ort_ops.runtime.builtin import SCHEMAS
from ort_ops.runtime.operators import Node, describe_error, registered

include "replay.pxi"
include "compute.pxi"
include "registration.pxi"
