"""Runs a model through ONNX Runtime's Python API, on its CUDA provider with the default options.

Usage: onnxruntime_cuda.py MODEL OUTPUT INPUT...

Each input is read from INPUT.npy. It prints a line at the first answer, and writes that to the file "output".
Then it obeys the commands "run WARM RUNS" and "save FILE", as native.c does.
"""

import sys
import time

import numpy as np
import onnxruntime


def main() -> None:
    model, output, *names = sys.argv[1:]
    inputs = {name: np.load(name + ".npy") for name in names}
    session = onnxruntime.InferenceSession(model, providers=["CUDAExecutionProvider"])
    if "CUDAExecutionProvider" not in session.get_providers():
        sys.exit("this Python's onnxruntime has no working CUDA provider")
    session.disable_fallback()
    result = session.run([output], inputs)[0]
    print(flush=True)
    result.tofile("output")
    for line in sys.stdin:
        command, *words = line.split()
        times = []
        if command == "save":
            result.tofile(words[0])
        else:
            for _ in range(int(words[0]) + int(words[1])):
                start = time.perf_counter_ns()
                result = session.run([output], inputs)[0]
                times.append(time.perf_counter_ns() - start)
            del times[: int(words[0])]
        print(*times, flush=True)


main()
