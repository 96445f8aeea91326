"""libwatch: its hooks on UCP and CUDA, its tables, and how a watched process ends."""

import signal

import pytest
from native_support import CACHE_FORMS, NEWEST, OLDEST

CURE = {"UCXDIAG_WATCH_CURE": "1"}
UNMAPPED, PAGE = 0x100000, 4096
READ, WRITE, REGISTER = range(3)
CUDA, MANAGED = 1, 2


def select(done, *types):
    return [record for record in done.records if record["type"] in types]


def list_problems(done):
    """Return the type and size of each record about a buffer."""
    return [record.pick("type", "size") for record in done.records if "base" in record]


def test_each_call_is_passed_on_and_its_buffer_checked(watch):
    done = watch("make_every_call_on_unmapped_memory")
    names, records = done.stdout.split(), select(done, "unmapped")
    assert len(names) == 25
    for index, (name, record) in enumerate(zip(names, records, strict=True)):
        use = WRITE if "recv" in name or "get" in name else READ
        has_datatype = name.endswith("nbx") or not name.startswith(("ucp_put", "ucp_get"))
        expected = name, use, UNMAPPED + index * PAGE, 20 if has_datatype else 5
        assert record.pick("call", "use", "address", "size") == expected
        assert name in record.list_functions()


def test_without_a_folder_calls_are_only_passed_on(watch):
    assert watch("make_every_call_on_unmapped_memory", env={"UCXDIAG_WATCH_DIR": ""}).records == []


def test_each_caller_reaches_its_own_copy_of_ucx(watch, fakes):
    done = watch("send_with_two_copies", fakes.sender(OLDEST), fakes.sender(NEWEST), program="late")
    assert select(done, "first")


def test_datatypes_and_the_counts(watch):
    done = watch("use_each_kind_of_datatype")
    assert list_problems(done) == [("unmapped", 16)]
    counts = done.records[-1].pick("buffers", "on_gpu", "opaque", "sending")
    assert counts == (5, 0, 1, 24)


def test_only_the_callers_own_memory_is_checked_when_it_is_registered(watch):
    records = select(watch("register_memory"), "unmapped")
    assert [record.pick("use", "size") for record in records] == [(REGISTER, 1), (REGISTER, 2)]


def test_bad_host_buffers(watch):
    assert list_problems(watch("use_bad_host_buffers")) == [
        ("read-only", 2),
        ("unmapped", 3),
        ("overrun", 5),
        ("overrun", 2**64 - 1),
        ("unmapped", 16 * PAGE),
    ]


def test_bad_gpu_buffers(watch):
    done = watch("use_bad_gpu_buffers")
    assert list_problems(done) == [
        ("first-on-gpu", 64),
        ("overrun", 65),
        ("overrun", 66),
        ("overrun", 129),
        ("no-context", 7),
    ]
    keys = "memory", "allocated", "pooled", "has_context", "in_drivers_range"
    assert [record.pick(*keys) for record in select(done, "overrun", "no-context")] == [
        (CUDA, 64, False, True, True),
        (CUDA, 64, True, False, True),
        (CUDA, 64, False, False, True),
        (MANAGED, 64, False, True, True),
    ]


def test_the_driver_is_asked_once_about_a_host_buffer(watch):
    assert list_problems(watch("the_driver_is_asked_once_about_a_host_buffer")) == []


@pytest.mark.parametrize("ucx", CACHE_FORMS)
@pytest.mark.parametrize(("env", "slow_paths"), [({}, 0), (CURE, 3)], ids=["uncured", "cured"])
def test_each_missed_buffer_is_recorded_and_a_cure_is_not_cached(watch, ucx, env, slow_paths):
    done = watch("send_missed_buffers", ucx=ucx, env=env)
    records = [record.pick("size", "start_is_cached") for record in select(done, "missed")]
    assert records == [(2, False), (3, True), (4, False)]
    assert done.stdout == f"{slow_paths} 0\n"


@pytest.mark.parametrize("ucx", CACHE_FORMS)
def test_other_updates_reach_the_cache(watch, ucx):
    watch("an_update_reaches_the_cache_once_a_hook_has_seen_the_address", ucx=ucx, env=CURE)


@pytest.mark.parametrize("ucx", [OLDEST, NEWEST])
def test_a_stale_entry_is_recorded_and_cured(watch, ucx):
    done = watch("send_stale_buffer", ucx=ucx, env=CURE)
    assert (list_problems(done), done.stdout) == ([("first-on-gpu", 1), ("stale", 2)], "1\n")


@pytest.mark.parametrize("order", [("watch", "guard"), ("guard", "watch")], ids="-".join)
def test_nothing_is_missed_beside_the_guard(watch, build, order):
    done = watch("send_missed_buffers", preload=[build.library(name) for name in order])
    assert select(done, "missed") == [] and done.stdout.startswith("3 ")


def test_only_a_buffer_that_was_not_given_again_counts_as_freed(watch):
    problems = list_problems(watch("look_up_buffers_later"))
    assert problems == [("first-on-gpu", 1), ("missed", 1), ("freed", 2), ("missed", 3)]


