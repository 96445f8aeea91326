"""The checks and the verdict of `watch`, on records written as libwatch writes them."""

import re
from pathlib import Path
from typing import get_args

import pytest

from ucxdiag import native
from ucxdiag.model.trial import Ending
from ucxdiag.render.watched import build_watch_page
from ucxdiag.watch.checks import diagnose
from ucxdiag.watch.recording import Recording
from ucxdiag.watch.records import RecordType, read_processes
from ucxdiag.watch.verdict import judge_run

IN_MPI = ["frame 20 PMPI_Send /lib/libmpi.so.40", "frame 30 main /home/app"]
IN_UCX = ["frame 8 memcpy /lib/libc.so.6", "frame 10 ucp_tag_send_nbx /lib/libucp.so.0", *IN_MPI]
COUNTS = {"buffers": 1, "on_gpu": 1, "opaque": 0, "sending": 0}
GPU_BUFFER = {"address": 4096, "size": 64, "memory": 1}
PASSED, CRASHED, TIMED_OUT = (Ending(status=status, seconds=1) for status in (0, -11, None))


def record(kind, lines=(), **fields):
    pairs = [f"{key} {value}" for key, value in {"type": kind, **COUNTS, **fields}.items()]
    return "\n".join([*pairs, *lines, "", ""])


def stuck(frames, sends, receives=None, sending=64):
    tallies = {"sends": sends, "receives": receives or {}}
    lines = [f"{key} {bits}={count}" for key in tallies for bits, count in tallies[key].items()]
    return record("stuck", [*frames, *lines], sending=sending)


IN_WAIT = ["frame 20 PMPI_Waitall /lib/libmpi.so.40", *IN_MPI[1:]]
ROOMY = record("overrun", IN_MPI, use=1, **GPU_BUFFER)
STARTED = record("ucx", host="a", version="1.16.0")
MISSED = record("missed", IN_UCX, **GPU_BUFFER)
CRASH_ON_GPU_BUFFER = record("crash", IN_UCX, number=11, fault=4100, fault_memory=1, **GPU_BUFFER)


@pytest.fixture
def recorded(tmp_path):
    def read(*records):
        (tmp_path / "1.1").write_text("".join(records))
        return Recording(read_processes(tmp_path))

    return read


def ids(result):
    return [finding.id for finding in result.findings]


@pytest.mark.parametrize(
    ("records", "expected"),
    [
        ([], []),
        ([record("unmapped", IN_MPI, size=8)], ["bad-buffer"]),
        ([record("overrun", IN_MPI, use=1, address=4096, size=8)], []),
        ([MISSED, CRASH_ON_GPU_BUFFER], ["memtype-misdetect"]),
        ([CRASH_ON_GPU_BUFFER], ["gpu-op-unsupported"]),
        ([record("no-context", IN_MPI), CRASH_ON_GPU_BUFFER], ["no-cuda-context"]),
        ([record("crash", IN_UCX, number=6)], ["unrecognised-failure"]),
        ([MISSED, record("crash", IN_MPI[1:], number=11)], ["memtype-misdetect", "not-ucx"]),
        (
            [record("crash", IN_MPI, fault=1, fault_memory=1), record("crash", IN_UCX, number=6)],
            ["mpi-not-cuda-aware"],
        ),
        ([stuck(IN_MPI, sends={7: 1})], ["send-deadlock"]),
        ([stuck(IN_MPI, sends={7: 1}, receives={7: 1})], []),
        ([stuck(IN_WAIT, sends={7: 3}, receives={7: 2, 4: 9})], ["send-deadlock"]),
        ([stuck(IN_MPI, sends={4: 1, 7: 1}, receives={20: 1})], ["send-deadlock"]),
        ([stuck(IN_WAIT, sends={4: 1, 7: 1}, receives={20: 1})], []),
        ([stuck(IN_MPI, sends={7: 1}, sending=0)], []),
        ([stuck(["frame 20 PMPI_Test /lib/libmpi.so.40"], sends={7: 1})], []),
        ([ROOMY, MISSED, CRASH_ON_GPU_BUFFER], ["memtype-misdetect"]),
        ([ROOMY, record("crash", IN_UCX, number=6)], ["bad-buffer"]),
        ([record("crash", IN_UCX, fault=4100, **GPU_BUFFER)], ["buffer-in-use"]),
        ([ROOMY, record("crash", IN_UCX, fault=4150, **GPU_BUFFER)], ["bad-buffer"]),
        ([record("wrong-type", IN_UCX, **GPU_BUFFER), CRASH_ON_GPU_BUFFER], ["mpi-not-cuda-aware"]),
        ([record("wrong-type", IN_UCX[:2] + IN_MPI[1:], **GPU_BUFFER)], ["wrong-memory-type"]),
    ],
)
def test_a_failure_gets_only_its_likeliest_cause(recorded, records, expected):
    assert ids(diagnose(recorded(STARTED, *records), failed=True, corrected=False)) == expected


