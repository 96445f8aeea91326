"""A private Slurm cluster on test hosts, with its own configuration, key and state."""

import os
import subprocess
import time
from pathlib import Path

from .cache import require
from .errors import RigError
from .hosts import Hosts

_PROGRAMS = ("munged", "slurmctld", "slurmd", "sinfo", "srun", "sbatch", "setpriv")
_START_SECONDS = 30

#: Each node claims this many, whatever the machine has, so that jobs of any size fit.
CPUS_PER_NODE = 8

_CONFIGURATION = """\
ClusterName=rig
SlurmctldHost={controller}
SlurmUser=root
AuthType=auth/munge
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n/slurmd.pid
SlurmdSpoolDir={folder}/%n
TmpFS={folder}/%n
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0
SlurmdParameters=config_overrides
ReturnToService=2
KillWait=5
NodeName={nodes} CPUs={cpus} State=UNKNOWN
PartitionName=gpu Nodes=ALL Default=YES OverSubscribe=FORCE State=UP
"""


def require_slurm() -> None:
    """Raise MissingPrerequisite unless Slurm and MUNGE are installed."""
    for program in _PROGRAMS:
        require(program, "for Slurm tests (Debian: slurm-wlm, munge and libpmix-dev)")


def start_slurm(hosts: Hosts) -> None:
    """Make every host a node, and the first the controller too. Closing the hosts stops it."""
    folder = hosts.folder / "slurm"
    for name in ("state", *hosts.names):
        (folder / name).mkdir(parents=True)
    configuration = folder / "slurm.conf"
    configuration.write_text(
        _CONFIGURATION.format(
            controller=hosts.names[0],
            folder=folder,
            nodes=",".join(hosts.names),
            cpus=CPUS_PER_NODE,
        )
    )
    # slurmd must load a cgroup plugin. This one does nothing until a job is confined.
    (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    hosts.variables["SLURM_CONF"] = str(configuration)
    log = folder / "daemons.log"

    def start(host: str, *command: str) -> None:
        # The daemons die with the test run, even if that is killed.
        with log.open("a") as output:
            guarded = ("setpriv", "--pdeathsig", "KILL", *command)
            hosts.popen(*guarded, host=host, stdout=output, stderr=subprocess.STDOUT)

    deadline = time.monotonic() + _START_SECONDS

    def pause(what: str) -> None:
        if time.monotonic() > deadline:
            raise RigError(f"{what} did not start:\n{log.read_text()}")
        time.sleep(0.1)

    start(hosts.names[0], *_munge_command(folder))
    while not (folder / "munge.socket").exists():
        pause("munged")
    start(hosts.names[0], "slurmctld", "-D", "-c")
    for name in hosts.names:
        start(name, "slurmd", "-D", "-N", name)
    idle = ("sinfo", "--noheader", "--Node", "--states=idle", "--responding", "--format=%N")
    while hosts.run(*idle).stdout.split() != hosts.names:
        pause("Slurm")


def _munge_command(folder: Path) -> list[str]:
    key = folder / "munge.key"
    key.touch(0o600)
    key.write_bytes(os.urandom(128))
    return [
        "munged",
        "--foreground",
        "--force",  # it would otherwise refuse a socket in a folder that only root can enter
        f"--key-file={key}",
        f"--socket={folder}/munge.socket",
        f"--pid-file={folder}/munge.pid",
        f"--seed-file={folder}/munge.seed",
    ]
