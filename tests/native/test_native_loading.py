"""The hooks work, and do no harm, however the program and its libraries are linked and loaded."""

import subprocess

import pytest
from native_support import NEWEST, OLDEST, gcc

#: AddressSanitizer refuses RTLD_DEEPBIND, and a program that was built without it.
without_sanitizers = pytest.mark.parametrize("build", ["plain"], indirect=True)
TAKES_ADDRESSES = """
void ucp_get_version(void), *volatile taken;
int ucp_init_version(int, int, void *, void *, void **), cudaMallocAsync(void **, long, void *);
int main(void) {
    void *result;
    taken = ucp_get_version, taken = cudaMallocAsync;
    return (char)ucp_init_version(1, 2, 0, 0, &result) || cudaMallocAsync(&result, 8, 0);
}
"""


@without_sanitizers
def test_the_guard_works_after_a_constructor_has_used_ucx(build, fakes):
    preload = [build.library("guard"), fakes.early_user()]
    assert build.run("guard", "print_type_of_missed_buffer", preload=preload).stdout == "cuda\n"


@without_sanitizers
def test_a_deeply_bound_library_keeps_its_own_copy_of_ucx(watch, fakes):
    libraries = fakes.libucp(NEWEST), fakes.sender(OLDEST)
    watch("prefer_own_copy_to_the_global_one", *libraries, program="late")


def test_a_library_that_takes_anothers_place_reaches_its_own_copy_of_ucx(watch, fakes):
    senders = fakes.sender(OLDEST), fakes.sender(NEWEST)
    watch("replace_one_copy_with_another", *senders, program="late")


def test_the_driver_is_not_used_after_it_has_been_unloaded(watch, fakes):
    libraries = fakes.cuda_module(NEWEST), fakes.sender(NEWEST)
    watch("send_after_the_cuda_module_has_gone", *libraries, program="late")


def test_another_tools_hook_is_still_called(watch, build, fakes):
    done = watch("send_stale_buffer", preload=[build.library("watch"), fakes.tool()])
    assert done.stdout.count("the tool saw a send") == 2 and done.records


@without_sanitizers
def test_a_library_that_starts_before_libc_does_not_switch_watching_off(
    watch, build, tmp_path_factory
):
    # Valgrind preloads such a library.
    early = tmp_path_factory.mktemp("early") / "libearly.so"
    gcc("-shared", "-Wl,-z,initfirst", "-xc", "-", "-o", early, input="int nothing;")
    assert watch("send_stale_buffer", preload=[early, build.library("watch")]).records


def test_the_programs_own_function_pointer_is_left_alone(watch):
    watch("change_a_pointer_to_an_allocator")


@without_sanitizers
def test_a_program_at_a_fixed_address_may_take_the_addresses_of_functions(build, fakes, tmp_path):
    libraries = [fakes.libucp(NEWEST), fakes.libcuda()]
    linking = ["-Wl,--no-as-needed", *libraries, *(f"-Wl,-rpath,{one.parent}" for one in libraries)]
    gcc("-no-pie", "-fno-pie", *linking, "-xc", "-", input=TAKES_ADDRESSES, cwd=tmp_path)
    variables = {"LD_PRELOAD": build.library("watch"), "UCXDIAG_WATCH_DIR": tmp_path}
    assert subprocess.run([tmp_path / "a.out"], env=variables, timeout=60).returncode == 0


@without_sanitizers
@pytest.mark.parametrize("names", [[], ["guard"], ["watch"], ["guard", "watch"]], ids="-".join)
def test_the_hooks_reach_a_library_that_prefers_its_own_dependencies(watch, build, fakes, names):
    preload = [build.library(name) for name in names]
    arguments = "send_from_a_deeply_bound_library", fakes.libcuda(), fakes.sender(NEWEST)
    done = watch(*arguments, program="late", preload=preload)
    assert done.stdout == ("1\n" if "guard" in names else "0\n")
    calls = [record["call"] for record in done.records if record["type"] == "first-on-gpu"]
    assert calls == (["ucp_tag_send_nbx"] if "watch" in names else [])


@pytest.mark.parametrize("library", ["guard", "watch"])
def test_a_ucx_that_is_never_started_can_be_unloaded(watch, build, fakes, library):
    preload = [build.library(library)]
    watch("open_and_close_ucx", fakes.libucp(NEWEST), program="late", preload=preload)
