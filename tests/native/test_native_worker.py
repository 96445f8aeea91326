"""The libraries that a worker loads: the tap, the crash reporter and the timing loops."""

import json
import re
import shutil
import signal

import pytest
from native_support import NEWEST, OLDEST, list_cases


@pytest.mark.parametrize("case", list_cases("tap"))
def test_tap(build, case):
    build.run("tap", case, build.library("tap"))


def test_the_tap_counts_sends_and_passes_every_call_on(build):
    lines = build.run("tap", "print_counts_of_every_call", build.library("tap")).stdout.splitlines()
    assert len(lines) == 25
    for name, calls, longest in map(str.split, lines):
        is_transfer = bool(re.match("ucp_(tag_send|put_nb|get_nb)", name))
        is_counted = is_transfer or name.startswith("ucp_am_send")
        assert (int(calls), int(longest)) == (is_counted, 5 if is_transfer else 0), name


def test_the_tap_names_the_copy_of_ucx_that_was_called(build, fakes):
    senders = fakes.sender(OLDEST), fakes.sender(NEWEST)
    paths = build.run("late", "send_with_two_copies", *senders, build.library("tap")).stdout
    assert re.findall(r"libucp-(.*)\.so", paths) == [OLDEST, NEWEST, OLDEST]


def read_messages(done):
    return [json.loads(line) for line in done.stdout.splitlines() if line]


def test_a_fault_is_reported_with_its_address_and_frames(build):
    done = build.run(
        "crash", "write_to_page_one", build.library("crash"), 1, status=-signal.SIGSEGV
    )
    first, *frames = read_messages(done)
    assert first == {"type": "Signal", "number": signal.SIGSEGV, "address": 4096}
    assert {frame["type"] for frame in frames} == {"Frame"}
    # AddressSanitizer's wrapper of backtrace adds a frame.
    innermost = frames[1 if build.is_sanitized else 0]
    assert re.fullmatch(r"crash\(write_to_page_one\+0x[0-9a-f]+\)", innermost["text"])


@pytest.mark.parametrize("name", ["SIGSEGV", "SIGBUS", "SIGABRT", "SIGILL", "SIGFPE"])
def test_a_raised_signal_has_no_address(build, name):
    number = signal.Signals[name].value
    scene = "raise_after_handler_was_replaced"
    done = build.run("crash", scene, build.library("crash"), number, status=-number)
    assert read_messages(done)[0] == {"type": "Signal", "number": number, "address": None}


def test_any_file_name_gives_valid_json(build, fakes, tmp_path):
    library = shutil.copy(fakes.importer("-Wl,-z,lazy"), tmp_path / f'"\\\né{"x" * 240}.so')
    scene = "crash_in_library"
    done = build.run("crash", scene, build.library("crash"), library, status=-signal.SIGSEGV)
    assert [frame for frame in read_messages(done)[1:] if frame["text"].startswith("?????xxx")]


def test_a_closed_channel_does_not_stop_the_crash(build):
    build.run("crash", "write_to_page_one", build.library("crash"), 99, status=-signal.SIGSEGV)


def test_a_worker_dies_with_its_parent(build):
    assert build.run("crash", "orphan_a_child", build.library("crash")).stdout == ""


@pytest.mark.parametrize("case", list_cases("ping_pong"))
def test_ping_pong(build, case):
    build.run("ping_pong", case, build.library("ping_pong"))
