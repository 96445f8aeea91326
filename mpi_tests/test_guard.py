"""The guard library, preloaded under real UCX builds."""

import shutil
import subprocess

import pytest
from matrix_support import MPIEXEC, NEW, OLD, RECENT, SEND, matrix, no_search, only
from rig.cache import require, require_compiler_support
from rig.names import UCX_BUILDS

from ucxdiag.model.releases import KnownInternals, parse_release

#: The minor number of the newest UCX that the guard knows.
NEWEST_KNOWN = parse_release(KnownInternals.through)[1]
GUARD = ["ucxdiag", "guard", "--"]
#: A libucp and a libucs of a release to come, whose cache knows nothing.
FUTURE_UCX = """
int ucs_status_string(void) { return 0; }
signed char ucs_memtype_cache_lookup(void *address, long size) { return -12; }
void ucp_get_version(int *major, int *minor, int *patch) { *major = 1, *minor = MINOR, *patch = 0; }
int detect(void *address) { return ucs_memtype_cache_lookup(address, 8); }
"""
ASKS_ABOUT_A_GPU_BUFFER = """
import ctypes as C
cuda, context, address = C.CDLL("libcuda.so.1"), C.c_void_p(), C.c_void_p()
cuda.cuInit(0), cuda.cuDevicePrimaryCtxRetain(C.byref(context), 0), cuda.cuCtxSetCurrent(context)
cuda.cuMemAlloc_v2(C.byref(address), C.c_size_t(8))
ucx = C.CDLL("./libucp.so")
print(ucx.detect(address), ucx.detect(address), ucx.detect(C.create_string_buffer(8)))
"""


@pytest.mark.parametrize("version", UCX_BUILDS)
def test_it_cures_through_freeing_and_reuse(stack, scene, version):
    name = f"ompi4-ucx{version}"
    command = scene(name, "reuse")
    assert stack(name, *command).returncode
    done = stack(name, *GUARD, *command)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout


@pytest.mark.parametrize("name", ["ompi4-ucx1.16", NEW])
def test_it_cures_each_kind_of_allocator(stack, name, tmp_path):
    """In Python, where UCX is loaded late."""
    kinds = ["async-ptsz", "pool-ptsz", "pitched", "graph", "ipc-import", "vmm", "vmm-pieces"]
    options = [*only(*kinds), *no_search(tmp_path)]
    run = matrix(stack, name, tmp_path, *options, launcher=[*MPIEXEC, *GUARD])
    assert run.verdicts(purpose="site") == dict.fromkeys(kinds, "pass")


@pytest.mark.parametrize("mode", ["bistro", "reloc", "none"])
@pytest.mark.parametrize("name", ["ompi4-ucx1.16", "mpich-ucx1.20"])
def test_threads_and_fork_under_each_of_ucxs_mmap_hooks(stack, scene, name, mode):
    site = {"UCX_MEM_MMAP_HOOK_MODE": mode}
    done = stack(name, *GUARD, *scene(name, "threads"), env=site)
    assert done.returncode == 0 and "ucxdiag guard" not in done.stderr, done.stdout + done.stderr


def test_it_outlasts_reloc_hooks_that_return_at_a_dlopen(stack):
    program = (
        "import ctypes, runpy, sys; from mpi4py import MPI; MPI.COMM_WORLD.bcast(bytes(99999))\n"
        "ctypes.CDLL('libm.so.6'); sys.argv.pop(0); runpy.run_path(sys.argv[0])"
    )
    command = [*MPIEXEC, "python", "-c", program, SEND, "async-ptsz"]
    done = stack(RECENT, *GUARD, *command, env={"UCX_MEM_MMAP_HOOK_MODE": "reloc"})
    assert done.stdout == "ok\n", done.stderr


def test_it_cures_short_messages_where_ucx_has_no_hooks(stack, tmp_path):
    """UCX's cache is then empty, and it sends those without a look-up."""
    copy = shutil.copytree(stack.ucx_prefix(RECENT), tmp_path / "ucx", symlinks=True)
    for module in copy.glob("lib/ucx/libucm_cuda*"):
        module.unlink()
    command, site = [*MPIEXEC, "python", SEND, "driver-dlsym", "8"], {"UCXDIAG_RIG_UCX": copy}
    assert stack(RECENT, *command, env=site).returncode
    assert stack(RECENT, *GUARD, *command, env=site).stdout == "ok\n"