def test_a_neighbour_in_the_same_page_does_not_change_whether_a_buffer_was_freed(watch):
    problems = list_problems(watch("post_two_receives_in_one_page"))
    assert problems == [("first-on-gpu", 32), ("missed", 1), ("freed", 1)]


def test_an_empty_first_piece_gives_a_list_its_type(watch):
    assert ("mixed-types", 64) in list_problems(watch("send_a_list_that_starts_empty"))


def test_a_buffer_is_checked_where_the_program_goes_past_the_call_hooks(watch):
    (record,) = select(watch("bypass_the_call_hooks"), "missed")
    assert record.pick("call", "size", "buffers") == ("UCX", 5, 1)


def test_a_buffer_that_is_missed_again_is_not_recorded_again(watch):
    sizes = [
        record["size"] for record in select(watch("miss_five_buffers_three_times_each"), "missed")
    ]
    # Two keys can share an entry of the table, depending on addresses, and then a record repeats.
    assert set(sizes) == set("12345") and len(sizes) < 10


def test_one_line_cannot_crowd_out_the_others(watch):
    done = watch("miss_many_buffers_on_one_line", env=CURE)
    *crowd, other = (record["size"] for record in select(done, "missed"))
    # The limit is 16, but the count starts again if another key takes its entry of the table.
    assert set(crowd) == {"8"} and 16 <= len(crowd) < 100 and other == "9"
    assert len(select(done, "more")) == 1


def test_threads_may_send_more_buffers_than_the_tables_hold(watch):
    done = watch("send_more_buffers_than_the_tables_hold")
    assert (list_problems(done), done.records[-1]["buffers"]) == ([], "8000")


def test_each_allocator_is_passed_on_and_named_with_its_caller(watch):
    done = watch("allocate_in_every_way")
    records = select(done, "missed")
    assert [record["allocator"] for record in records] == done.stdout.split()
    assert len(records) == 16
    for record in records:
        assert record.list_functions("allocated_at")[:2] == ["allocate_in_every_way", "main"]


def test_a_new_allocation_at_an_address_is_not_blamed_on_the_old_call_unless_a_graphs(watch):
    records = select(watch("reuse_allocated_addresses"), "missed")
    assert [record.get("allocator") for record in records] == [None, "cudaGraphAddMemAllocNode"]


@pytest.mark.parametrize(
    ("ucx", "config", "env", "takes_cuda"),
    [
        (NEWEST, [], {}, "1"),
        (NEWEST, ["sm,self"], {"FAKE_WITHOUT_CUDA": "1"}, "0"),
        (OLDEST, [], {}, None),
    ],
)
def test_a_ucx_that_starts_and_the_exit_status(watch, fakes, ucx, config, env, takes_cuda):
    variables = env | {"UCX_RNDV_THRESH": "1", "MY_UCX_KEY": "secret"}
    start, end = watch("start_and_stop_ucx", *config, ucx=ucx, env=variables, status=3).records
    assert start.pick("type", "library", "has_cuda_module") == ("ucx", str(fakes.libucp(ucx)), 0)
    tls = config[0] if config else "all"
    assert start.list_values("setting") == [f"UCX_TLS={tls}", "UCX_MEMTYPE_CACHE=try"]
    assert start.list_values("variable") == ["UCX_RNDV_THRESH=1"]
    assert (start.get("takes_cuda"), end.pick("type", "number")) == (takes_cuda, ("exit", 3))


@pytest.mark.parametrize(
    ("ucx", "cache", "is_timed"),
    [
        (NEWEST, "used", True),
        (NEWEST, "off", True),
        (NEWEST, "unused", False),
        (NEWEST, "destroyed", False),
        (OLDEST, "used", False),
    ],
)
def test_detection_is_timed_only_where_that_changes_nothing(watch, ucx, cache, is_timed):
    done = watch("time_detection", cache, ucx=ucx, env={"UCXDIAG_WATCH_TIME": "1"})
    assert len(select(done, "cost")) == is_timed


def test_a_fault_is_recorded_with_its_buffer_and_still_kills(watch):
    *_, short, crash = watch("touch_gpu_buffer", status=-signal.SIGSEGV).records
    assert short.pick("type", "number") == ("signal", signal.SIGSEGV)
    assert crash.pick("call", "fault_memory", "fault_readable") == ("ucp_put_nbx", CUDA, False)
    assert int(crash["fault"]) == int(crash["address"]) + 9
    assert "touch_gpu_buffer" in crash.list_functions()


def test_an_abort_is_recorded_and_still_kills(watch):
    crash = watch("abort_after_start", status=-signal.SIGABRT).records[-1]
    assert crash.pick("type", "number") == ("crash", signal.SIGABRT) and "fault" not in crash


def test_a_programs_own_signal_handler_is_left_alone(watch):
    assert [record["type"] for record in watch("handle_own_signals").records] == ["ucx", "exit"]


def test_the_stack_is_recorded_at_the_deadline(watch):
    (record,) = select(watch("wait_for_deadline", env={"UCXDIAG_WATCH_DEADLINE": "1"}), "stuck")
    assert "wait_for_deadline" in record.list_functions()
