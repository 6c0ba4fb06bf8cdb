#!/bin/sh
# An mmdebstrap hook. Gives the root $1 the two newest kernels of the series $2 that still have headers.
set -eu
root=$1
export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"
kernels=$(apt-cache pkgnames "linux-headers-$2." | sed -En 's/^linux-headers-([-.0-9]+(\+deb[0-9]+)?(\+[0-9]+)?-amd64)$/\1/p' | sort -V | tail -n 2)
echo "$kernels" >"$root/kernels"

mkdir -p "$root/opt/repository"
cd "$root/opt/repository"
for kernel in $kernels; do
    apt-get --yes --option "DPkg::Chroot-Directory=$root" install "linux-headers-$kernel"
    apt-get download "linux-headers-$kernel" "linux-image-$kernel"
    # Unpacked and not installed: the guest boots directly, and Debian's initramfs would cost a minute.
    dpkg-deb --extract linux-image-*.deb "$root/kernel-$kernel"
    rm linux-image-*.deb
done
chroot "$root" sh -c 'cd /opt/repository && dpkg-scanpackages . >Packages'
