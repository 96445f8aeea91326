"""Several "hosts" on this machine, joined by a network that leads nowhere else."""

import os
import shlex
import subprocess
import tempfile
import uuid
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from . import names, stacks
from .cache import cache_root, require
from .errors import RigError
from .namespaces import Namespaces
from .runner import Runner, Variables, finish

_SUBNET, _SECOND_SUBNET = "10.87.0", "10.87.1"
_MOST_HOSTS = 254

#: These replace the stack's loopback settings, and reach a nested launcher too.
_NETWORK = dict.fromkeys(
    (
        "FI_TCP_IFACE",
        "HYDRA_IFACE",
        "I_MPI_HYDRA_IFACE",
        "OMPI_MCA_btl_tcp_if_include",
        "OMPI_MCA_oob_tcp_if_include",
        "UCX_NET_DEVICES",
    ),
    "eth0",
)

_REMOTE_SHELL_OPTIONS = {
    "ompi4": "--mca plm rsh --mca plm_rsh_no_tree_spawn 1 --mca plm_rsh_agent",
    "ompi5": "--prtemca plm ssh --prtemca plm_ssh_no_tree_spawn 1 --prtemca plm_ssh_agent",
}
_HYDRA_REMOTE_SHELL = "-launcher ssh -launcher-exec"


