"""Correct programs that others wrote give the same results under `watch` and the guard."""

import csv
import json
import re
import subprocess
from pathlib import Path

import pytest
from matrix_support import MPIEXEC, NEW, OLD, PROGRAMS, RECENT, skip_without_cupy
from rig import outside_programs
from rig.cache import require
from rig.runner import finish
from support import wait_for

#: For each kind of memory, the patterns for programs/run_mpi4py_tests.py.
MPI4PY_TESTS = {
    "host": [
        *("test_p2p_buf.*", "test_p2p_buf_matched.*", "test_p2p_obj.*", "test_p2p_obj_matched.*"),
        *("test_cco_buf.*", "test_cco_vec.*", "test_cco_obj.*"),
        *("test_cco_nb_buf.*", "test_cco_nb_vec.*"),
        *("test_rma.*", "test_rma_nb.*", "test_win.*"),
        *("test_msgzero.*", "test_threads.*"),
        # These repeat the others on a duplicate of the communicator.
        "!*Dup.*",
    ],
    "gpu": [
        *("test_p2p_buf.*", "test_p2p_buf_matched.*", "test_rma.*", "test_rma_nb.*"),
        *("test_cco_buf.*BufWorld.*", "test_cco_vec.*VecWorld.*"),
        *("test_cco_nb_buf.*BufWorld.*", "test_cco_nb_vec.*VecWorld.*"),
        # These compare CuPy's arrays directly, which takes a kernel.
        *("!*TypeIndexed", "!*v3", "!*Bottom"),
    ],
}
#: These fail even without ucxdiag. Open MPI 4.1 gets wrong values from MPI_Get_accumulate, and
#: UCX 1.9 crashes in a put from GPU memory.
LEFT_OUT = {RECENT: ["!*.testGetAccumulate"], OLD: ["!test_rma*"]}

#: The options of each test in ucx_perftest's batch. A megabyte takes the rendezvous protocol.
TRANSFERS = {
    "tag": "-t tag_lat",
    "tag-large": "-t tag_bw -s 1048576",
    "tag-sync": "-t tag_sync_lat",
    # After a line that ends in a flag, ucx_perftest misreads the next one.
    "tag-unexpected": "-U -t tag_bw",
    "tag-iov": "-t tag_bw -D iov,iov -s 16,4096,65536",
    "tag-threads": "-t tag_bw -T 2",
    "am": "-t ucp_am_lat",
    "am-large": "-t ucp_am_bw -s 1048576",
    "stream": "-t stream_bw -s 4096",
    "put": "-t ucp_put_bw -s 4096",
    "get": "-t ucp_get -s 4096",
}
#: These run only on host memory, because `ucp_add` hangs on GPU memory even without ucxdiag.
ATOMICS = {name: f"-t ucp_{name}" for name in ("add", "fadd", "swap", "cswap")}
ITERATIONS = 20
PERFTEST_PORT = 13337


class Plain:
    """A way to run a program, in a folder of its own. This one leaves ucxdiag out."""

    words = ()

    def __init__(self, folder):
        folder.mkdir(parents=True)
        self.folder = folder
        self.variables = {}

    def check(self, done, ranks, buffers, on_gpu):
        """Assert that a run went well, given that it hands UCX at least this many buffers."""
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-6000:]


