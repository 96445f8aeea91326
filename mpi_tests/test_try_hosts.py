"""`ucxdiag try` across two hosts."""

import json
import os
import shlex
import signal

import pytest
from matrix_support import SEND
from rig.runner import WITH_GRACE, finish
from support import wait_for

from ucxdiag.process.delivery import to_every_rank

STACKS = ["ompi4-ucx1.9", "ompi5-ucx1.22", "mpich-ucx1.22"]
ODD = "sm,self; 'a b' \"$c\""
#: The other host's login sets UCX_NET_DEVICES.
CHANGE = {"UCX_TLS": ODD, "UCX_NET_DEVICES": None}


def script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


def seen_by_ranks(cluster, command, directory, change=CHANGE, site=None):
    script(directory / "rank", 'echo "$UCX_TLS|${UCX_NET_DEVICES-unset}"')
    launch = to_every_rank(command, site or {}, change, {})
    # Hydra dies of SIGPIPE if it passes on the end of its input after the ranks have exited.
    reading, writing = os.pipe()
    with open(reading) as endless, open(writing, "w"):
        env = change | launch.environment
        done = finish(cluster.popen(*launch.command, env=env, cwd=directory, stdin=endless), 300)
    assert done.returncode == 0, done.stderr
    return sorted(line for line in done.stdout.splitlines() if "|" in line)


@pytest.mark.parametrize("name", STACKS)
def test_a_change_beats_the_launchers_options(hosts, name, tmp_path):
    cluster = hosts(2, name)
    own = ["-genvnone", "-genv", "UCX_TLS", "tcp"] if "mpich" in name else ["-x", "UCX_TLS=tcp"]
    for program in (["rank"], ["env", "UCX_TLS=self", "./rank"]):
        command = [*cluster.mpiexec(), *own, *program]
        assert seen_by_ranks(cluster, command, tmp_path) == [f"{ODD}|unset"] * 2


@pytest.mark.parametrize("name", STACKS[:2])
def test_a_change_reaches_open_mpi_in_a_script(hosts, name, tmp_path):
    cluster = hosts(2, name)
    job = script(tmp_path / "job", shlex.join([*cluster.mpiexec(), "-x", "UCX_TLS=tcp", "rank"]))
    assert seen_by_ranks(cluster, [job], tmp_path) == [f"{ODD}|unset"] * 2


def test_a_change_reaches_hydra_in_a_script(hosts, tmp_path):
    cluster = hosts(2, STACKS[2])
    job = script(tmp_path / "job", shlex.join([*cluster.mpiexec(), "./rank"]))
    assert seen_by_ranks(cluster, [job], tmp_path, {"UCX_TLS": ODD}) == [f"{ODD}|eth0"] * 2


def test_a_change_reaches_srun(slurm, tmp_path):
    cluster = slurm(2, STACKS[0])
    command = ["srun", "-N", "2", "-J", "test", "--export=PATH,UCX_TLS=tcp", "./rank"]
    assert seen_by_ranks(cluster, command, tmp_path) == [f"{ODD}|unset"] * 2
    job = script(tmp_path / "job", "srun -N 2 ./rank")
    for site in ({}, {"SLURM_EXPORT_ENV": "NONE"}):
        seen = seen_by_ranks(cluster, [job], tmp_path, {"UCX_TLS": ODD}, site)
        assert [line.partition("|")[0] for line in seen] == [ODD] * 2


def test_a_host_without_ucxdiag_is_an_error_and_no_verdict(hosts, tmp_path):
    cluster = hosts(2, STACKS[0])
    job = script(tmp_path / "job", shlex.join([*cluster.mpiexec(), "true"]))
    where = "from ucxdiag.process.delivery import RANK_SCRIPT as s; print(s.parent)"
    folder = cluster.run("python", "-c", where, cwd=tmp_path).stdout.strip()
    cluster.host("gpu002").shell(shlex.join(["mount", "-t", "tmpfs", "empty", folder]))
    done = cluster.run("ucxdiag", "try", "--", job, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (3, "")
    assert "the settings cannot reach it" in done.stderr


def test_a_misdetection_on_the_other_host_is_cured(hosts, tmp_path):
    cluster = hosts(2, STACKS[0])
    line = shlex.join([*cluster.mpiexec(), "python", str(SEND), "driver-dlsym"])
    job = script(tmp_path / "job", f"{line}\necho finished")
    done = cluster.run("ucxdiag", "try", "--format=json", "--", job, cwd=tmp_path)
    assert json.loads(done.stdout)["recommendation"]["set"] == {"UCX_MEMTYPE_CACHE": "n"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
@pytest.mark.parametrize("name", STACKS)
def test_a_signal_leaves_no_process_on_any_host(hosts, name, number, tmp_path):
    cluster = hosts(2, name)
    idle = set(cluster.processes())
    rank = script(tmp_path / "rank", 'touch "up-$(uname -n)"; sleep 99')
    command = ["ucxdiag", "try", "--", *cluster.mpiexec(), rank]
    process = cluster.popen(*command, env=WITH_GRACE, cwd=tmp_path)
    wait_for(lambda: len(list(tmp_path.glob("up-*"))) == 2)
    process.send_signal(number)
    process.wait(20)
    wait_for(lambda: set(cluster.processes()) <= idle, 20)
