#!/bin/busybox sh
# shellcheck shell=dash
# The guest's first process: mounts the outer machine's files under an overlay, and starts serve.sh.
set -e
: "${shared:?comes from the kernel command line}" "${image:?comes from the kernel command line}"
/bin/busybox mkdir -p /proc /outer /memory /new
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /bin
for module in /modules/*; do
    insmod "$module"
done

options=trans=virtio,version=9p2000.L,msize=512000
mount -t 9p -o $options,ro,cache=loose root /outer
mount -t tmpfs tmpfs /memory
mkdir /memory/upper /memory/work
mount -t overlay -o lowerdir=/outer,upperdir=/memory/upper,workdir=/memory/work overlay /new
mount -t 9p -o $options shared "/new$shared"

cd /new
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t devtmpfs devtmpfs dev
mkdir -p dev/shm "lib/modules/$(uname -r)"
for dir in dev/shm run tmp; do
    mount -t tmpfs tmpfs $dir
done
ln -s /proc/self/fd dev/fd
ln -s fd/0 dev/stdin
ln -s fd/1 dev/stdout
ln -s fd/2 dev/stderr
mount --bind "/outer$image/root/lib/modules/$(uname -r)" "lib/modules/$(uname -r)"

# The kernel patches its own code while it starts, which QEMU can get wrong on a second CPU.
echo 1 > sys/devices/system/cpu/cpu1/online

# Loading every vendor's provider into every program is slow under emulation.
find etc/libibverbs.d -type f ! -name rxe.driver -exec rm {} +
exec switch_root /new /bin/bash "$shared/serve.sh"
