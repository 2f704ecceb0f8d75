#!/bin/sh
# Builds the shim for every platform into the folder given. With the zig release
# that Taskfile.yml pins, the output is the same byte for byte on any host.
set -eu
mkdir -p "${1:?usage: build.sh OUTDIR}"
out=$(cd "$1" && pwd)
cd "$(dirname "$0")"

build() {
  # ZIG may hold several words.
  # shellcheck disable=SC2086
  ${ZIG:-python3 -m ziglang} cc -target "$1-linux-gnu" -std=c11 -O2 -s -shared -fPIC -ffreestanding -nostdlib \
    -fvisibility=hidden -fno-stack-protector -Wall -Wextra -Werror \
    -Wl,-soname,libpuretrt_shim.so -o "$out/shim_linux_$2.so" src/shim.c
  chmod 644 "$out/shim_linux_$2.so"
}

build x86_64 amd64
build aarch64 arm64
