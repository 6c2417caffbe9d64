#!/usr/bin/env bash
# Compiles and links the engine for Windows with MinGW, and tries its file mapping and locking if Wine is installed.
# Arguments go to CMake: -DPARLOUR_ONLY_SET=portable leaves out the kernels that take minutes.
set -euo pipefail
cd "$(dirname "$0")/../.."

cmake -S packaging/windows -B build/windows -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_SYSTEM_NAME=Windows -DCMAKE_SYSTEM_PROCESSOR=AMD64 -DCMAKE_EXE_LINKER_FLAGS=-static \
    -DCMAKE_CXX_COMPILER=x86_64-w64-mingw32-g++-posix -DPARLOUR_ONLY_SET= "$@"
cmake --build build/windows
cd build/windows
if command -v wine > /dev/null; then
    export WINEPREFIX=$PWD/wine WINEDEBUG=-all WINEDLLOVERRIDES="mscoree,mshtml=" LC_ALL=C.UTF-8
    trap 'wineserver --wait' EXIT
    wine platform_check.exe
else
    echo "Wine is not installed, so nothing was run."
fi
