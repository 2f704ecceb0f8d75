"""Compiles each src/NAME.cu to NAME.ptx: build_kernels.py NVRTC_PACKAGE_DIR OUT_DIR.

With the NVRTC that Taskfile.yml pins, the output is the same byte for byte.
"""

import ctypes
import sys
from pathlib import Path

# The oldest GPU and driver that a supported TensorRT runs on: Kepler, and CUDA 11.0, whose PTX is 7.0.
# A driver refuses a later version by its number alone, and the kernels use nothing that came after.
ARCHITECTURE = "compute_35"
PTX_VERSION = "7.0"
# Without fused multiply-adds, boxes overlap exactly as they do in Go.
OPTIONS = [f"--gpu-architecture={ARCHITECTURE}", "--fmad=false"]


def read(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> str:
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, text)
    return text.value.decode()


def build(nvrtc: ctypes.CDLL, source: Path, out: Path) -> None:
    program = ctypes.c_void_p()
    nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), source.read_bytes(), source.name.encode(), 0, None, None
    )
    options = (ctypes.c_char_p * len(OPTIONS))(*(o.encode() for o in OPTIONS))
    status = nvrtc.nvrtcCompileProgram(program, len(options), options)
    log = read(nvrtc, program, "ProgramLog").strip()
    if status or log:  # A warning is an error.
        sys.exit(f"NVRTC gave status {status}:\n{log}")
    # The banner before the version names the compiler's build, which differs between hosts.
    body = read(nvrtc, program, "PTX").partition("\n.version ")[2].partition("\n")[2]
    out.write_text(
        f"// Code generated from src/{source.name} by the task kernels. DO NOT EDIT.\n\n.version {PTX_VERSION}\n{body}"
    )


def main(package: Path, out: Path) -> None:
    libraries = package / "nvidia" / "cuda_nvrtc" / "lib"
    ctypes.CDLL(str(next(libraries.glob("libnvrtc-builtins.so.*"))))
    nvrtc = ctypes.CDLL(str(next(libraries.glob("libnvrtc.so.*"))))
    out.mkdir(exist_ok=True)
    for source in Path(__file__).with_name("src").glob("*.cu"):
        build(nvrtc, source, out / f"{source.stem}.ptx")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
