"""Unattended runs: nothing is lost or goes backwards, and the exit status is the verdict."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from made_up import cell, report, with_fix

from ucxdiag.errors import UserError
from ucxdiag.files import writing
from ucxdiag.files.report_file import encode_json, read_report
from ucxdiag.matrix.checkpoint import Checkpoint
from ucxdiag.model.report import NextStep

CRASH = "Caught signal 11 (Segmentation fault: invalid permissions for mapped object)\n"


def on(day, made):
    made.started = f"2026-01-{day:02}T00:00:00+00:00"
    return made


def unfinished(day):
    return on(day, report(status="unknown", complete=False))


def passing(day):
    return on(
        day, report(cell("driver"), cell("driver-dlsym"), next_step=NextStep(kind="keep-report"))
    )


@pytest.fixture
def path(tmp_path):
    (tmp_path / "site.json").write_bytes(encode_json(passing(1)))
    return tmp_path / "site.json"


@pytest.fixture
def shell(path):
    (path.parent / "bad.json").write_bytes(encode_json(on(2, with_fix())))
    (path.parent / "crash.log").write_text(CRASH)

    def run(script, **variables):
        command = ["bash", "-c", f'ucxdiag() {{ "$0" -m ucxdiag "$@"; }}; {script}', sys.executable]
        env = os.environ | variables
        return subprocess.run(command, cwd=path.parent, env=env, capture_output=True, text=True)

    return run


def begun(path, day):
    checkpoint = Checkpoint(path, resumed=False)
    checkpoint.begin(unfinished(day))
    return checkpoint


@pytest.mark.parametrize("idle_begins_first", [True, False])
@pytest.mark.parametrize("idle_ends_first", [True, False])
def test_a_run_that_tests_nothing_never_hides_a_fresh_result(
    idle_begins_first, idle_ends_first, path
):
    runs = [begun(path, 2), begun(path, 3)]
    idle, busy = runs if idle_begins_first else runs[::-1]
    result = on(3 if idle_begins_first else 2, with_fix())

    def give_up():
        idle.update(lambda: unfinished(4))
        idle.finish(unfinished(4))

    endings = [give_up, lambda: busy.finish(result)]
    for end in endings if idle_ends_first else endings[::-1]:
        end()
    assert read_report(path) == result


def test_a_slow_run_leaves_a_later_runs_result_in_place_and_keeps_its_own(path):
    slow, quick = begun(path, 2), begun(path, 3)
    quick.finish(on(3, with_fix()))
    slow.finish(passing(2))
    assert read_report(path).status == "critical"
    assert [read_report(one) for one in path.parent.glob("*.previous")] == [passing(2)]


def test_a_file_that_is_no_report_is_kept(path):
    path.write_text("my notes\n")
    begun(path, 2).finish(passing(2))
    assert sorted(os.listdir(path.parent)) == ["site.json", "site.json~"]
    assert path.with_name("site.json~").read_text() == "my notes\n"


def test_resuming_to_the_end_removes_the_interrupted_runs_copy(path):
    begun(path, 2).finish(unfinished(2))
    assert len(list(path.parent.glob("*.previous"))) == 1
    Checkpoint(path, resumed=True).finish(passing(2))
    assert os.listdir(path.parent) == ["site.json"]


@pytest.mark.parametrize(
    "script",
    [
        "ucxdiag report - -o site.json <site.json",
        "cat site.json | ucxdiag report - -o site.json",
        "ucxdiag schema -o site.json",
    ],
)
def test_no_output_destroys_a_report(script, shell, path):
    shell(script)
    assert encode_json(passing(1)) in [one.read_bytes() for one in path.parent.glob("site.*")]


def test_only_a_later_report_replaces_one_without_a_copy(cli, path):
    cli("report", passing(2), "-f", "json", "-o", path)
    assert not path.with_name("site.json~").exists()
    cli("report", passing(1), "-f", "json", "-o", path)
    assert read_report(path.with_name("site.json~")) == passing(2)


@pytest.mark.parametrize("name", ["/dev/fd/1", "/proc/self/fd/1", "/proc/$$/fd/1", "link"])
def test_a_log_reached_by_its_descriptor_is_appended_to(name, shell, path):
    shell(f"ln -s /dev/stdout link; echo old >log; exec >>log; ucxdiag report bad.json -o {name}")
    assert path.with_name("log").read_text().startswith("old\nucxdiag tested")


@pytest.mark.parametrize("command", [["schema", "-o"], ["matrix", "--dry-run", "--json"]])
def test_a_directory_that_is_not_there_does_not_become_a_file(command, cli, tmp_path):
    result = cli(*command, f"{tmp_path}/new/")
    assert result.status == 3 and "names a directory" in result.err
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("command", ["explain crash.log", "diff site.json bad.json"])
@pytest.mark.parametrize("streams", [">&3", ">&-", "<&- >&- 2>&-"])
def test_the_status_is_the_verdict_when_nobody_reads(command, streams, shell):
    usual = shell(f"ucxdiag {command}").returncode
    done = shell(f"exec 3> >(true); wait $!; ucxdiag {command} {streams}")
    assert (done.returncode, done.stderr) == (usual, "") and usual == 2


@pytest.mark.parametrize(
    ("script", "cause"),
    [("report bad.json >/dev/full", "No space left"), ("report - <&-", "input is closed")],
)
def test_a_stream_that_fails_is_named_once(script, cause, shell):
    done = shell(f"ucxdiag {script}")
    assert done.returncode == 3 and cause in done.stderr and done.stderr.count("\n") == 1


def test_a_pipe_that_nothing_reads_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_SECONDS_FOR_READER", 0.1)
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(UserError, match="nothing reads"):
        writing.write_atomic(tmp_path / "pipe", b"report")


def test_a_run_that_waits_for_its_pipe_can_be_stopped(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = os.open(tmp_path / "pipe", os.O_RDWR | os.O_NONBLOCK)
    os.write(reader, bytes(1 << 20))  # Fills it.
    command = [sys.executable, "-m", "ucxdiag", "matrix", "--json", tmp_path / "pipe"]
    with subprocess.Popen(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}) as run:
        try:
            deadline = time.monotonic() + 20
            while run.poll() is None and time.monotonic() < deadline:
                time.sleep(0.5)
                run.terminate()
            assert run.poll() == -signal.SIGTERM
        finally:
            run.kill()
            os.close(reader)


def each_line(label):
    return lambda data: b"".join(label + line for line in data.splitlines(True))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (each_line(b"0: "), "each line begins with '0:'"),
        (each_line(b"  0: "), "srun -l"),
        (each_line(b"[1,0]<stdout>:"), "--tag-output"),
        (lambda data: b"Welcome\n" + each_line(b"[0] ")(data), "each line begins with '[0]'"),
        (lambda data: b"Welcome to gpu001\n\n" + data, "before the report, which begins on line 3"),
        (lambda data: b"[lmod] loaded\n" + json.dumps(json.loads(data)).encode(), "on line 2"),
        (lambda data: b"2026\n" + data, "comes before the report"),
    ],
)
def test_a_report_as_a_job_left_it_gets_a_message_with_the_cause(spoil, cause, cli, path):
    path.write_bytes(spoil(path.read_bytes()))
    result = cli("report", path)
    assert result.status == 3 and cause in result.err


def test_a_report_is_not_taken_for_a_faulty_plan(cli, path):
    assert "it is a report" in cli("matrix", "--plan", path).err


@pytest.mark.parametrize("command", ["explain /nonexistent", "matrix --preset slow"])
def test_an_error_on_another_rank_is_an_error(command, cli, monkeypatch):
    monkeypatch.setattr("ucxdiag.cli.main._SECONDS_FOR_RANK_0", 0)
    monkeypatch.setenv("OMPI_COMM_WORLD_RANK", "1")
    monkeypatch.setenv("OMPI_COMM_WORLD_SIZE", "2")
    result = cli(*command.split())
    assert result.status == 3 and command.split()[-1] in result.err
