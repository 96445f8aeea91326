"""The clean-up removes what is the run's, and nothing of the jobs beside it."""

import os
import signal
import subprocess
import sys
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest
from matrix_support import MPIEXEC, RECENT, Run, no_search, only, processes_with
from rig.namespaces import Namespaces
from support import wait_for

CONTAINER = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
#: Maps the files that it is given, making them if need be, and keeps no descriptor.
HOLD = """
import ctypes, os, sys, time
for name in sys.argv[1:]:
    file = os.open("/dev/shm/" + name, os.O_RDWR | os.O_CREAT)
    ctypes.CDLL(None).mmap(None, ctypes.c_size_t(1), 1, 1, file, ctypes.c_long(0))
    os.close(file)
print(flush=True)
time.sleep(60)
"""
#: A run that starts a worker for each line of its input.
RUN = """
import ast, asyncio, os, subprocess, sys
from ucxdiag.process.janitor import Janitor
async def main():
    with Janitor() as janitor:
        print(flush=True)
        for line in sys.stdin:
            command = [sys.executable, "-IS", "-c", *ast.literal_eval(line)]
            janitor.note_worker(subprocess.Popen(command, env=os.environ | janitor.environment).pid)
asyncio.run(main())
"""
#: An MPI job that starts and finishes when it is told to, and lists its segments in between.
NEIGHBOUR = """
import os, pathlib, re, sys, time
folder = pathlib.Path(sys.argv[1])
def wait(name):
    while not (folder / name).exists():
        time.sleep(0.02)
(folder / f"waiting{os.getpid()}").touch()
wait("start")
from mpi4py import MPI
names = re.findall(r"/dev/shm/(ucx_shm_\\w+)$", open("/proc/self/maps").read(), re.M)
(folder / f"ucx_files{os.getpid()}").write_text(" ".join(names))
wait("finish")
print(f"sum={MPI.COMM_WORLD.allreduce(1)}")
"""


class Host:
    """With its own /dev/shm and System V IPC, so that nothing else on the machine is touched."""

    def __init__(self, folder, made):
        self.folder, self._made = folder, made
        self.namespaces = made.enter_context(closing(Namespaces()))
        self.namespaces.shell("mount -t tmpfs shm /dev/shm")
        self.shm = Path(f"/proc/{self.namespaces.pid}/root/dev/shm")

    def start(self, code, *arguments, within=()):
        command = [*self.namespaces.enter, *within, sys.executable, "-c", code, *arguments]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        process = subprocess.Popen(command, env=os.environ | {"TMPDIR": str(self.folder)}, **pipes)
        self._made.enter_context(process)
        self._made.callback(process.kill)
        assert process.stdout.readline()
        return process

    def files(self):
        return set(os.listdir(self.shm))

    def claimed(self):
        return "".join(path.read_text() for path in self.folder.glob("ucxdiag-*/segments"))

    def workers(self):
        inside = processes_with(f"TMPDIR={self.folder}")
        return [pid for pid, line in inside.items() if " -IS -c " in line and "Janitor" not in line]


@pytest.fixture
def host(tmp_path):
    with ExitStack() as made:
        yield Host(tmp_path, made)


def work(run, *arguments):
    print(arguments, file=run.stdin, flush=True)
    return run.stdout.readline().strip()


def end(run):
    run.stdin.close()
    assert run.wait(30) == 0


def kill_container(run):
    """Stop its processes first, or the janitor may see the run end and clean up before it dies."""
    namespace = os.readlink(f"/proc/{run.pid}/ns/pid_for_children")
    assert namespace != os.readlink("/proc/self/ns/pid")
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if os.readlink(process / "ns/pid") == namespace:
                os.kill(int(process.name), signal.SIGSTOP)
    run.kill()
    run.communicate()


def test_a_job_in_another_pid_namespace_keeps_its_files(host):
    run = host.start(RUN, within=CONTAINER)
    host.start(HOLD, "ucx_shm_posix_live", "cuda.shm.shared", within=CONTAINER)
    (host.shm / "ucx_shm_posix_between_uses").touch()
    work(run, HOLD, "ucx_shm_posix_ours", "cuda.shm.ours", "cuda.shm.shared", "results")
    end(run)
    theirs = {"ucx_shm_posix_live", "ucx_shm_posix_between_uses", "cuda.shm.shared"}
    assert host.files() == {*theirs, "results"}


def test_a_dead_worker_s_file_goes_unless_its_name_has_passed_to_another(host):
    run = host.start(RUN)
    work(run, HOLD, "vader_segment.1", "vader_segment.2")
    wait_for(lambda: host.claimed().count("\n") == 2)
    (host.shm / "vader_segment.2").unlink()
    (host.shm / "vader_segment.2").touch()
    os.kill(*host.workers(), signal.SIGKILL)
    # While the run goes on. Starting a worker reaps those that have ended.
    wait_for(lambda: work(run, "print(1)") and "vader_segment.1" not in host.files(), 10)
    end(run)
    assert host.files() == {"vader_segment.2"}


