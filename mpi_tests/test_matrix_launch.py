"""Starting, refusing to start, and what the workers inherit."""

import json
import os
import pty
import time

import pytest
from matrix_support import EVERY_MPI, MPIEXEC, NEW, RECENT, matrix, only
from rig.cache import require


@pytest.mark.parametrize("name", EVERY_MPI)
@pytest.mark.parametrize("launcher", [[], ["mpiexec", "-n", "1"]], ids=["alone", "one-rank"])
def test_it_starts_two_ranks_itself(stack, name, launcher, tmp_path):
    run = matrix(stack, name, tmp_path, *only("driver"), launcher=launcher)
    assert run.status == 0 and run.verdicts(by="id", site=True) == {
        "mpi/driver/after-traffic/send/site": "pass"
    }


@pytest.mark.parametrize("name", EVERY_MPI)
def test_each_rank_keeps_its_gpus_and_for_timed_cells_its_cpus(stack, name, tmp_path):
    require("taskset", "to bind the ranks")
    cpus = sorted(os.sched_getaffinity(0))
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "if 'ucxdiag.worker' in sys.orig_argv:\n"
        "    seen = os.environ['MINE'], os.environ['CUDA_VISIBLE_DEVICES']\n"
        "    line = ' '.join([*seen, *map(str, os.sched_getaffinity(0))])\n"
        "    open('seen', 'a').write(line + '\\n')\n"
    )
    wrapper = (
        "rank=${OMPI_COMM_WORLD_RANK:-$PMI_RANK}; export MINE=$rank; "
        f"if [ $rank = 0 ]; then cpu={cpus[0]} gpus=0; else cpu={cpus[-1]} gpus=0,7; fi; "
        'CUDA_VISIBLE_DEVICES=$gpus exec taskset -c $cpu "$@"'
    )
    launcher = [*MPIEXEC, "sh", "-c", wrapper, "sh"]

    def seen(operation):
        (tmp_path / "seen").write_text("")
        options = only("driver", operations=[operation])
        run = matrix(
            stack, name, tmp_path, *options, launcher=launcher, env={"PYTHONPATH": tmp_path}
        )
        assert "pass" in run.verdicts().values()
        return set((tmp_path / "seen").read_text().splitlines())

    assert seen("bandwidth") >= {f"0 0 {cpus[0]}", f"1 0,7 {cpus[-1]}"}
    everywhere = " ".join(map(str, cpus))
    assert seen("send") == {f"0 0 {everywhere}", f"1 0,7 {everywhere}"}


@pytest.mark.parametrize(
    "confine", [["taskset", "-c", "{}", *MPIEXEC], [*MPIEXEC, "--cpu-set", "{}"]]
)
def test_workers_stay_on_the_cores_that_the_job_was_given(stack, confine, tmp_path):
    require("taskset", "to confine the job")
    cpu = min(os.sched_getaffinity(0))
    (tmp_path / "sitecustomize.py").write_text(
        "import os, sys\n"
        "if 'ucxdiag.worker' in sys.orig_argv:\n"
        "    print(*os.sched_getaffinity(0), file=open('seen', 'a'))\n"
    )
    launcher = [*(word.format(cpu) for word in confine), "--bind-to", "none"]
    matrix(
        stack, RECENT, tmp_path, *only("driver"), launcher=launcher, env={"PYTHONPATH": tmp_path}
    )
    assert set((tmp_path / "seen").read_text().split()) == {str(cpu)}


@pytest.mark.alone
@pytest.mark.parametrize(
    ("name", "site", "words"),
    [
        (NEW, {"CUDA_VISIBLE_DEVICES": ""}, "CUDA_VISIBLE_DEVICES"),
        ("mpich-ucx1.22", {"MPI4PY_LIBMPI": "/nowhere/libmpi.so"}, "MPI4PY_LIBMPI"),
    ],
    ids=["no-gpu", "no-mpi"],
)
def test_what_is_missing_is_named_quickly(stack, name, site, words, tmp_path):
    stack.prepare(name)
    began = time.monotonic()
    run = matrix(stack, name, tmp_path, "--transport", "mpi", env=site)
    assert time.monotonic() - began < 15
    assert run.status == 3 and run.verdict.startswith("UNKNOWN") and words in run.text
    assert not run.cells(site=True, verdict="pass")


