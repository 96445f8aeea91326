"""Runs that are killed, crowded or starved."""

import json
import os
import random
import re
import signal
import socket
import tempfile
from pathlib import Path

import pytest
from matrix_support import (
    EVERY_MPI,
    MPIEXEC,
    NEW,
    OLD,
    RECENT,
    Run,
    each,
    finished_cells,
    matrix,
    misbehaving,
    no_search,
    only,
    processes_with,
)
from rig.namespaces import require_namespaces
from rig.runner import ON_THIS_NETWORK, WITH_GRACE
from support import verdict_line, wait_for

ROOT = Path(__file__).parents[1]
SEVERAL = [*only("host", "driver", "runtime", "vmm", "async", "driver-dlsym"), "--isolate"]


def segments():
    return set(os.listdir("/dev/shm")), len(Path("/proc/sysvipc/shm").read_text().splitlines())


@pytest.mark.alone
@pytest.mark.parametrize(
    ("name", "target", "signal_number"),
    [
        *((name, "supervisors", signal.SIGKILL) for name in EVERY_MPI),
        (EVERY_MPI[0], "launcher", signal.SIGINT),
        (EVERY_MPI[1], "launcher", signal.SIGKILL),
        (EVERY_MPI[2], "launcher", signal.SIGTERM),
    ],
)
def test_a_killed_run_leaves_its_cells_and_nothing_else(
    stack, name, target, signal_number, tmp_path
):
    path, mark, before = tmp_path / "report.json", f"KILLED={tmp_path}", segments()
    with tempfile.TemporaryDirectory() as scratch:
        env = {"KILLED": tmp_path, "TMPDIR": scratch, **WITH_GRACE}
        command = [*MPIEXEC, "ucxdiag", "matrix", *SEVERAL, "--json", path]
        process = stack.popen(name, *command, env=env, cwd=tmp_path)
        wait_for(lambda: finished_cells(path))
        wait_for(lambda: " ".join(processes_with(mark).values()).count("ucxdiag.worker") == 2)
        running = processes_with(mark)
        supervisors = [pid for pid, line in running.items() if "bin/ucxdiag matrix" in line]
        for pid in supervisors if target == "supervisors" else [process.pid]:
            os.kill(pid, signal_number)
        stderr = process.communicate(timeout=30)[1]
        wait_for(lambda: not processes_with(mark), 10)
        wait_for(lambda: not list(Path(scratch).glob("ucxdiag*")), 10)
    wait_for(lambda: segments() == before, 10)
    report = json.loads(path.read_text())
    assert (report["complete"], report["status"]) == (False, "unknown")
    assert report["cells"][0]["verdict"] == "pass"
    assert "Traceback" not in stderr and os.listdir(tmp_path) == [path.name]


def test_resume_runs_only_the_rest(stack, tmp_path):
    path = tmp_path / "report.json"
    process = stack.popen(NEW, "ucxdiag", "matrix", *SEVERAL, "--json", path)
    wait_for(lambda: len(finished_cells(path)) >= 2)
    process.terminate()
    assert verdict_line(process.communicate(timeout=30)[0]).startswith("UNKNOWN")
    assert process.returncode == 3
    kept, saved = finished_cells(path), path.read_bytes()

    for name, options, words in [
        (OLD, [], "another stack (UCX is 1.22.0 there and 1.9.0 here)"),
        (NEW, only("host"), "another plan (allocators"),
    ]:
        refused = stack(name, *MPIEXEC, "ucxdiag", "matrix", *options, "--resume", path)
        assert refused.returncode == 3 and words in refused.stderr
        assert path.read_bytes() == saved

    run = Run(stack(NEW, *MPIEXEC, "ucxdiag", "matrix", "--resume", path), path)
    assert run.status == 0 and run.report["complete"] and len(run.cells(site=True)) == 6
    # A cell that had run again would have taken another time.
    assert run.cells()[: len(kept)] == kept


def test_an_earlier_report_survives_a_failed_run(stack, tmp_path):
    path = tmp_path / "report.json"
    path.write_text("last month's")
    command = ["ucxdiag", "matrix", *only("driver"), "--json", path]
    assert stack(RECENT, *command, env={"CUDA_VISIBLE_DEVICES": ""}).returncode == 3
    assert json.loads(path.read_text())["status"] == "unknown"
    assert [kept.read_text() for kept in tmp_path.glob("*.json?*")] == ["last month's"]
    assert stack(RECENT, *command).returncode == 0
    assert json.loads(path.read_text())["status"] == "ok"
    assert [kept.read_text() for kept in tmp_path.glob("*.json?*")] == ["last month's"]


@pytest.mark.parametrize(
    ("mount", "words", "tested"),
    [
        ("-o ro", "Read-only file system", False),
        ("-o size=8k", "No space left on device", True),
    ],
)
def test_a_disk_that_takes_no_report_is_named(stack, mount, words, tested, tmp_path):
    require_namespaces()
    script = f'mount -t tmpfs {mount} none "$0" && exec "$@"'
    command = ["ucxdiag", "matrix", *only("host", "driver", "runtime", "vmm", "async", "pinned")]
    command += ["--json", tmp_path / "report.json"]
    done = stack(RECENT, "unshare", "-m", "sh", "-c", script, tmp_path, *command)
    assert done.returncode == 3 and words in done.stderr and "Traceback" not in done.stderr
    assert ("\nOK: go" in done.stdout) == tested


