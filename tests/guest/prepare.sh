#!/bin/bash
# prepare.sh PACKAGE DIR: unpacks the Debian kernel that the metapackage names into DIR, and makes
# DIR/vmlinuz and DIR/initrd. Nothing is installed.
set -euo pipefail
init=$(dirname "$(readlink -f "$0")")/init.sh
package=$1
cd "$2"

if [ ! -e vmlinuz ]; then
    rm -rf ./*
    image=$(apt-cache depends "$package" | awk '$1 == "Depends:" && !found++ { print $2 }')
    apt-get -qq -o APT::Sandbox::User=root download "$image"
    dpkg -x ./*.deb root
    rm ./*.deb
    depmod -b root "$(ls root/lib/modules)"
    ln -s root/boot/vmlinuz-* vmlinuz
fi

if [ -e initrd ] && cmp -s "$init" initrd.d/init; then
    exit
fi
rm -rf initrd initrd.d
mkdir -p initrd.d/{bin,modules}
cp /bin/busybox initrd.d/bin/
install "$init" initrd.d/init
order=10
modprobe -d root -S "$(ls root/lib/modules)" -a --show-depends virtio_pci virtio_console \
    virtio_net 9pnet_virtio 9p overlay dummy crc32_generic rdma_rxe rdma_ucm |
    awk '$1 == "insmod" && !seen[$2]++ { print $2 }' |
    while read -r module; do
        order=$((order + 1))
        xz -dcf "$module" > "initrd.d/modules/$order-$(basename "$module" .xz)"
    done
(cd initrd.d && find . | cpio --quiet -o -H newc) > initrd.new
mv initrd.new initrd