class Hosts:
    """A cluster of `count` hosts, named gpu001 and up, that all have the stack `stack`.

    `ucx` gives some hosts another UCX, as a stack's name or a prefix. It is mounted over the
    stack's, as on a node with a stale image, so that no launcher's environment can undo it.
    """

    def __init__(self, count: int, stack: str, ucx: Mapping[str, str | Path] | None = None) -> None:
        if not 1 <= count <= _MOST_HOSTS:
            raise RigError(f"there can be 1 to {_MOST_HOSTS} hosts, not {count}")
        require("ip", "to connect test hosts (Debian: iproute2)")
        self.stack = stack
        self.names = [f"gpu{number:03}" for number in range(1, count + 1)]
        self.addresses = {name: f"{_SUBNET}.{number}" for number, name in enumerate(self.names, 1)}
        #: Added to the environment of every command.
        self.variables = dict(_NETWORK)
        self._runner = Runner()
        self._hosts: dict[str, Namespaces] = {}
        with ExitStack() as resources:
            # The paths of pytest's own folders are too long for sockets.
            self.folder = Path(resources.enter_context(tempfile.TemporaryDirectory(prefix="rig")))
            self._switch = resources.enter_context(closing(Namespaces()))
            self._switch.shell("ip link add bridge0 type bridge; ip link set bridge0 up")
            entries = "".join(f"{address} {name}\n" for name, address in self.addresses.items())
            (self.folder / "hosts").write_text(f"127.0.0.1 localhost\n{entries}")
            for name in self.names:
                self._hosts[name] = resources.enter_context(closing(Namespaces()))
                self._boot(name)
            for name, other in (ucx or {}).items():
                self._replace_ucx(name, other)
            self._agent = self._write_agent()
            resources.callback(self._runner.close)
            self._resources = resources.pop_all()

    def host(self, name: str) -> Namespaces:
        """Return the namespaces of the host with this name."""
        if name not in self._hosts:
            raise RigError(f"no host is called {name!r}; there are {', '.join(self.names)}")
        return self._hosts[name]

    def _boot(self, name: str) -> None:
        # UCX tells hosts apart by their boot id, and finds their devices in sysfs.
        (self.folder / f"{name}.boot").write_text(f"{uuid.uuid4()}\n")
        folder = shlex.quote(str(self.folder))
        self._switch.shell(f"""
            ip link add {name} type veth peer name eth0 netns {self.host(name).pid}
            ip link set {name} master bridge0 up
        """)
        self.host(name).shell(f"""
            echo {name} > /proc/sys/kernel/hostname
            mount --bind {folder}/hosts /etc/hosts
            mount --bind {folder}/{name}.boot /proc/sys/kernel/random/boot_id
            mount -t tmpfs shm /dev/shm
            mount -t sysfs sys /sys
            ip link set lo up
            ip link set eth0 addrgenmode none 2> /dev/null || true
            ip address add {self.addresses[name]}/24 dev eth0
            ip link set eth0 up
        """)

    def add_second_rail(self) -> None:
        """Join the hosts by another network, on eth1. UCX_NET_DEVICES must name it for its use."""
        self._switch.shell("ip link add bridge1 type bridge; ip link set bridge1 up")
        for number, name in enumerate(self.names, 1):
            self._switch.shell(f"""
                ip link add {name}-1 type veth peer name eth1 netns {self.host(name).pid}
                ip link set {name}-1 master bridge1 up
            """)
            self.host(name).shell(f"""
                ip link set eth1 addrgenmode none 2> /dev/null || true
                ip address add {_SECOND_SUBNET}.{number}/24 dev eth1
                ip link set eth1 up
            """)

    def count_sent_bytes(self, name: str) -> Counter[str]:
        """Return the kernel's count of the bytes that a host has sent, by interface."""
        interfaces = Path(f"/proc/{self.host(name).pid}/root/sys/class/net")
        counters = interfaces.glob("*/statistics/tx_bytes")
        return Counter({path.parents[1].name: int(path.read_text()) for path in counters})

    def _replace_ucx(self, name: str, other: str | Path) -> None:
        prefix = self._runner.ucx_prefix(other) if isinstance(other, str) else other
        usual = self._runner.ucx_prefix(self.stack)
        self.host(name).shell(shlex.join(["mount", "--bind", f"{prefix}/lib", f"{usual}/lib"]))

    def _write_agent(self) -> Path:
        """Write the script that launchers run as ssh. It gives only a login's environment."""
        login = {
            "HOME": str(Path.home()),
            "PATH": os.environ["PATH"],
            "UCXDIAG_RIG_CACHE": str(cache_root()),
            **_NETWORK,
        }
        settings = [
            f"{key}={value}" for key, value in stacks.environment(self.stack, login).items()
        ]
        cases = "".join(
            f'{name}|{self.addresses[name]}) enter="{shlex.join(host.enter)}";;\n'
            for name, host in self._hosts.items()
        )
        agent = self.folder / "agent"
        agent.write_text(
            "#!/bin/sh\n"
            'while [ "${1#-}" != "$1" ]; do shift; done\n'
            f'case $1 in\n{cases}*) echo "agent: no host is called $1" >&2; exit 255;;\nesac\n'
            f'shift\nexec $enter env -i {shlex.join(settings)} sh -c "$*"\n'
        )
        agent.chmod(0o755)
        return agent

    def mpiexec(self, *ranks: str) -> list[str]:
        """Return the launcher's part of a command, with a rank for each host name given.

        By default every host gets one rank. A host's ranks are consecutive.
        """
        slots = Counter(ranks or self.names)
        for name in slots:
            self.host(name)
        mpi = names.recipe(self.stack).mpi
        listed = ",".join(f"{name}:{count}" for name, count in slots.items())
        # Every host has the same cores, so binding would put all their first ranks on one.
        open_mpi = mpi in _REMOTE_SHELL_OPTIONS
        placing = ["--host", listed, "--bind-to", "none"] if open_mpi else ["-hosts", listed]
        if mpi == "intel":  # It takes no counts in the list.
            placing = ["-hosts", ",".join(slots), "-ppn", str(max(slots.values()))]
        options = _REMOTE_SHELL_OPTIONS.get(mpi, _HYDRA_REMOTE_SHELL)
        remote_shell = [*options.split(), str(self._agent)]
        return ["mpiexec", *remote_shell, *placing, "-n", str(slots.total())]

    def popen(
        self,
        *command: str | Path,
        host: str = "gpu001",
        env: Variables | None = None,
        cwd: str | Path | None = None,
        **options: Any,
    ) -> subprocess.Popen[str]:
        """Start a command on a host, inside the stack."""
        inside = [*self.host(host).enter, "env", f"--chdir={Path(cwd or '.').resolve()}"]
        variables = {**self.variables, **(env or {})}
        return self._runner.popen(self.stack, *inside, *command, env=variables, **options)

    def run(
        self,
        *command: str | Path,
        host: str = "gpu001",
        env: Variables | None = None,
        timeout: float = 300,
        cwd: str | Path | None = None,
    ) -> subprocess.CompletedProcess[str]:
        """Run a command on a host, inside the stack, and return the finished process."""
        return finish(self.popen(*command, host=host, env=env, cwd=cwd), timeout)

    def processes(self) -> list[int]:
        """Return the ids of the processes that are running on any host."""
        return [pid for host in self._hosts.values() for pid in host.processes()]

    def disconnect(self, name: str) -> None:
        """Cut a host off the network. It keeps running, and its peers hear nothing more."""
        self.host(name)
        self._switch.shell(f"ip link set {name} nomaster")

    def close(self) -> None:
        """Stop everything on the hosts, and remove them."""
        self._resources.close()