def listening_sockets(pid):
    links = [os.readlink(entry) for entry in Path(f"/proc/{pid}/fd").iterdir() if entry.exists()]
    inodes = set(re.findall(r"socket:\[(\d+)\]", " ".join(links)))
    rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
    return [row[1].split(":") for row in rows if row[3] == "0A" and row[9] in inodes]


def test_strangers_on_the_link_have_no_effect(stack, tmp_path):
    path, go = tmp_path / "report.json", tmp_path / "go"
    late = f'[ $OMPI_COMM_WORLD_RANK = 0 ] || until [ -e {go} ]; do sleep 0.1; done; exec "$@"'
    command = [*MPIEXEC, "sh", "-c", late, "sh", "ucxdiag", "matrix", *only("driver")]
    process = stack.popen(
        RECENT, *command, "--json", path, env={"LINKED": tmp_path}, **ON_THIS_NETWORK
    )

    def link():
        running = processes_with(f"LINKED={tmp_path}").items()
        ranks = [pid for pid, line in running if "bin/ucxdiag matrix" in line]
        return [address for pid in ranks for address in listening_sockets(pid)]

    ((address, port),) = wait_for(link)
    assert address == "0100007F"
    with socket.create_connection(("127.0.0.1", int(port, 16))):  # It stays, and says nothing.
        for junk in (b"GET / HTTP/1.0\r\n\r\n", random.Random(1).randbytes(4096), b"\xff" * 64):
            with socket.create_connection(("127.0.0.1", int(port, 16))) as stranger:
                stranger.sendall(junk)
        go.touch()
        stdout, stderr = process.communicate(timeout=60)
    assert process.returncode == 0 and "\nOK: go" in stdout and "Traceback" not in stderr


def test_two_runs_at_once_do_not_meet(stack, tmp_path):
    command = [*MPIEXEC, "ucxdiag", "matrix", *only("driver", "pitched")]
    first = stack.popen(RECENT, *command)
    second = stack.popen(RECENT, *command, env={"UCX_MEMTYPE_CACHE": "n"})
    outputs = [process.communicate(timeout=90)[0] for process in (first, second)]
    assert [verdict_line(output).partition(":")[0] for output in outputs] == ["CRITICAL", "OK"]


def test_crashes_leave_no_core_files(stack, tmp_path):
    (tmp_path / "work").mkdir()
    unlimited = ["sh", "-c", 'ulimit -c "$(ulimit -Hc)"; exec "$@"', "sh"]
    options = [*only("pitched"), *each("--vary", "MISBEHAVE=abort"), *no_search(tmp_path)]
    run = matrix(
        stack, RECENT, tmp_path / "work", *options, launcher=unlimited, env=misbehaving(tmp_path)
    )
    assert run.cells(verdict="segfault") and os.listdir(tmp_path / "work") == [run.path.name]


@pytest.mark.alone
@pytest.mark.parametrize("name", EVERY_MPI)
def test_a_short_soak(stack, name):
    done = stack(name, ROOT / "scripts/soak", "--cells", "16", env=WITH_GRACE)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("ucx", ["1.9", "1.12", "1.14", "1.16", "1.18", "1.20", "1.22"])
def test_sharing_processes_changes_no_verdict(stack, ucx, tmp_path):
    # An unhooked allocator comes after the hooked one that shares its address pool.
    options = [*only("driver", "driver-dlsym", "async", "async-ptsz"), "--order", "context-first"]
    options += [*no_search(tmp_path), "--vary", "UCX_MEMTYPE_CACHE=n"]
    done = stack(f"ompi4-ucx{ucx}", ROOT / "scripts/bench-matrix", "--skip-loop", "--", *options)
    assert done.returncode == 0, done.stdout + done.stderr
    assert int(re.search(r"shared processes +(\d+)", done.stdout)[1]) >= 4


def test_a_rank_that_hears_of_a_job_late_still_joins_it(stack, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(
        "import asyncio, os\n"
        "if os.environ.get('OMPI_COMM_WORLD_RANK') == '1' and 'UCXDIAG_RUN' not in os.environ:\n"
        "    from ucxdiag.cluster import link, messages\n"
        "    prompt = link.Link.receive\n"
        "    async def late(self):\n"
        "        message = await prompt(self)\n"
        "        await asyncio.sleep(isinstance(message, messages.Start))\n"
        "        return message\n"
        "    link.Link.receive = late\n"
    )
    run = matrix(stack, RECENT, tmp_path, *only("driver"), env={"PYTHONPATH": tmp_path})
    assert run.status == 0 and run.cells()[0]["runs"] == 1


def test_a_report_that_cannot_be_kept_ends_every_rank_at_once(stack, tmp_path):
    path = tmp_path / "report.json"
    path.write_text("x" * 300_000)
    limited = ["sh", "-c", 'ulimit -f 100; trap "" XFSZ; exec "$@"', "sh"]
    command = [*MPIEXEC, *limited, "ucxdiag", "matrix", "--json", path]
    done = stack(EVERY_MPI[2], *command, timeout=20)
    assert done.returncode == 3 and "cannot keep a copy" in done.stderr
    assert path.stat().st_size == 300_000 and os.listdir(tmp_path) == [path.name]
