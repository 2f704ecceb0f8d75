"""The baseline in NVIDIA's Python API: copy, execute_async_v3, copy, synchronize.

    python_api.py CUDART LEAN_RUNTIME PLAN HOST_CODE

It prints an empty line when the plan is open, and then answers the commands
setup (of one lane), plain and save as native.c does.
"""

import ctypes
import importlib
import sys
import time
from ctypes import byref, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any

TO_DEVICE, TO_HOST, NON_BLOCKING = 1, 2, 1


def import_tensorrt(library: str) -> Any:
    """Imports the bindings, which take the library already loaded under its soname."""
    ctypes.CDLL(library)
    try:
        # The package tensorrt_lean only re-exports this one.
        return importlib.import_module("tensorrt_lean_bindings")
    except ModuleNotFoundError:
        return importlib.import_module("tensorrt_lean")


def check(code: int) -> None:
    """Stops at a CUDA error."""
    if code:
        raise SystemExit(f"Python baseline: CUDA error {code}")


class Lane:
    """An execution context with its stream and its pinned and device buffers."""

    def __init__(self, cudart: ctypes.CDLL, engine: Any, words: list[str]) -> None:
        self.cudart = cudart
        self.context = engine.create_execution_context()
        self.stream = c_void_p()
        check(cudart.cudaStreamCreateWithFlags(byref(self.stream), NON_BLOCKING))
        _, output, size, count, *rest = words
        self.size = int(size)
        self.output, device = self.bind(output, self.size)
        self.download = self.copy_arguments(self.output, device, self.size, TO_HOST)
        self.uploads = []
        for _ in range(int(count)):
            name, path, rank, *rest = rest
            shape, rest = [int(n) for n in rest[: int(rank)]], rest[int(rank) :]
            data = Path(path).read_bytes()
            if not self.context.set_input_shape(name, shape):
                raise SystemExit(f"Python baseline: {name} cannot be {shape}")
            host, device = self.bind(name, len(data))
            ctypes.memmove(host, data, len(data))
            self.uploads.append(self.copy_arguments(device, host, len(data), TO_DEVICE))

    def bind(self, name: str, size: int) -> tuple[c_void_p, c_void_p]:
        """Gives a tensor its pinned and its device memory."""
        host, device = c_void_p(), c_void_p()
        check(self.cudart.cudaHostAlloc(byref(host), c_size_t(size), 0))
        check(self.cudart.cudaMalloc(byref(device), c_size_t(size)))
        if not self.context.set_tensor_address(name, device.value):
            raise SystemExit(f"Python baseline: cannot bind {name}")
        return host, device

    def copy_arguments(
        self, to: c_void_p, source: c_void_p, size: int, kind: int
    ) -> tuple[object, ...]:
        """Converts the arguments of a copy once, so that the loop does not."""
        return to, source, c_size_t(size), c_int(kind), self.stream

    def plain(self, runs: int) -> list[int]:
        """Returns the nanoseconds of each run."""
        copy, wait = self.cudart.cudaMemcpyAsync, self.cudart.cudaStreamSynchronize
        execute, now = self.context.execute_async_v3, time.perf_counter_ns
        uploads, download = self.uploads, self.download
        stream, handle = self.stream, self.stream.value
        times = []
        for _ in range(runs):
            before = now()
            code = 0
            for upload in uploads:
                code |= copy(*upload)
            queued = execute(handle)
            code |= copy(*download)
            code |= wait(stream)
            times.append(now() - before)
            check(code)
            if not queued:
                raise SystemExit("Python baseline: execute_async_v3 failed")
        return times

    def save(self, path: str) -> None:
        """Writes the output, and wipes it."""
        Path(path).write_bytes(ctypes.string_at(self.output, self.size))
        ctypes.memset(self.output, 0, self.size)


def main() -> None:
    """Opens the plan and answers commands."""
    cudart_path, library, plan, host_code = sys.argv[1:]
    trt = import_tensorrt(library)
    cudart = ctypes.CDLL(cudart_path)
    check(cudart.cudaGetDeviceCount(byref(c_int())))
    logger = trt.Logger(trt.Logger.ERROR)
    runtime = trt.Runtime(logger)
    runtime.engine_host_code_allowed = host_code == "true"
    engine = runtime.deserialize_cuda_engine(Path(plan).read_bytes())
    if engine is None:
        raise SystemExit(f"Python baseline: cannot load {plan}")
    print(flush=True)
    lane = None
    for line in sys.stdin:
        command, *words = line.split()
        times = []
        if command == "setup":
            lane = Lane(cudart, engine, words)
        elif lane and command == "plain":
            lane.plain(int(words[0]))
            times = lane.plain(int(words[1]))
        elif lane and command == "save":
            lane.save(words[0])
        else:
            raise SystemExit(f"Python baseline: cannot {command}")
        print(*times, flush=True)


if __name__ == "__main__":
    main()