def test_the_next_run_finishes_for_a_dead_run_only(host):
    # Each has the pid 1 in its own namespace.
    dead, living = (host.start(RUN, within=CONTAINER) for _ in range(2))
    work(dead, HOLD, "mpich_shm_dead")
    work(living, HOLD, "mpich_shm_living")
    wait_for(lambda: host.claimed().count("\n") == 2)
    kill_container(dead)
    wait_for(lambda: len(host.workers()) == 1)
    (host.shm / "mpich_shm_unknown").touch()
    assert len(host.files()) == 3
    end(host.start(RUN, within=CONTAINER))
    assert host.files() == {"mpich_shm_living", "mpich_shm_unknown"}
    assert len(list(host.folder.glob("ucxdiag-*"))) == 1 and len(host.workers()) == 1


def test_a_run_on_another_kernel_is_left_alone_whatever_its_host_is_called(host, tmp_path):
    (tmp_path / "boot").write_text("another\n")
    mount = f'mount --bind {tmp_path}/boot /proc/sys/kernel/random/boot_id; exec "$@"'
    elsewhere = host.start(RUN, within=[*CONTAINER, "sh", "-ec", mount, "sh"])
    # Its lock ends here, as one taken on another host may never have shown.
    kill_container(elsewhere)
    end(host.start(RUN, within=CONTAINER))
    assert len(list(tmp_path.glob("ucxdiag-*"))) == 1


def test_a_system_v_segment_is_not_the_run_s_because_its_maker_had_a_worker_s_pid(host):
    make = "import ctypes, os; print(os.getpid(), ctypes.CDLL(None).shmget(0, 1, 0o600))"
    successor = f"""
import os, subprocess, sys, time
while os.path.exists("/proc/" + sys.argv[1]):
    time.sleep(0.01)
open("/proc/sys/kernel/ns_last_pid", "w").write(str(int(sys.argv[1]) - 1))
subprocess.run([sys.executable, "-IS", "-c", {make!r}])
"""

    def segments():
        command = [*host.namespaces.enter, "cat", "/proc/sysvipc/shm"]
        return [line.split()[1] for line in subprocess.check_output(command).splitlines()[1:]]

    run = host.start(RUN, within=CONTAINER)
    pid, ours = work(run, make).split()
    assert int(ours) >= 0
    # Starting a worker reaps those that have ended.
    wait_for(lambda: work(run, "print(1)") and not segments(), 10)
    same_pid, theirs = work(run, successor, pid).split()
    end(run)
    assert same_pid == pid and segments() == [theirs.encode()]


def test_a_ucx_job_outlives_a_matrix_that_crashes_in_a_container(hosts, tmp_path):
    cluster = hosts(1, RECENT)
    shm = Path(f"/proc/{cluster.host('gpu001').pid}/root/dev/shm")
    # Under this setting, UCX's segments keep their names.
    env = {"UCX_POSIX_USE_PROC_LINK": "n", "UCX_TLS": "posix,self,cuda_copy"}
    path = tmp_path / "report.json"
    command = ["ucxdiag", "matrix", *only("pitched"), *no_search(tmp_path), "--json", path]
    job = [*MPIEXEC, "python", "-c", NEIGHBOUR, cluster.folder]
    neighbour = cluster.popen(*job, env=env)
    wait_for(lambda: len(list(cluster.folder.glob("waiting*"))) == 2)
    ours = cluster.popen(*CONTAINER, *command, env={"TMPDIR": cluster.folder})
    wait_for(lambda: list(cluster.folder.glob("ucxdiag-*")))
    (cluster.folder / "start").touch()
    wait_for(lambda: len(list(cluster.folder.glob("ucx_files*"))) == 2)
    assert ours.poll() is None
    ours.communicate(timeout=120)
    assert Run(ours, path).cells(verdict="segfault")
    theirs = {
        name for file in cluster.folder.glob("ucx_files*") for name in file.read_text().split()
    }
    assert theirs and {name for name in os.listdir(shm) if "ucx" in name} == theirs
    (cluster.folder / "finish").touch()
    stdout, stderr = neighbour.communicate(timeout=60)
    assert (neighbour.returncode, stdout.count("sum=2")) == (0, 2), stderr


def test_a_program_that_crashes_under_try_leaves_no_segment(hosts):
    cluster = hosts(1, "mpich-ucx1.22")
    crash = [
        *MPIEXEC,
        "python",
        "-c",
        "from mpi4py import MPI; import os, time; time.sleep(0.2); os.abort()",
    ]
    assert cluster.run(*crash).returncode
    leaked = cluster.run("ls", "/dev/shm").stdout
    assert "mpich" in leaked
    done = cluster.run("ucxdiag", "try", "--", *crash)
    assert "failed 1 of 1" in done.stdout, done.stdout + done.stderr
    assert cluster.run("ls", "/dev/shm").stdout == leaked
