#!/usr/bin/env bash
# Checks and times the CUDA module on a real GPU, with no network and no Qt. See docs/internals/cuda.md.
set -euo pipefail
cd "$(dirname "$0")/../.."

python=${PYTHON:-python3}
work=$PWD/build/gpu
export PARLOUR_TEST_GPU=1 PYTHONUNBUFFERED=1 PYTEST_DISABLE_PLUGIN_AUTOLOAD=1
export PYTHONPATH=$work/site:$PWD${PYTHONPATH:+:$PYTHONPATH}
# Qt's settings in pyproject.toml are unknown without its plug-in.
pytest=("$python" -m pytest -q -p no:cacheprovider -c /dev/null --rootdir . --confcutdir . --import-mode=importlib)

stage_wheels() {
    "$python" -m pip download --quiet --no-deps --only-binary=:all: --python-version "${PYTHON_VERSION:-3.12}" \
        --dest .wheels --platform manylinux_2_28_x86_64 --platform manylinux_2_31_x86_64 \
        --platform manylinux2014_x86_64 'gguf>=0.19,<0.20' llguidance 'tokenizers>=1.0.1,<2'
}

stage_build() {
    # The CPU's kernels are most of a build, and one set of them is enough here.
    local cpu=(-DPARLOUR_ONLY_SET=portable)
    if [ "$(uname -m)" = x86_64 ]; then
        cpu=(-DPARLOUR_ONLY_SET=avx2 "-DPARLOUR_ONLY_SET_FLAGS=-mavx2;-mfma;-mf16c")
    fi
    cmake -S . -B "$work/native" -G Ninja --log-level=WARNING -DCMAKE_BUILD_TYPE=Release "${cpu[@]}" \
        -DCMAKE_CUDA_ARCHITECTURES="${CUDAARCHS:-native}" -DCMAKE_CUDA_FLAGS=-lineinfo \
        -DPython_EXECUTABLE="$(command -v "$python")" -Dpybind11_DIR="$("$python" -m pybind11 --cmakedir)"
    ninja -C "$work/native" ${JOBS:+-j "$JOBS"} _native _quantize _cuda
    mkdir -p "$work/site"
    cp -r engine/parlour_engine "$work/site"
    cp "$work"/native/*.so "$work/site/parlour_engine"
    if [ -d .wheels ]; then
        "$python" -m pip install --quiet --no-index --no-deps --upgrade --target "$work/site" .wheels/*.whl
    fi
    "$python" -c 'from parlour_engine.backend.devices import find_gpu; print(find_gpu())'
}

stage_test() {
    "${pytest[@]}" tests/engine/kernels tests/cuda -k cuda --tb=short
}

stage_sanitize() {
    local chosen='(Q4_K or Q6_K or F16 or experts or delta or conv or window or shortlists or moves) and cuda'
    for tool in memcheck racecheck synccheck; do
        timeout 170 compute-sanitizer --tool "$tool" --error-exitcode 1 \
            "${pytest[@]}" tests/engine/kernels tests/cuda -k "$chosen" -x
    done
}

stage_bench() {
    "$python" -m benchmarks.gpu "$work/models" ${BENCH_ARGS:-}
}

stage_split() {
    "$python" -m benchmarks.gpu "$work/models" --split ${BENCH_ARGS:-}
}

stage_profile() {
    "$python" -m benchmarks.gpu "$work/models" --profile ${BENCH_ARGS:-}
}

for stage in ${@:-build test sanitize bench}; do
    echo "== $stage, at $SECONDS s"
    "stage_$stage"
done
