"""Under `watch` and `try`, a correct program does what it does without them."""

import json
import os
import resource
import shlex
import signal
import subprocess
import sys
import time

import pytest
from command_support import UCXDIAG, ucxdiag
from support import running, wait_for

#: Counts its signals, and takes four seconds to save its work after the first.
CHECKPOINTS = """
import pathlib, signal, sys, time
got = []
for number in (signal.SIGINT, signal.SIGTERM):
    signal.signal(number, lambda number, _: got.append(signal.Signals(number).name))
pathlib.Path("started").touch()
while not got:
    time.sleep(0.01)
time.sleep(float(sys.argv[1]))
pathlib.Path("saved").write_text(" ".join(got))
"""


def shell(line, folder, **options):
    line = line.replace("ucxdiag", shlex.join(UCXDIAG))
    return subprocess.run(
        ["bash", "-c", line],
        cwd=folder,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        **options,
    )


def start_checkpointing(folder, seconds, wrapper=()):
    process = subprocess.Popen(
        [*UCXDIAG, "watch", "--", *wrapper, sys.executable, "-c", CHECKPOINTS, str(seconds)],
        cwd=folder,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for((folder / "started").exists)
    return process


@pytest.mark.parametrize("command", ["watch", "try"])
def test_a_descriptor_for_writing_stays_open(command, tmp_path):
    shell(f"ucxdiag {command} -- sh -c 'echo x >&3' 3>out", tmp_path)
    assert set((tmp_path / "out").read_text().split()) == {"x"}


@pytest.mark.parametrize("source", ["<(echo hi)", "/dev/fd/3 3< <(echo hi)", "/dev/fd/3 3<file"])
def test_every_run_of_try_reads_the_same_from_each_input(source, tmp_path):
    (tmp_path / "file").write_text("hi\n")
    done = shell(f"ucxdiag try --format json -- grep -q hi {source}", tmp_path)
    runs = json.loads(done.stdout)["runs"]
    assert len(runs) > 1 and not any(run["failures"] for run in runs)


def test_input_that_cannot_be_kept_ends_the_trial(tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    done = shell(
        "head -c 1000000 /dev/zero | ucxdiag try -- wc -c", tmp_path, preexec_fn=limit_files
    )
    assert (done.returncode, done.stdout) == (
        3,
        "",
    ) and "cannot keep the piped input" in done.stderr


def test_work_in_the_background_is_waited_for(tmp_path):
    done = ucxdiag("watch", "--", "sh", "-c", "(sleep 4; touch saved) &", cwd=tmp_path)
    assert (tmp_path / "saved").exists() and "waiting for" in done.stderr


def test_a_daemon_is_left_running_and_is_no_timeout(tmp_path):
    script = "sleep 60 >/dev/null 2>&1 & echo $!"
    done = ucxdiag("watch", "--timeout", "2", "--json", "w", "--", "sh", "-c", script, cwd=tmp_path)
    pid = int(done.stdout)
    assert running(pid) and f"leaving 1 background process (pid {pid}) running" in done.stderr
    os.kill(pid, signal.SIGKILL)
    assert json.loads((tmp_path / "w").read_text())["program_exit"] == 0


@pytest.mark.parametrize(
    ("senders", "number", "wrapper"),
    [
        ([os.killpg], signal.SIGINT, ()),
        ([os.kill], signal.SIGINT, ("sh", "-c", '"$@"; true', "sh")),
        ([os.kill], signal.SIGTERM, ("sh", "-c", '"$@"; true', "sh")),
        ([os.kill, os.killpg], signal.SIGTERM, ()),
    ],
    ids=["Ctrl-C", "SIGINT to watch", "SIGTERM to watch", "timeout(1)"],
)
def test_a_signal_arrives_once_and_the_program_may_take_its_time(
    senders, number, wrapper, tmp_path
):
    process = start_checkpointing(tmp_path, 4, wrapper)
    for send in senders:
        send(process.pid, number)
        time.sleep(0.05)
    assert "interrupt again to kill it" in process.communicate(timeout=30)[1]
    assert (process.returncode, (tmp_path / "saved").read_text()) == (3, number.name)


def test_a_second_interrupt_kills_the_program(tmp_path):
    process = start_checkpointing(tmp_path, 600)
    os.killpg(process.pid, signal.SIGINT)
    assert "interrupt again" in process.stderr.readline()
    os.killpg(process.pid, signal.SIGINT)
    assert "UNKNOWN" in process.communicate(timeout=30)[1] and os.listdir(tmp_path) == ["started"]


def test_watch_keeps_a_saved_result_of_try(tmp_path):
    saved = ucxdiag("try", "--format", "json", "--", "true", cwd=tmp_path).stdout
    (tmp_path / "result.json").write_text(saved)
    ucxdiag("watch", "--json", "result.json", "--", "true", cwd=tmp_path)
    assert (tmp_path / "result.json~").read_text() == saved


@pytest.mark.parametrize(
    "pattern",
    ["Test [[:digit:]]+ FAILED", r"\<FAILED\>", r"x\{2\}", r"[0-9]\+ FAILED", r"FAILED\|BROKEN"],
)
def test_a_pattern_that_only_grep_understands_is_refused(pattern, cli):
    done = cli("try", "--fail-on", pattern, "--", "true")
    assert done.status == 3 and "Python's regular expressions" in done.err


def test_an_escaped_brace_is_pythons_own(cli):
    assert cli("try", "--fail-on", r'\{"error"', "--", "echo", '{"error": 1}').status == 2


def test_try_says_when_a_pass_shows_nothing_about_ucx(cli):
    assert "says nothing about UCX" in " ".join(cli("try", "--", "true").out.split())
