"""From libwatch's records of races to the result of `watch`."""

import pytest
from test_watch_checks import IN_MPI, PASSED, STARTED, ids, record

from ucxdiag.watch.frames import Frame
from ucxdiag.watch.launches import find_launch_locations, shorten_kernel_name
from ucxdiag.watch.recording import Recording
from ucxdiag.watch.records import read_processes
from ucxdiag.watch.verdict import judge_run


def python_line(number):
    return f'  File "/home/halo.py", line {number} in main'


def race(key, used=41, work=39, **fields):
    lines = [python_line(used)] if used else []
    lines += ["section work", python_line(work)] if work else []
    usual = {"call": "MPI_Isend", "size": 16384, "work_type": "kernel", "work": "_Z4packPd"}
    usual |= {"queued_first": 1, "stream": 2, "evidence": "changed-bytes"}
    return record("race", lines, key=key, **usual | fields)


@pytest.fixture
def judge(tmp_path):
    def run(*records):
        (tmp_path / "1.1").write_text("".join([STARTED, *records]))
        return judge_run(["app"], Recording(read_processes(tmp_path)), PASSED)

    return run


def test_a_proved_race_is_critical_and_names_both_lines(judge):
    result = judge(race(1), *[record("race-again", key=1)] * 19)
    assert (result.status, ids(result)) == ("critical", ["missing-stream-sync"])
    assert result.findings[0].evidence == [
        "halo.py:41: MPI_Isend was given 16 KiB that kernel `pack` had not finished writing "
        "(rank 0, seen 20 times). Proved: its bytes were seen to change.",
        "halo.py:39: kernel `pack` was queued here, on stream 2.",
    ]


def test_a_race_from_ordering_alone_is_a_warning(judge):
    result = judge(race(1, evidence="ordering"))
    assert (result.status, result.races[0].proved) == ("warning", False)


@pytest.mark.parametrize(
    ("fields", "kind", "finding"),
    [
        ({"use": 0}, "sent-early", "missing-stream-sync"),
        ({"use": 1}, "received-early", "missing-stream-sync"),
        ({"use": 0, "queued_first": 0}, "used-in-flight", "buffer-in-use"),
        ({"use": 1, "access": "reads"}, "used-in-flight", "buffer-in-use"),
        ({"use": 1, "access": "frees", "queued_first": 0}, "freed-in-flight", "buffer-in-use"),
    ],
)
def test_each_kind_has_its_finding(judge, fields, kind, finding):
    result = judge(race(1, **fields))
    assert ([one.kind for one in result.races], ids(result)) == ([kind], [finding])


def test_lesser_reports_of_one_race_join_its_best(judge):
    result = judge(race(1, evidence="ordering"), race(2, work=None), race(3), race(4, used=50))
    assert sorted((one.used_at, one.work_at, one.times, one.proved) for one in result.races) == [
        (["halo.py:41"], ["halo.py:39"], 2, True),
        (["halo.py:50"], ["halo.py:39"], 1, True),
    ]


def test_a_place_that_was_never_checked_makes_the_answer_unknown(judge):
    fields = {"gap_reason": "still-running", "work_type": "kernel", "work": "spin"}
    gap = record("unchecked", IN_MPI, key=7, **fields)
    result = judge(gap)
    assert (result.status, ids(result)) == ("unknown", ["races-not-checked"])
    assert "kernel `spin` was still running" in result.findings[0].evidence[0]
    assert judge(gap, record("checked-later", key=8)).status == "unknown"
    assert judge(gap, record("checked-later", key=7)).status == "ok"


@pytest.mark.parametrize(
    ("symbol", "name"),
    [
        ("pack", "pack"),
        ("_Z4packPdi", "pack"),
        ("_ZL4pack4Grid", "pack"),
        ("_Z4packIdEvPT_", "pack"),
        ("_ZN4grid4packEPd", "grid::pack"),
        ("_ZN36_GLOBAL__N__0a1b2c3d_7_halo_cu_main_4packEPd", "pack"),
    ],
)
def test_a_kernel_is_called_by_its_own_name(symbol, name):
    assert shorten_kernel_name(symbol) == name


@pytest.mark.parametrize("is_inlined", [False, True])
def test_the_launch_is_the_line_outside_the_runtime_and_nvccs_stubs(is_inlined):
    def frame(function, file="", line=0):
        return Frame(function=function, library="/home/app", file=file, line=line)

    callers = [
        frame("__cudaLaunchKernel_helper", "/opt/toolkit/crt/device_functions.h", 2950),
        frame("__device_stub__Z4packPd(double*)", "/tmp/tmpxft_1.cudafe1.stub.c", 14),
        frame("pack(double*)", "/home/halo.cu", 9),
        frame("pack_all(double*)", "/home/halo.cu", 39),
    ]
    if is_inlined:
        callers = [Frame(library="/home/app", inlined=callers)]
    stack = [frame("libcudart_static_3f2a"), *callers]
    assert find_launch_locations(stack, "pack") == ["halo.cu:39"]
