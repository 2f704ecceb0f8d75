#!/usr/bin/env bash
# Unpacks Wine 10 from Debian 13 into DIR, on any amd64 Debian from 12 on, and changes nothing else on the machine.
# Debian 12's own Wine 8 is too old for Go. Needs patchelf. Afterwards, DIR/wine runs a Windows program.
set -euo pipefail
mkdir -p "${1:?usage: install.sh DIR}" && cd "$1"
dir=$PWD root=$PWD/root
lib=$root/usr/lib/x86_64-linux-gnu
rm -rf apt root prefix wine

mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' | grep -v security | sed -n 1p)
mkdir -p apt/lists/partial apt/cache root
echo "deb [arch=amd64 signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror trixie main" > apt/sources.list
: > apt/status
apt=(apt-get -qq "-oDir::Etc::SourceList=$dir/apt/sources.list" -oDir::Etc::SourceParts=- "-oDir::State::Lists=$dir/apt/lists"
  "-oDir::State::status=$dir/apt/status" "-oDir::Cache=$dir/apt/cache" -oAcquire::Languages=none "-oAPT::Sandbox::User=$(id -un)")
"${apt[@]}" update
# Console programs need none of the packages for graphics and sound.
(cd apt && "${apt[@]}" download wine wine64 libwine libz-mingw-w64 libc6 libgcc-s1 libunwind8 liblzma5)
for package in apt/*.deb; do dpkg -x "$package" root; done
rm -r apt

# It runs on the glibc that came with it.
for program in wine64 wineserver64; do
  patchelf --set-interpreter "$lib/ld-linux-x86-64.so.2" --force-rpath --set-rpath "$lib" "$root/usr/lib/wine/$program"
done
ln -sf wineserver64 "$root/usr/lib/wine/wineserver"
mkdir -p "$root/usr/share/wine/wine" && ln -sfn ../nls "$root/usr/share/wine/wine/nls"
# Wine takes zlib as its own only with this mark after the DOS header.
zlib=$lib/wine/x86_64-windows/zlib1.dll
cp "$root/usr/x86_64-w64-mingw32/lib/zlib1.dll" "$zlib"
printf '%-32s' Wine-builtin-DLL | tr ' -' '\0 ' | dd of="$zlib" bs=1 seek=64 conv=notrunc status=none

# File names are UTF-8 whatever the user's locale.
cat > wine.partial <<'END'
#!/bin/sh
dir=$(cd "$(dirname "$0")" && pwd)
export WINEPREFIX="$dir/prefix" WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml= XDG_RUNTIME_DIR="$dir" LC_ALL=C.UTF-8
exec "$dir/root/usr/lib/wine/wine64" "$@"
END
chmod +x wine.partial
# The first start sets up the prefix, and complains that there is no 32-bit half.
"$dir/wine.partial" wineboot > boot.log 2>&1 || { cat boot.log >&2; exit 1; }
mv wine.partial wine
