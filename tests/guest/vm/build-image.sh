#!/bin/bash
# build-image.sh DIR PACKAGE...: writes root.img, vmlinuz and initrd.img of a Debian 12 guest. Needs root.
set -euo pipefail

here=$(dirname "$0")
out=$1
shift
root=$(mktemp -d)
trap 'rm -rf --one-file-system "$root"' EXIT
chmod 755 "$root"

mmdebstrap --variant=essential --include="$*" \
	--dpkgopt='path-exclude=/usr/share/doc/*' --dpkgopt='path-exclude=/usr/share/locale/*' \
	bookworm "$root"

echo guest >"$root/etc/hostname"
: >"$root/etc/resolv.conf"
install -m 755 "$here/agent.sh" "$root/usr/local/sbin/guest-agent"
install -m 644 "$here/guest-agent.service" "$root/etc/systemd/system/"
systemctl --root="$root" enable guest-agent.service
# Timers would start housekeeping in the middle of a test, and nobody logs in.
systemctl --root="$root" mask timers.target getty.target

install -m 644 "$root"/boot/vmlinuz-* "$out/vmlinuz"
install -m 644 "$root"/boot/initrd.img-* "$out/initrd.img"
mke2fs -q -t ext4 -E lazy_itable_init=0 -d "$root" "$out/root.img" 4G
chmod 644 "$out/root.img"
