#!/usr/bin/env bash
# Unpacks the .deb in dist/ without installing it, and tries the app in it. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."

root=build/app/unpacked
rm -rf "$root"
dpkg-deb --extract "$(ls -t dist/parlour_*.deb | head -1)" "$root"
desktop-file-validate "$root/usr/share/applications/parlour.desktop"
build/app/environment/bin/python -m pytest -c packaging/smoke/pytest.ini --program="$root/usr/bin/parlour" \
    "${@:-packaging/smoke}"
