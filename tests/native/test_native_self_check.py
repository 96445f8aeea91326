"""The self-check, on fakes of releases that are newer than the libraries know."""

import shutil

import pytest
from native_support import CHANGES, FUTURE, NEWEST, NEXT

from ucxdiag.model.self_check import Interface

ROUND_TRIP = "storing a range in the memory type cache and looking it up"
#: What the self-check says of each change.
FAILURES = {
    "UPDATE_BY_INFO": f"{ROUND_TRIP} crashed (Segmentation fault)",
    "ADDED_RESULT": f"{ROUND_TRIP} crashed (Segmentation fault)",
    "MOVED_TYPE": f"{ROUND_TRIP} gave the memory type 0 instead of 0x1",
    "LARGER_INFO": f"{ROUND_TRIP} wrote outside the ucs_memory_info_t",
    "RENUMBERED_TYPES": "reading the names of the memory types showed that 1 is host-pinned and "
    "not cuda",
    "OTHER_MISS_STATUS": f"{ROUND_TRIP} gave the status -13 instead of -12",
    "OTHER_OFF_STATUS": "a look-up with the memory type cache off gave the status -23 instead "
    "of -22",
    "RENAMED_UPDATE": f"{ROUND_TRIP} needs ucs_memtype_cache_update, which this UCX does not have",
    "HANGS_ON_UNKNOWN_DEVICE": f"{ROUND_TRIP} did not finish",
    "EXITS_ON_UNKNOWN_DEVICE": f"{ROUND_TRIP} ended the process with status 0",
}
#: The sanitizers would report the self-check's intended crashes in their own way.
plain_only = pytest.mark.parametrize("build", ["plain"], indirect=True)


def format_warning(version, failure):
    outcome = "failed the self-check, so the guard does nothing"
    return f"ucxdiag guard: UCX {version} {outcome}: {failure}\n"


def list_answers(records):
    checks = (record for record in records if record["type"] == "self-check")
    return {Interface(int(check["number"])): check["failure"] for check in checks}


@pytest.mark.parametrize(("ucx", "runs"), [(NEWEST, 0), (NEXT, 1)])
@pytest.mark.parametrize("names", [["guard"], ["guard", "watch"], ["watch", "guard"]], ids="-".join)
def test_it_runs_once_on_a_newer_release_and_leaves_no_trace(build, tmp_path, names, ucx, runs):
    (log := tmp_path / "self-checks").touch()
    preload = [build.library(name) for name in names]
    done = build.run("self_check", "look_for_traces", tmp_path, preload=preload, ucx=ucx)
    assert (done.stdout, done.stderr, log.read_text()) == ("cuda\n", "", "ran\n" * runs)


@plain_only
@pytest.mark.parametrize("change", FAILURES)
def test_the_guard_stands_aside_and_says_what_has_changed(build, tmp_path, change):
    preload, ucx = [build.library("guard"), build.library("watch")], CHANGES[change]
    done = build.run("self_check", "look_for_traces", tmp_path, preload=preload, ucx=ucx)
    assert (done.stdout, done.stderr) == ("host\n", format_warning(ucx, FAILURES[change]))
    assert not list(tmp_path.iterdir())


@plain_only
def test_a_renamed_look_up_is_reported_though_no_hook_is_ever_called(build, fakes):
    ucx, failure = CHANGES["RENAMED_LOOKUP"], "found no call to ucs_memtype_cache_lookup"
    libraries = fakes.cuda_module(ucx), fakes.sender(ucx)
    scene = "send_after_the_cuda_module_has_gone"
    done = build.run("late", scene, *libraries, preload=[build.library("guard")])
    assert done.stderr == format_warning(ucx, f"reading libucp's imports {failure}")


@plain_only
@pytest.mark.parametrize("change", ["RENAMED_LOOKUP", "MOVED_TYPE"])
def test_notify_refuses_a_changed_release(build, fakes, change):
    libraries = fakes.libcuda(), fakes.libucp(CHANGES[change]), build.library("guard")
    assert build.run("late", "notify", *libraries).stdout == "1 2 0 0\n"


@plain_only
def test_a_harmless_change_is_admitted_and_its_arguments_arrive_whole(build):
    """The fake asserts that its wider flags come through libwatch's hook on the update."""
    preload, ucx = [build.library("watch"), build.library("guard")], CHANGES["WIDER_FLAGS"]
    done = build.run("guard", "print_type_of_missed_buffer", preload=preload, ucx=ucx)
    assert (done.stdout, done.stderr) == ("cuda\n", "")


def test_it_works_with_no_standard_streams_and_no_environment(build):
    build.run("self_check", "it_works_in_a_daemon", preload=[build.library("guard")], ucx=NEXT)


@plain_only
def test_a_check_that_cannot_start_is_no_pass(build, tmp_path):
    preload = [build.library("guard")]
    done = build.run("self_check", "detect_with_no_free_descriptor", preload=preload, ucx=NEXT)
    failure = "its process could not be started (Too many open files)"
    assert done.stderr == format_warning(NEXT, failure)

    preload = [shutil.copy(build.library("guard"), tmp_path)]
    done = build.run("guard", "print_type_of_missed_buffer", preload=preload, ucx=NEXT)
    assert done.stdout == "host\n" and "libself_check.abi3.so was not found" in done.stderr

    (tmp_path / "libself_check.abi3.so").write_text("damaged")
    done = build.run("guard", "print_type_of_missed_buffer", preload=preload, ucx=NEXT)
    assert (done.stdout, done.stderr) == (
        "host\n",
        format_warning(NEXT, "its process gave no answer"),
    )


@plain_only
def test_watch_finds_a_missed_buffer_where_only_the_transports_fail(watch, fakes):
    """No fake has transports."""
    arguments = "send_during_a_constructor", fakes.plugin(), fakes.cuda_module(NEXT)
    env = {"UCXDIAG_WATCH_CURE": "1", "UCXDIAG_WATCH_TIME": "1"}
    done = watch(*arguments, program="locks", ucx=NEXT, env=env)
    assert list_answers(done.records) == {
        Interface.CACHE: "",
        Interface.TRANSPORTS: "a transfer without rendezvous found no call to uct_iface_open in "
        "libucp",
        Interface.DETECTION: "",
    }
    assert {"missed", "cost"} <= {record["type"] for record in done.records}


@plain_only
def test_watch_records_a_failure_without_having_seen_ucx_start(watch):
    done = watch("print_type_of_missed_buffer", program="guard", ucx=FUTURE)
    assert list_answers(done.records) == {
        Interface.CACHE: f"{ROUND_TRIP} gave the status -12 instead of 0"
    }
