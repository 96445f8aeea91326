"""Running commands in the guest that has two Soft-RoCE adapters, and reading what they leave."""

import json
import shlex
from pathlib import Path

PORTS = ["rxe0:1", "rxe1:1"]
#: Soft-RoCE's packets have at most this payload.
MTU = 4096
#: The guest shares two emulated cores among processes that wait by spinning.
MATRIX = "ucxdiag matrix --preset quick --operation send --jobs 1 --json report.json"
ON_HOST = Path(__file__).with_name("programs") / "on_host.sh"
#: `two_hosts COMMAND...` starts a rank on each of two hosts, which share the guest's adapters.
#: `counted NAME COMMAND...` keeps each adapter's count of sent packets before and after a command.
_FUNCTIONS = f"""
two_hosts() {{ mpiexec -n 1 sh {ON_HOST} a "$@" : -n 1 sh {ON_HOST} b "$@"; }}
count() {{ cat /sys/class/infiniband/rxe[01]/ports/1/hw_counters/sent_pkts; }}
counted() {{
    name=$1; shift; count > $name.before; "$@"; status=$?; count > $name.after; return $status
}}
"""


def in_guest(stack, folder, script, timeout=3000):
    """Boot a guest, and run a shell script there in `folder`."""
    return stack("rdma", "sh", "-c", _FUNCTIONS + script, cwd=folder, timeout=timeout)


def read_json(folder, name, done):
    """Return a file that the script `done` should have written."""
    assert (folder / name).exists(), done.stdout + done.stderr
    return json.loads((folder / name).read_text())


def count_packets(folder, name):
    """Return the packets that each port sent during the command that was counted under a name."""
    before, after = (
        (folder / f"{name}.{when}").read_text().split() for when in ("before", "after")
    )
    return {port: int(new) - int(old) for port, old, new in zip(PORTS, before, after, strict=True)}


def adapter_states(report):
    """Return the state of each adapter in a report, by host and port."""
    return {(one["host"], one["port"]): one["state"] for one in report["adapters"]}


def join(words):
    """Return a command as a line of shell."""
    return shlex.join(map(str, words))