@pytest.mark.parametrize(
    ("minor", "answers", "stderr"),
    [
        (NEWEST_KNOWN, "-22 -22 -12", ""),
        (
            NEWEST_KNOWN + 1,
            "-12 -12 -12",
            f"ucxdiag guard: UCX 1.{NEWEST_KNOWN + 1}.0 failed the self-check, so the guard does "
            "nothing: reading libucp's imports found no call to ucs_memtype_cache_lookup\n",
        ),
    ],
)
def test_it_asks_about_the_drivers_memory_only_and_only_of_a_known_ucx(
    stack, tmp_path, minor, answers, stderr
):
    compiler = ["cc", "-shared", "-fPIC", f"-DMINOR={minor}", "-o", "libucp.so", "-xc", "-"]
    subprocess.run(compiler, input=FUTURE_UCX, text=True, check=True, cwd=tmp_path)
    done = stack(OLD, *GUARD, "python", "-c", ASKS_ABOUT_A_GPU_BUFFER, cwd=tmp_path)
    assert (done.stdout.strip(), done.stderr) == (answers, stderr)


def test_it_leaves_mmap_and_processes_without_cuda_alone(stack, scene):
    """UCX and Open MPI would patch an exported munmap in place of libc's, and miss free()'s."""
    library = stack(RECENT, "ucxdiag", "guard", "--path").stdout.strip()
    exported = subprocess.check_output(
        [require("nm", "to list the guard's symbols"), "-D", "--defined-only", library], text=True
    )
    assert "ucs_memtype_cache_lookup" in exported and "map\n" not in exported
    done = stack(RECENT, *GUARD, *scene(RECENT, "host-roomy"), env={"UCX_TLS": "sm,self"})
    assert (done.returncode, done.stderr) == (0, "")


def test_watch_agrees_that_it_leaves_nothing_to_name(watch, scene):
    for command in (
        [*GUARD, *scene(RECENT, "several")],
        scene(RECENT, "several", launcher=[*MPIEXEC, *GUARD]),
    ):
        result = watch(RECENT, *command)
        assert (result["exit"], result["buffers"]) == (0, [])


#: This runs a library's `main`, having opened it as Julia's ccall opens MPI.
OPENS_DEEPLY = """
#include <dlfcn.h>
int main(int argc, char **argv) {
    int (*run)(int, char **) = dlsym(dlopen(argv[1], RTLD_LAZY | RTLD_DEEPBIND), "main");
    return run(argc - 1, argv + 1);
}
"""


@pytest.mark.parametrize("name", ["mpich-ucx1.20", "ompi5-ucx1.22"])
def test_it_cures_an_mpi_that_is_opened_with_deep_binding(stack, scene, tmp_path, name):
    compiler = ["cc", "-o", tmp_path / "open", "-xc", "-", "-ldl"]
    subprocess.run(compiler, input=OPENS_DEEPLY, text=True, check=True)
    command = scene(name, "missed", "-shared", "-fPIC", launcher=[*MPIEXEC, str(tmp_path / "open")])
    assert stack(name, *command).returncode
    done = stack(name, *GUARD, *command)
    assert (done.returncode, done.stdout.count("is done")) == (0, 2), done.stderr


def test_it_cures_an_old_ucx_whose_hooks_are_switched_off(stack, watch, scene):
    command, site = scene(OLD, "healthy"), {"UCX_MEM_EVENTS": "n"}
    assert stack(OLD, *command, env=site).returncode
    assert stack(OLD, *GUARD, *command, env=site).returncode == 0
    result = watch(OLD, *command, env=site)
    assert result["ids"] == ["memtype-misdetect"] and "unset UCX_MEM_EVENTS" in result["advice"][0]


def test_a_program_with_its_own_sanitizer_options_starts_and_keeps_the_users(
    stack, watch, scene, tmp_path
):
    require_compiler_support("AddressSanitizer", "-fsanitize=address")
    (header := tmp_path / "options.h").write_text(
        'const char *__asan_default_options(void) { return "protect_shadow_gap=0"; }'
    )
    command = scene(RECENT, "host-roomy", "-fsanitize=address", "-include", header)
    # UCX leaks, so the program passes only if this option arrives.
    site = {"ASAN_OPTIONS": "detect_leaks=0"}
    assert stack(RECENT, *GUARD, *command, env=site).returncode == 0
    assert watch(RECENT, *command, env=site)["exit"] == 0
