#!/bin/busybox sh
# The guest's first process. If it fails, the kernel panics and QEMU ends without a status.
set -e
/bin/busybox --install -s /bin
find /modules -name "*.xz" -exec unxz {} +
for module in /modules/*; do
    insmod "$module"
done

mkdir /host
mount -t 9p -o trans=virtio,version=9p2000.L,ro,cache=loose,msize=512000 host /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t devtmpfs devtmpfs /host/dev
ln -s /proc/self/fd /host/dev/fd
ln -s fd/0 /host/dev/stdin

# The only writable folder. One on /tmp could hide the build.
mkdir /host/dev/shm
mount -t tmpfs tmpfs /host/dev/shm
cp /bin/busybox /job /modprobe /host/dev/shm
chmod +x /host/dev/shm/modprobe
echo /dev/shm/modprobe > /host/proc/sys/kernel/modprobe

# Not chroot, which joining a mount namespace would undo. stty waits until a port has sent all.
exec switch_root /host /bin/sh -c '
    stty -onlcr
    PATH=/usr/sbin:/usr/bin TMPDIR=/dev/shm /bin/sh /dev/shm/job
    echo $? > /dev/ttyS1
    stty onlcr
    /dev/shm/busybox poweroff -f
'
