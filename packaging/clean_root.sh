#!/usr/bin/env bash
# Installs the .deb in dist/ in a minimal Debian, tries it as an ordinary user, and then upgrades and removes it.
# Run it as root. The X server, the keyboard and pytest stay outside, so they bring nothing into that system.
set -euo pipefail
cd "$(dirname "$0")/.."
if [ "${1:-}" != --unshared ]; then
    exec unshare --mount "$PWD/packaging/clean_root.sh" --unshared  # so that no mount outlives this script
fi

deb=$(ls -t dist/parlour_*.deb | head -1)
base=$PWD/build/app/debian-base
root=$PWD/build/app/debian
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
inside() { LC_ALL=C.UTF-8 DEBIAN_FRONTEND=noninteractive chroot "$root" "$@"; }

if [ ! -d "$base" ]; then
    rm -rf "$base.part"
    debootstrap --variant=minbase "$(. /etc/os-release && echo "$VERSION_CODENAME")" "$base.part" > /dev/null
    mv "$base.part" "$base"
fi
rm -rf --one-file-system "$root"
cp -a "$base" "$root"
cp /etc/hosts /etc/resolv.conf "$root/etc"
mkdir -p "$root$work"
mount --bind "$work" "$root$work"
mount -t proc proc "$root/proc"
mount -t sysfs -o ro sysfs "$root/sys"
mount -t tmpfs tmpfs "$root/dev/shm"

cp "$deb" "$root/tmp/parlour.deb"
inside apt-get update -qq
inside apt-get install -y -qq --no-install-recommends -o Dpkg::Options::=--force-unsafe-io /tmp/parlour.deb > /dev/null
if inside sh -c 'command -v python3 || command -v cc'; then
    echo "The package brought in Python or a compiler." >&2
    exit 1
fi
inside useradd --create-home --uid 1000 someone

# A certificate store that this machine needs for its downloads is needed in there too.
[ -z "${SSL_CERT_FILE:-}" ] || { cp "$SSL_CERT_FILE" "$work/certificates" && export SSL_CERT_FILE=$work/certificates; }
cat > "$work/parlour" << END
#!/bin/sh
chown -R 1000:1000 "$work"/*/
HOME=/home/someone USER=someone LANG=C.UTF-8 exec chroot --userspec=1000:1000 "$root" /usr/bin/parlour "\$@"
END
chmod 755 "$work" "$work/parlour"
build/app/environment/bin/python -m pytest -c packaging/smoke/pytest.ini packaging/smoke \
    --program="$work/parlour" --models="$work/models" --basetemp="$work/tests"

# The chats that the window has just saved, and a model, go where Parlour keeps them by default.
data=/home/someone/.local/share/parlour
mkdir -p "$root$data/models"
cp "$work"/tests/test_the_window_answers*0/home/chats.sqlite "$root$data"
cp "$work/models/chat.gguf" "$root$data/models"
inside chown -R someone: /home/someone
fingerprint() { (cd "$root/home" && find . -type f -exec sha256sum {} + | sort); }
before=$(fingerprint)

dpkg-deb --raw-extract "$deb" "$work/newer"
sed -i 's/^Version: .*/&+1/' "$work/newer/DEBIAN/control"
dpkg-deb -Znone --build "$work/newer" "$root/tmp/newer.deb" > /dev/null
inside dpkg --force-unsafe-io --install /tmp/newer.deb
[ "$(fingerprint)" = "$before" ]
"$work/parlour" models | grep chat
before=$(fingerprint)
inside dpkg --purge parlour
[ "$(fingerprint)" = "$before" ]
[ ! -e "$root/usr/lib/parlour" ]
echo "Upgrading and removing left the chats and models alone."
