#!/usr/bin/env bash
# Installs the last commit in a fresh environment, with only the system's tools on the path, and has it answer a
# question from outside the checkout. MODEL is a GGUF file or a Hugging Face name.
set -euo pipefail
[ $# -ge 1 ] || { echo "Usage: $0 MODEL [wheel] [sdist] [git]" >&2; exit 1; }
model=$1
[ ! -f "$model" ] || model=$(realpath "$model")
shift
[ $# -ge 1 ] || set -- wheel sdist git
checkout=$(realpath "$(dirname "$0")/..")
python=$("${PYTHON:-python3}" -c 'import sys; print(sys.executable)')
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
unset PYTHONPATH
export TMPDIR=$work # pip unpacks the sources there
export PARLOUR_HOME=$work/home PATH=/usr/local/cuda/bin:/usr/local/bin:/usr/bin:/bin SKBUILD_BUILD_DIR=build/native
if command -v ccache > /dev/null; then
    source "$checkout/packaging/ccache.sh"
fi

build_distribution() {
    [ -d source ] || git clone --quiet "$checkout" source
    "$python" -m venv tools
    tools/bin/pip install --quiet build
    tools/bin/python -m build "--$1" --outdir "$1" source > /dev/null
}

for kind in "$@"; do
    source=git+file://$checkout
    if [ "$kind" != git ]; then
        build_distribution "$kind"
        source=$(echo "$kind"/parlour-*)
    fi
    "$python" -m venv --clear environment
    environment/bin/pip install --quiet --no-compile "$source"
    echo -n "$source: "
    environment/bin/parlour ask -m "$model" --temperature 0 --max-tokens 16 "What is the capital of France?" \
        < /dev/null | grep Paris
done