@pytest.mark.parametrize("name", EVERY_MPI)
@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--allocator", "cudamalloc"], "driver-dlsym"),
        (["--alocator", "driver"], "--allocator"),
        (["--plan", "missing.toml"], "missing.toml"),  # Only rank 0 sees this fault.
    ],
)
@pytest.mark.alone  # The ranks wait only a few seconds for each other.
def test_bad_usage_gets_one_line(stack, name, options, words, tmp_path):
    done = stack(name, *MPIEXEC, "ucxdiag", "matrix", *options, cwd=tmp_path, timeout=20)
    lines = [line for line in (done.stdout + done.stderr).splitlines() if "ucxdiag:" in line]
    assert done.returncode == 3 and len(lines) == 1 and words in lines[0]


def test_the_linked_allocators_are_in_the_process_before_ucx_starts(stack, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import sys\n"
        "def note(event, arguments):\n"
        "    if event == 'import' and arguments[0] == 'mpi4py.MPI':\n"
        "        open('maps', 'w').write(open('/proc/self/maps').read())\n"
        "if 'ucxdiag.worker' in sys.orig_argv:\n"
        "    sys.addaudithook(note)\n"
    )
    assert (
        matrix(stack, RECENT, tmp_path, *only("driver"), env={"PYTHONPATH": tmp_path}).status == 0
    )
    maps = (tmp_path / "maps").read_text()
    assert "liballoc_driver" in maps and "liballoc_runtime" in maps


def test_a_dry_run_lists_the_cells_once(stack, tmp_path):
    done = stack(NEW, *MPIEXEC, "ucxdiag", "matrix", "--dry-run", *only("host", "cupy"))
    assert done.returncode == 0
    assert done.stdout.split() == [
        f"mpi/{allocator}/after-traffic/send/site" for allocator in ("host", "cupy")
    ]


def test_the_supervisor_loads_no_ucx_mpi_or_cuda(stack, tmp_path):
    program = (
        "import sys; from ucxdiag.cli.main import run; run(sys.argv[1:]); "
        "print(open('/proc/self/maps').read(), file=open('maps', 'w'))"
    )
    arguments = ["matrix", *only("driver"), "--json", "report.json"]
    stack(RECENT, "python", "-c", program, *arguments, cwd=tmp_path)
    assert json.loads((tmp_path / "report.json").read_text())["status"] == "ok"
    maps = (tmp_path / "maps").read_text()
    assert [name for name in ("libucp", "libucs", "libmpi", "libcuda") if name in maps] == []


@pytest.mark.parametrize("launcher", [[], MPIEXEC], ids=["alone", "mpiexec"])
def test_a_terminal_gets_a_bar_and_colour(stack, launcher):
    screen, terminal = pty.openpty()
    command = [*launcher, "ucxdiag", "matrix", *only("driver")]
    process = stack.popen(RECENT, *command, stdout=terminal, stderr=terminal, env={"TERM": "xterm"})
    os.close(terminal)
    shown = b""
    with open(screen, "rb", buffering=0) as stream, pytest.raises(OSError):
        while chunk := stream.read(4096):
            shown += chunk
    assert process.wait() == 0
    assert "━".encode() in shown and b"\x1b[1;32mOK" in shown and b"tests done" not in shown


def test_it_runs_with_standard_input_closed(stack, tmp_path):
    run = matrix(
        stack, RECENT, tmp_path, *only("driver"), launcher=["sh", "-c", 'exec "$@" <&-', "sh"]
    )
    assert run.status == 0
