"""libguard: the map of the driver's ranges, the look-up hooks and ucxdiag_notify_buffer."""

import pytest
from native_support import CACHE_FORMS, FUTURE, NEWEST, NEXT, OLDEST, list_cases


@pytest.fixture
def guarded(build):
    def run(*arguments, **options):
        return build.run(*arguments, preload=[build.library("guard")], **options)

    return run


@pytest.mark.parametrize("case", list_cases("ranges"))
def test_ranges(guarded, case):
    assert guarded("ranges", case).stderr == ""


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_the_map_agrees_with_a_model_after_each_random_step(guarded, seed):
    guarded("ranges", "compare_with_model", seed)


@pytest.mark.parametrize("ucx", [*CACHE_FORMS, NEXT])
@pytest.mark.parametrize("case", list_cases("guard"))
def test_lookups(guarded, case, ucx):
    assert guarded("guard", case, ucx=ucx).stderr == ""


@pytest.mark.parametrize("ucx", CACHE_FORMS)
def test_without_the_guard_the_fake_misses_the_buffer(build, ucx):
    assert build.run("guard", "print_type_of_missed_buffer", ucx=ucx).stdout == "host\n"


@pytest.mark.parametrize(("ucx", "entries"), [(OLDEST, 0), (NEWEST, 1)])
def test_a_global_cache_is_kept_from_being_empty(guarded, ucx, entries):
    assert guarded("guard", "print_cache_size_and_slow_paths", ucx=ucx).stdout == f"{entries} 0\n"


def test_ucx_asks_about_every_buffer_if_the_ranges_cannot_be_followed(guarded, fakes):
    libcuda = fakes.libcuda(imports_mmap=False)
    done = guarded("guard", "print_cache_size_and_slow_paths", libcuda=libcuda)
    assert done.stdout == "1 3\n" and done.stderr.count("cannot be followed") == 1


@pytest.mark.parametrize("library", ["guard", "watch"])
def test_an_unknown_release_gets_its_own_arguments(build, library):
    preload = [build.library(library)]
    done = build.run("guard", "print_type_of_missed_buffer", preload=preload, ucx=FUTURE)
    assert done.stdout == "host\n"


@pytest.mark.parametrize("ucx", [NEWEST, FUTURE])
def test_it_does_nothing_in_a_process_without_cuda(guarded, fakes, ucx):
    assert guarded("late", "detect_without_cuda", fakes.libucp(ucx)).stderr == ""


@pytest.mark.parametrize(
    ("first", "second", "types"),
    [
        (OLDEST, NEWEST, "11"),
        (NEWEST, OLDEST, "11"),
        ("1.12.1", NEWEST, "11"),
        (FUTURE, NEWEST, "01"),
        (FUTURE, NEXT, "01"),
    ],
)
def test_each_copy_of_ucx_reaches_its_own_cache(guarded, fakes, first, second, types):
    libraries = fakes.libcuda(), fakes.libucp(first), fakes.libucp(second)
    assert guarded("late", "detect_with_two_copies", *libraries).stdout == types * 3


@pytest.mark.parametrize("ucx", [*CACHE_FORMS, NEXT])
def test_notify_cures_the_whole_allocation_and_no_other(build, fakes, ucx):
    libraries = fakes.libcuda(), fakes.libucp(ucx), build.library("guard")
    assert build.run("late", "notify", *libraries).stdout == "1 0 1 0\n"


def test_notify_finds_the_allocation_with_a_driver_that_has_no_pools(build, fakes):
    libraries = fakes.libcuda(), fakes.libucp(NEWEST), build.library("guard")
    assert build.run("late", "notify", *libraries, "old driver").stdout == "1 0 1 0\n"


def test_notify_works_beside_a_guard_that_is_preloaded(guarded, build, fakes):
    libraries = fakes.libcuda(), fakes.libucp(NEWEST), build.library("guard")
    assert guarded("late", "notify", *libraries).stdout == "1 0 1 1\n"


def test_notify_refuses_an_unknown_release(build, fakes):
    libraries = fakes.libcuda(), fakes.libucp(FUTURE), build.library("guard")
    assert build.run("late", "notify", *libraries).stdout == "1 2 0 0\n"
