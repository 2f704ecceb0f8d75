#!/bin/sh
# Builds the shim for every platform into the folder given. With the zig release
# that Taskfile.yml pins, the output is the same byte for byte on any host.
set -eu
mkdir -p "${1:?usage: build.sh OUTDIR}"
out=$(cd "$1" && pwd)
cd "$(dirname "$0")"

# build TARGET FILE FLAG...
build() {
  target=$1 file=$2
  shift 2
  # ZIG may hold several words.
  # shellcheck disable=SC2086
  ${ZIG:-python3 -m ziglang} cc -target "$target" -std=c11 -O2 -s -shared -ffreestanding -nostdlib \
    -fno-stack-protector -Wall -Wextra -Werror "$@" -o "$out/$file" src/shim.c
  chmod 644 "$out/$file"
}

build x86_64-linux-gnu shim_linux_amd64.so -fPIC -fvisibility=hidden -Wl,-soname,libpuretrt_shim.so
build aarch64-linux-gnu shim_linux_arm64.so -fPIC -fvisibility=hidden -Wl,-soname,libpuretrt_shim.so
build x86_64-windows-gnu shim_windows_amd64.dll -mno-stack-arg-probe
rm -f "$out"/*.lib
