"""The few calls of onnxruntime's C API that nextpix needs. Kernels can call `Run` without the GIL."""

import ctypes
import functools
import importlib.util
import os
import threading
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper

from nextpix.errors import NextpixError
from nextpix.runtime import forks

_API_VERSION = 16
# Places in the OrtApi table, which only ever grows at its end.
_SLOTS = {
    "GetErrorMessage": 2,
    "CreateEnv": 3,
    "DisableTelemetryEvents": 6,
    "CreateSessionFromArray": 8,
    "Run": 9,
    "CreateSessionOptions": 10,
    "DisableMemPattern": 17,
    "DisableCpuMemArena": 19,
    "SetIntraOpNumThreads": 24,
    "SetInterOpNumThreads": 25,
    "CreateTensorWithDataAsOrtValue": 49,
    "CreateCpuMemoryInfo": 69,
    "ReleaseStatus": 93,
    "ReleaseSession": 95,
    "ReleaseValue": 96,
}
_LOG_ERRORS_ONLY = 3

# Held across a fork, so that no child inherits onnxruntime's own locks in the middle of a set-up.
_setup_lock = threading.RLock()
forks.locks_inside_calls.append(_setup_lock)


class Runtime:
    def __init__(self) -> None:
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
        library = ctypes.CDLL(str(_library_path()))
        library.OrtGetApiBase.restype = ctypes.POINTER(ctypes.c_void_p)
        base = library.OrtGetApiBase()
        self._table = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.c_uint32)(base[0])(
            _API_VERSION
        )
        self.version = ctypes.CFUNCTYPE(ctypes.c_char_p)(base[1])().decode()
        self.run_address = self._table[_SLOTS["Run"]]
        self._env = self._create("CreateEnv", _LOG_ERRORS_ONLY, b"nextpix")
        self.check(self._call("DisableTelemetryEvents", self._env))
        self._memory = self._create("CreateCpuMemoryInfo", 0, 0)
        self._options = self._create("CreateSessionOptions")
        self.check(self._call("SetIntraOpNumThreads", self._options, 1))
        self.check(self._call("SetInterOpNumThreads", self._options, 1))
        for slower_than_malloc in ("DisableMemPattern", "DisableCpuMemArena"):
            self.check(self._call(slower_than_malloc, self._options))

    def _call(self, name: str, *arguments: Any) -> int:
        # Every argument is an integer or a pointer, so one machine word stands for them all.
        prototype = ctypes.CFUNCTYPE(ctypes.c_void_p, *[ctypes.c_void_p] * len(arguments))
        return prototype(self._table[_SLOTS[name]])(*arguments) or 0

    def _create(self, name: str, *arguments: Any) -> int:
        handle = ctypes.c_void_p()
        self.check(self._call(name, *arguments, ctypes.byref(handle)))
        return handle.value or 0

    def check(self, status: int) -> None:
        if status:
            message = ctypes.string_at(self._call("GetErrorMessage", status)).decode(errors="replace")
            self._call("ReleaseStatus", status)
            raise NextpixError(f"onnxruntime {self.version} failed: {message}")

    def create_session(self, graph: bytes) -> int:
        with _setup_lock:
            return self._create("CreateSessionFromArray", self._env, graph, len(graph), self._options)

    def create_tensor(self, buffer: np.ndarray, shape: list[int]) -> int:
        """A tensor over the start of `buffer`, which the caller keeps alive."""
        lengths = (ctypes.c_int64 * len(shape))(*shape)
        element = helper.np_dtype_to_tensor_dtype(buffer.dtype)
        description = (buffer.ctypes.data, buffer.nbytes, lengths, len(shape), element)
        return self._create("CreateTensorWithDataAsOrtValue", self._memory, *description)

    def release(self, session: int, tensors: list[int]) -> None:
        with _setup_lock:
            for tensor in tensors:
                self._call("ReleaseValue", tensor)
            self._call("ReleaseSession", session)


_one_runtime = functools.cache(Runtime)


def runtime() -> Runtime:
    with _setup_lock:
        return _one_runtime()


def _library_path() -> Path:
    spec = importlib.util.find_spec("onnxruntime")
    if spec and spec.origin:
        for pattern in ("libonnxruntime.*", "onnxruntime.dll"):
            for path in (Path(spec.origin).parent / "capi").glob(pattern):
                return path
    raise NextpixError("onnxruntime's library was not found; run `pip install --upgrade onnxruntime`")