class Guarded(Plain):
    """The guard must have been at work in every rank, and have had nothing to say."""

    words = ("ucxdiag", "guard", "--")

    def __init__(self, folder):
        super().__init__(folder)
        library = folder / "report_guard.so"
        compiler = require("cc", "to see whether the guard is at work")
        options = ["-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library]
        subprocess.run([compiler, *options, PROGRAMS / "report_guard.c"], check=True)
        self.variables = {"LD_PRELOAD": library}

    def check(self, done, ranks, buffers, on_gpu):
        super().check(done, ranks, buffers, on_gpu)
        assert "ucxdiag guard:" not in done.stderr
        assert len(list(self.folder.glob("guarded-*"))) == ranks


class Watched(Plain):
    """`watch` must have checked the buffers of every rank, and have found nothing."""

    words = ("ucxdiag", "watch", "--json", "watch.json", "--")

    def check(self, done, ranks, buffers, on_gpu):
        result = json.loads((self.folder / "watch.json").read_text())
        ids = [found["id"] for found in result["findings"]]
        # This race is real. After a fence, which completes nothing, ucx_perftest writes the mark
        # of its last iteration into the buffer of the puts that are still under way.
        if "ucx_perftest" in done.args and result["races"]:
            races = {(race["kind"], race["call"], race["access"]) for race in result["races"]}
            assert races == {("used-in-flight", "ucp_put_nbx", "writes")}
            assert (done.returncode, ids, result["buffers"]) == (2, ["buffer-in-use"], [])
        else:
            super().check(done, ranks, buffers, on_gpu)
            assert (result["status"], ids, result["buffers"]) == ("ok", [], [])
        assert (result["program_exit"], result["ranks_watched"]) == (0, ranks)
        assert result["gpu_buffers_checked" if on_gpu else "buffers_checked"] >= buffers
        assert on_gpu or not result["gpu_buffers_checked"]


def modules_of(tests):
    return {test.partition(".")[0] for test in tests}


@pytest.mark.parametrize(
    ("name", "memory", "passes", "buffers"),
    # `watch` gives only the total of the buffers. Each figure is about three quarters of that, so
    # the test fails if the half that belongs to one rank is missing.
    [
        (OLD, "gpu", 85, 600),
        (RECENT, "host", 360, 18_000),
        (RECENT, "gpu", 130, 1_600),
        ("ompi5-ucx1.22", "host", 400, 26_000),
        ("ompi5-ucx1.22", "gpu", 145, 1_700),
        ("mpich-ucx1.20", "host", 400, 13_500),
    ],
)
def test_mpi4pys_own_tests(stack, tmp_path, name, memory, passes, buffers):
    if memory == "gpu":
        skip_without_cupy()
    release = stack(name, "python", "-c", "import mpi4py; print(mpi4py.__version__)").stdout.strip()
    program = [PROGRAMS / "run_mpi4py_tests.py", outside_programs.mpi4py_tests(release), memory]
    patterns = MPI4PY_TESTS[memory] + LEFT_OUT.get(name, [])

    def run(kind):
        way = kind(tmp_path / kind.__name__)
        command = [*way.words, *MPIEXEC, "python", *program, *patterns]
        done = stack(name, *command, env=way.variables, cwd=way.folder)
        way.check(done, ranks=2, buffers=buffers, on_gpu=memory == "gpu")
        return [json.loads((way.folder / f"outcomes-{rank}.json").read_text()) for rank in (0, 1)]

    plain = run(Plain)
    for outcomes in plain:
        passed = [test for test, outcome in outcomes.items() if outcome == "passed"]
        assert len(passed) >= passes
        assert modules_of(passed) == modules_of(outcomes)
    assert run(Guarded) == plain
    assert run(Watched) == plain


def is_listening(host):
    """Whether ucx_perftest's port is open on a test host."""
    sockets = Path(f"/proc/{host.pid}/net/tcp").read_text()
    return f":{PERFTEST_PORT:04X} 00000000:0000 0A" in sockets


@pytest.mark.parametrize("memory", ["host", "cuda"])
@pytest.mark.parametrize(("name", "host_count"), [("ompi4-ucx1.16", 1), (RECENT, 2), (NEW, 1)])
def test_ucx_perftest(hosts, tmp_path, name, host_count, memory):
    """The server and the client each have a `watch` of their own. Only their timings may vary."""
    cluster = hosts(host_count, name)
    tests = TRANSFERS | (ATOMICS if memory == "host" else {})
    batch = tmp_path / "batch"
    batch.write_text("".join(f"{test} {options}\n" for test, options in tests.items()))
    options = ["-b", batch, "-m", memory, "-n", str(ITERATIONS), "-w", "2", "-f", "-v"]
    options += ["-p", str(PERFTEST_PORT)]
    server_host, client_host = cluster.names[0], cluster.names[-1]
    expected = {"ranks": 1, "buffers": ITERATIONS * len(TRANSFERS), "on_gpu": memory == "cuda"}

    def start(way, host, *arguments):
        command = [*way.words, "ucx_perftest", *arguments, *options]
        return cluster.popen(*command, host=host, env=way.variables, cwd=way.folder)

    def run(kind):
        ways = [kind(tmp_path / kind.__name__ / side) for side in ("server", "client")]
        server = start(ways[0], server_host)
        wait_for(lambda: server.poll() is not None or is_listening(cluster.host(server_host)))
        client = finish(start(ways[1], client_host, cluster.addresses[server_host]), 120)
        ways[1].check(client, **expected)
        ways[0].check(finish(server, 120), **expected)
        rows = [row for row in csv.reader(client.stdout.splitlines()) if row and row[0] in tests]
        assert all(float(row[-1]) > 0 for row in rows), client.stdout
        return {test: int(iterations) for test, iterations, *_ in rows}

    plain = run(Plain)
    assert plain == dict.fromkeys(tests, ITERATIONS)
    assert run(Guarded) == plain
    assert run(Watched) == plain


@pytest.mark.parametrize("name", [RECENT, "ompi5-ucx1.22"])
def test_lammps(stack, tmp_path, name):
    """Every digit of the energies, and of each atom's last position and velocity, is the same."""
    lammps = outside_programs.lammps(name)

    def run(kind):
        way = kind(tmp_path / kind.__name__)
        command = [*way.words, *MPIEXEC, lammps.program, "-in", PROGRAMS / "melt.lammps"]
        done = stack(name, *command, env=lammps.variables | way.variables, cwd=way.folder)
        way.check(done, ranks=2, buffers=6_000, on_gpu=False)
        assert "on 2 procs for 100 steps with 2048 atoms" in done.stdout
        table = re.findall(r"^ *(\d+) +2048 +(\S+) +(\S+) +(\S+) *$", done.stdout, re.MULTILINE)
        return table, (way.folder / "atoms.txt").read_text().splitlines()

    table, atoms = plain = run(Plain)
    steps, temperatures, energies, _ = (list(map(float, row)) for row in zip(*table, strict=True))
    assert steps == list(range(0, 101, 10)) and len(atoms) > 2048
    # Melting takes about half of the heat, and the total energy is conserved.
    assert temperatures[0] == pytest.approx(3) and 1.4 < temperatures[-1] < 1.9
    assert energies[-1] == pytest.approx(energies[0], rel=0.02)
    assert run(Guarded) == plain
    assert run(Watched) == plain
