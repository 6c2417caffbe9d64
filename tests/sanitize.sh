#!/bin/bash
# Builds the native code with GCC's sanitizers, for AVX2 only, and runs pytest on it.
# See docs/internals/development.md.
set -euo pipefail
cd "$(dirname "$0")/.."

case "${1:-}" in
    address) sanitizers=address,undefined runtime=libasan.so ;;
    thread) sanitizers=thread runtime=libtsan.so ;;
    *) echo "Usage: $0 address|thread [pytest's arguments]" >&2; exit 2 ;;
esac
export PARLOUR_SANITIZED=$PWD/build/sanitized-$1 PATH=$PWD/.venv/bin:$PATH
shift

cmake -S . -B "$PARLOUR_SANITIZED" -G Ninja --log-level=WARNING -DPARLOUR_SANITIZE=$sanitizers -DPARLOUR_CUDA=OFF \
    -DPARLOUR_ONLY_SET=avx2 -DPARLOUR_ONLY_SET_FLAGS="-mavx2;-mfma;-mf16c" \
    -DPython_EXECUTABLE="$(command -v python)" -Dpybind11_DIR="$(python -m pybind11 --cmakedir)"
cmake --build "$PARLOUR_SANITIZED"

# Python frees little as it exits, so leaks are not reported.
export ASAN_OPTIONS=detect_leaks=0:hard_rss_limit_mb=4000 UBSAN_OPTIONS=print_stacktrace=1
# glibc frees an ended thread's variables under a lock that TSan cannot see.
echo race:_dl_deallocate_tls > "$PARLOUR_SANITIZED/suppressions"
export TSAN_OPTIONS="halt_on_error=1:suppressions='$PARLOUR_SANITIZED/suppressions'"
# The runtime has to be loaded first, and it finds the code that throws exceptions only if that is loaded too.
LD_PRELOAD="$(g++ -print-file-name=$runtime) $(g++ -print-file-name=libstdc++.so)" \
    exec python -m pytest -p tests.sanitized --capture=sys "$@"