def test_a_buffer_that_was_corrected_explains_no_failure(recorded):
    result = judge_run(["app"], recorded(STARTED, MISSED), CRASHED)
    assert ids(result) == ["memtype-misdetect", "unrecognised-failure"]


@pytest.mark.parametrize(
    ("records", "ending", "status"),
    [
        ([STARTED], PASSED, "ok"),
        ([STARTED], None, "unknown"),
        ([STARTED], TIMED_OUT, "critical"),
        ([STARTED, record("exit", number=3)], PASSED, "critical"),
        ([STARTED, MISSED], PASSED, "critical"),
        ([record("ucx", version="9.0.0", known=0)], PASSED, "unknown"),
        ([], CRASHED, "unknown"),
    ],
)
def test_ok_needs_a_complete_run_that_passed(recorded, records, ending, status):
    assert judge_run(["app"], recorded(*records), ending).status == status


@pytest.mark.parametrize(
    ("frame", "call"),
    [
        ('  File "/home/app.py", line 7 in main', "ucxdiag.notify_buffer(array)"),
        ("frame 30 main /home/app.py:solver", "ucxdiag_notify_buffer(pointer, size)"),
    ],
)
def test_the_advice_is_in_the_programs_language(recorded, frame, call):
    result = judge_run(["app"], recorded(STARTED, record("missed", [frame], **GPU_BUFFER)), PASSED)
    assert call in result.advice[0]


@pytest.mark.parametrize("callers", [IN_MPI, ["frame 9 start_thread /lib/libc.so.6"]])
@pytest.mark.parametrize(
    ("library", "name", "advice"),
    [
        ("libmlx5-rdmav34.so", "verbs", "UCX_TLS=^ib"),
        ("libhcoll.so.1", "HCOLL", "coll_hcoll_enable=0"),
        ("libucc.so.1", "UCC", "coll_ucc_enable=0"),
        ("libpsm2.so.2", "PSM2", "pml=^cm"),
        ("liboshmem.so.40", "OpenSHMEM", "ucxdiag try"),
    ],
)
def test_a_crash_in_another_library_of_the_stack_names_it(recorded, library, name, advice, callers):
    crash = record("crash", [f"frame 4 - /lib/{library}", *callers], number=11, fault=8)
    (found,) = judge_run(["app"], recorded(STARTED, crash), CRASHED).findings
    assert found.id != "not-ucx" and name in found.layer and advice in found.next_step


def test_a_deadlock_is_found_where_every_message_has_a_derived_datatype(recorded):
    counts = {"buffers": 0, "on_gpu": 0, "opaque": 1, "sending": 1}
    records = (
        record("ucx", version="1.16.0", **counts),
        record("stuck", [*IN_MPI, "sends 1=1"], **counts),
    )
    deadlock, gap = judge_run(["app"], recorded(*records), TIMED_OUT).findings
    assert deadlock.id == "send-deadlock" and "derived datatype" in gap.summary


def test_a_wrong_type_that_does_no_harm_is_not_reported(recorded):
    recording = recorded(STARTED, record("wrong-type", IN_UCX, **GPU_BUFFER))
    assert judge_run(["app"], recording, PASSED).findings == []


def test_a_runtimes_launcher_is_not_the_users_line(recorded):
    julia = [
        "frame 9 jl_apply /opt/julia/lib/libjulia-internal.so.1",
        "frame 30 main /opt/bin/julia",
    ]
    missed = record("missed", [*IN_UCX[:3], *julia], **GPU_BUFFER)
    assert judge_run(["julia"], recorded(STARTED, missed), PASSED).buffers[0].used_at == []


def test_a_command_that_fails_before_ucx_is_not_told_to_link_it(recorded):
    (found,) = judge_run(["app"], recorded(), Ending(status=127, seconds=1)).findings
    assert "error that it printed" in found.next_step and "libucp" not in found.next_step


def test_counts_are_a_minimum_unless_every_process_recorded_its_exit(recorded):
    assert "at least 1 buffer" in judge_run(["app"], recorded(STARTED), PASSED).summary
    assert "at least" not in judge_run(["app"], recorded(STARTED, record("exit")), PASSED).summary


def test_the_text_ends_with_the_headline(recorded):
    result = judge_run(["app"], recorded(STARTED, MISSED), PASSED)
    assert build_watch_page(result).headline == f"CRITICAL: {result.headline}"
    assert result.summary.startswith(f"{result.headline} ")


def test_a_damaged_record_is_dropped_and_the_others_are_kept(recorded):
    recording = recorded(STARTED, "type mis", record("exit"), MISSED, record("signal")[:-1])
    assert [record.type for record in recording.processes[0].records] == ["ucx", "missed"]


def test_the_record_types_are_those_that_libwatch_writes():
    sources = Path(native.__file__).parent.glob("*/*.c")
    code = "".join(source.read_text() for source in sources)
    calls = "".join(re.findall(r"\b(?:record_begin|report)\([^;{]*;", code))
    assert set(re.findall(r'"([a-z-]+)"', calls)) == set(get_args(RecordType))
