"""The rig's hosts and its Slurm cluster."""

import os
import socket
from pathlib import Path

import pytest
from rig.errors import RigError

SEND = Path(__file__).parent / "rig/programs/send_device_buffer.py"
MPIS = ["ompi4", "ompi5", "mpich"]

#: Rank 0 prints every rank's host and UCX version.
WHO = """
import ctypes, socket
from mpi4py import MPI
version = ctypes.CDLL("libucp.so.0").ucp_get_version_string
version.restype = ctypes.c_char_p
ranks = MPI.COMM_WORLD.gather(f"{socket.gethostname()}={version().decode()}")
if ranks:
    print("ranks:", *ranks)
"""


def test_hosts_see_each_other_and_nothing_else(hosts):
    cluster = hosts(2, "pip")
    assert cluster.run("touch", "/dev/shm/only-on-gpu001").returncode == 0
    look = "uname -n; getent hosts gpu001; ls /dev/shm /sys/class/net; ip route"
    seen = cluster.run("sh", "-c", look, host="gpu002").stdout.split("\n")
    assert seen[0] == "gpu002" != socket.gethostname()
    assert seen[1].split() == [cluster.addresses["gpu001"], "gpu001"]
    assert seen[2:7] == ["/dev/shm:", "", "/sys/class/net:", "eth0", "lo"]
    assert [route.split()[0] for route in seen[7:] if route] == ["10.87.0.0/24"]


@pytest.mark.parametrize("mpi", MPIS)
def test_gpu_buffers_cross_the_hosts_network(hosts, mpi):
    cluster = hosts(2, f"{mpi}-ucx1.22")
    size = 4 << 20
    done = cluster.run(*cluster.mpiexec(), "python", SEND, "driver-dlsym", str(size))
    assert (done.returncode, done.stdout) == (0, "ok\n"), done.stderr
    sent = cluster.run("cat", "/sys/class/net/eth0/statistics/tx_bytes").stdout
    assert int(sent) > 2 * size  # the buffer, and the pattern that it is checked against


@pytest.mark.parametrize("mpi", MPIS)
def test_one_host_can_have_another_ucx(hosts, mpi):
    cluster = hosts(3, f"{mpi}-ucx1.22", ucx={"gpu003": f"{mpi}-ucx1.20"})
    done = cluster.run(*cluster.mpiexec("gpu002", "gpu002", "gpu003"), "python", "-c", WHO)
    assert "ranks: gpu002=1.22.0 gpu002=1.22.0 gpu003=1.20.1\n" in done.stdout, done.stderr


def test_a_disconnected_host_cannot_be_reached(hosts):
    cluster = hosts(2, "pip")
    knock = "import socket; s = socket.socket(); s.settimeout(0.5); s.connect(('gpu002', 9))"
    assert "ConnectionRefusedError" in cluster.run("python", "-c", knock).stderr
    cluster.disconnect("gpu002")
    assert "TimeoutError" in cluster.run("python", "-c", knock).stderr


def test_an_unknown_host_is_refused(hosts):
    cluster = hosts(1, "pip")
    with pytest.raises(RigError, match="no host is called 'gpu002'; there are gpu001"):
        cluster.mpiexec("gpu002")


@pytest.mark.parametrize(("mpi", "pmi"), [("ompi4", "pmix"), ("ompi5", "pmix"), ("mpich", "pmi2")])
def test_srun_starts_one_mpi_job_on_two_nodes(slurm, mpi, pmi):
    cluster = slurm(2, f"{mpi}-ucx1.22")
    done = cluster.run("srun", f"--mpi={pmi}", "-N2", "-n2", "python", "-c", WHO, timeout=60)
    # UCX may also print that its peer closed the connection first, as MPI shuts down.
    said = [line for line in done.stdout.splitlines() if line.startswith("ranks:")]
    assert (done.returncode, said) == (0, ["ranks: gpu001=1.22.0 gpu002=1.22.0"]), done.stderr


def test_sbatch_runs_a_job_and_closing_leaves_nothing(slurm, tmp_path):
    cluster = slurm(2, "pip")
    job = ("--wait", "-N2", "--output=job.out", "--wrap=srun uname -n")
    assert cluster.run("sbatch", *job, cwd=tmp_path, timeout=60).returncode == 0
    assert sorted((tmp_path / "job.out").read_text().split()) == cluster.names

    cluster.run("sh", "-c", "setsid sleep 600 > /dev/null 2>&1 &", host="gpu002")
    running = cluster.processes()
    assert len(running) >= 5  # munged, slurmctld, two slurmd and the sleeper
    cluster.close()
    assert not [pid for pid in running if os.path.exists(f"/proc/{pid}/exe")]
    assert not cluster.folder.exists()
