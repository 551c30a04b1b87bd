"""Sessions: a network in onnxruntime, bound to buffers and tested against the reference."""

import ctypes
import functools
import os
import warnings
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from nextpix.errors import NextpixError
from nextpix.runtime import network_call
from nextpix.runtime.buffers import aligned_zeros
from nextpix.runtime.network import Network, Port
from nextpix.runtime.onnxruntime_c import runtime

_RunFunction = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 8)
_REFERENCE_UNFINISHED = -1


class Session:
    """For one thread at a time. Fill `inputs`, call `run` or `run_network`, and read `outputs`."""

    def __init__(self, network: Network, capacity: int, row_step: int) -> None:
        self.network = network
        input_ports, output_ports = network.ports()
        ports = input_ports + output_ports
        buffers = [aligned_zeros((capacity, port.width), port.dtype) for port in ports]
        self.inputs, self.outputs = buffers[: len(input_ports)], buffers[len(input_ports) :]
        self._names = [
            (ctypes.c_char_p * len(group))(*(port.name.encode() for port in group))
            for group in (input_ports, output_ports)
        ]
        session = runtime().create_session(network.serialise())
        tensors = [
            runtime().create_tensor(buffer, port.shape(rows))
            for rows in range(row_step, capacity + 1, row_step)
            for port, buffer in zip(ports, buffers, strict=True)
        ]
        weakref.finalize(self, _release, os.getpid(), session, tensors).atexit = False
        names = [number for group in self._names for number in (ctypes.addressof(group), len(group))]
        self.handles = np.array([runtime().run_address, session, *names, row_step, 0, *tensors], np.int64)
        self.uses_reference = not self._agrees_with_reference()
        if self.uses_reference:
            _warn_once(runtime().version)
            self._switch_to_reference()

    def run(self, rows: int) -> None:
        network_call.run_network_once(self.handles, rows)
        self.raise_failure()

    def raise_failure(self) -> None:
        status, self.handles[network_call.STATUS] = int(self.handles[network_call.STATUS]), 0
        if status == _REFERENCE_UNFINISHED:
            raise NextpixError("the reference network was interrupted")
        runtime().check(status)

    def _agrees_with_reference(self) -> bool:
        # onnxruntime picks its kernel by the count of rows. A few distinct rows, repeated, keep this quick.
        random = np.random.default_rng(0)
        ports = self.network.ports()[0]
        probes = [_probe_rows(port, random).astype(port.dtype) for port in ports]
        expected = self.network.evaluate(*probes)
        capacity = len(self.inputs[0])
        for rows in sorted({1, min(40, capacity), capacity}):
            order = np.arange(rows, rows + capacity) % len(probes[0])
            for buffer, probe in zip(self.inputs, probes, strict=True):
                buffer[:] = probe[order]
            self.run(rows)
            pairs = zip(self.outputs, expected, strict=True)
            if not all(np.array_equal(got[:rows], wanted[order[:rows]]) for got, wanted in pairs):
                return False
        return True

    def _switch_to_reference(self) -> None:
        network, handles, inputs, outputs = self.network, self.handles, self.inputs, self.outputs
        bytes_per_step = 8 * (len(inputs) + len(outputs))

        def run(_session: int, _options: int, _names: int, tensors: int, *_: int) -> int:
            steps = (tensors - handles[network_call.TENSORS :].ctypes.data) // bytes_per_step + 1
            rows = steps * handles[network_call.ROW_STEP]
            try:
                results = network.evaluate(*(buffer[:rows] for buffer in inputs))
                for buffer, result in zip(outputs, results, strict=True):
                    buffer[:rows] = result
            except BaseException:  # ctypes would swallow it and return garbage
                return _REFERENCE_UNFINISHED
            return 0

        self._callback = _RunFunction(run)
        handles[network_call.RUN] = ctypes.cast(self._callback, ctypes.c_void_p).value or 0


def _probe_rows(port: Port, random: np.random.Generator) -> np.ndarray:
    (lowest, highest), width = port.extremes, port.width
    middle, spread = (lowest + highest) // 2, (highest - lowest) // 8
    return np.vstack(
        [
            np.full((2, width), [[lowest], [highest]]),
            random.choice([lowest, highest], (7, width)),
            random.integers(lowest, highest, (7, width), endpoint=True),
            random.integers(middle - spread, middle + spread, (7, width), endpoint=True),
        ]
    )


@functools.cache
def _warn_once(version: str) -> None:
    warnings.warn(
        f"onnxruntime {version} computes wrong results on this CPU, so nextpix uses its own reference "
        "instead. Your data is safe, but coding is much slower. Try another version of onnxruntime.",
        RuntimeWarning,
        stacklevel=1,
    )


def _release(creator: int, session: int, tensors: list[int]) -> None:
    if os.getpid() == creator:  # releasing a session that was inherited through fork can hang
        runtime().release(session, tensors)


@functools.lru_cache(maxsize=16)
def _idle_sessions(network: Network, capacity: int, row_step: int, process: int) -> list[Session]:
    return []


@contextmanager
def borrow_session(network: Network, capacity: int, row_step: int = 16) -> Iterator[Session]:
    """A session that no other thread is using. `capacity` is a multiple of `row_step`.

    Runs are rounded up to `row_step` rows, so stale rows pass through the network too.
    """
    idle = _idle_sessions(network, capacity, row_step, os.getpid())
    try:
        session = idle.pop()
    except IndexError:
        session = Session(network, capacity, row_step)
    yield session
    session.raise_failure()
    idle.append(session)
