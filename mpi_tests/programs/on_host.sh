# `sh on_host.sh NAME COMMAND...` runs a command that MPI, UCX and ucxdiag take to be on the host
# NAME. It keeps the network, because Soft-RoCE does not work in another network namespace.
exec unshare --uts --ipc --mount sh -ec '
    echo "$0" > /proc/sys/kernel/hostname
    cat /proc/sys/kernel/random/uuid > "/run/$0.boot"
    mount --bind "/run/$0.boot" /proc/sys/kernel/random/boot_id
    exec "$@"
' "$@"
