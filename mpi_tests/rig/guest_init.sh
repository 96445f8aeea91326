#!/busybox sh
# The guest's first process: it mounts the machine's files, makes the adapters, and runs the command.
set -e
/busybox mkdir -p /bin /control /machine /changes /new
/busybox --install -s /bin
trap 'poweroff -f' EXIT
for module in /modules/*; do insmod "$module"; done

share() { mount -t 9p -o "trans=virtio,version=9p2000.L,msize=512000,$3" "$1" "$2"; }
share control /control cache=none
share root /machine ro,cache=loose
mount -t tmpfs changes /changes
mkdir /changes/upper /changes/work
mount -t overlay -o lowerdir=/machine,upperdir=/changes/upper,workdir=/changes/work root /new
folder=$(cat /control/folder)
[ "$folder" = / ] || share folder "/new$folder" cache=mmap
mount -t proc proc /new/proc
mount -t sysfs sys /new/sys
mount -t devtmpfs dev /new/dev
mkdir /new/dev/shm /new/dev/pts
mount -t tmpfs shm /new/dev/shm
mount -t devpts pts /new/dev/pts
ln -s /proc/self/fd /new/dev/fd
number=0
for stream in stdin stdout stderr; do
    ln -s "fd/$number" "/new/dev/$stream"
    number=$((number + 1))
done

hostname guest
rm -f /new/etc/hosts /new/etc/resolv.conf
echo '127.0.0.1 localhost guest' > /new/etc/hosts
# A process in a chroot could not make a mount namespace of its own, so the root is moved.
cd /new
mkdir -p run/rig
mount --move /control run/rig
cp /busybox run/busybox
exec switch_root . /bin/sh -ec '
    trap "/run/busybox poweroff -f" EXIT
    export PATH=/usr/sbin:/usr/bin:/sbin:/bin
    ip link set lo up
    for rail in 0 1; do
        ip link add rail$rail mtu 4200 type dummy
        ip link set rail$rail addrgenmode none
        ip address add 10.88.$rail.1/24 dev rail$rail
        ip link set rail$rail up
        rdma link add rxe$rail type rxe netdev rail$rail
    done
    ulimit -l unlimited
    ulimit -n 65536
    ulimit -c 0
    cd "$1"
    status=0
    /bin/sh /run/rig/command < /dev/null >> /run/rig/stdout 2>> /run/rig/stderr || status=$?
    sync
    echo $status > /run/rig/status
' init "$folder"
