"""`notify_buffer`, beside the crash that it cures."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from matrix_support import MPIEXEC, NEW, OLD, PROGRAMS
from rig.cache import CHECKOUT, require

from ucxdiag.native import library_path

SEND = [*MPIEXEC, "python", PROGRAMS / "notify_then_send.py"]
NOTIFY = """
import ucxdiag
from ucxdiag.axes import cuda
cuda.Context(0)
print(ucxdiag.notify_buffer(cuda.call_for_result("cuMemAlloc_v2", 64), 64))
"""
START_MPI = "from mpi4py import MPI"


@pytest.mark.parametrize(
    ("name", "allocator"),
    [(OLD, "driver-dlsym"), ("ompi4-ucx1.16", "vmm"), (NEW, "async-ptsz")],
)
def test_it_cures_the_send_and_survives_the_free(stack, name, allocator):
    control = stack(name, *SEND, allocator)
    assert "Segmentation fault" in control.stderr and "sent from" not in control.stdout
    done = stack(name, *SEND, allocator, "notify")
    assert (done.returncode, done.stdout.count("sent from the host")) == (0, 2), done.stderr


def test_a_preloaded_guard_is_used_and_no_other_is_loaded(stack, tmp_path):
    copy = tmp_path / "libguard.so"
    shutil.copy(library_path("guard"), copy)
    program = f"{START_MPI}{NOTIFY}print(open('/proc/self/maps').read())"
    done = stack(NEW, "env", f"LD_PRELOAD={copy}", "python", "-c", program)
    assert done.stdout.startswith("True")
    assert set(re.findall(r"\S*libguard\S*", done.stdout)) == {str(copy)}


@pytest.mark.parametrize(
    ("start", "site", "warning"),
    [
        ("", {}, "No UCX has started"),
        (START_MPI, {"UCX_TLS": "sm,self"}, "leaves out cuda_copy"),
        (START_MPI, {"UCX_MODULES": "^cuda"}, "has no CUDA transport"),
    ],
)
def test_it_warns_where_it_cannot_help(stack, start, site, warning):
    done = stack(NEW, "python", "-c", start + NOTIFY, env=site)
    assert done.stdout == "False\n"
    assert re.search(f"<string>:5: RuntimeWarning: .*{warning}", done.stderr)


def test_it_warns_of_a_release_that_it_does_not_know(tmp_path):
    (tmp_path / "ucs.c").write_text(
        "void ucs_status_string(void) {} void ucs_memtype_cache_lookup(void) {}"
    )
    (tmp_path / "ucp.c").write_text(
        "void ucs_memtype_cache_lookup(void); void ucp_send(void) { ucs_memtype_cache_lookup(); }"
        "void ucp_get_version(int *a, int *b, int *c) { *a = 1, *b = 99, *c = 0; }"
    )
    build = [require("cc", "to build a UCX of the future"), "-shared", "-fPIC", "-o"]
    subprocess.run([*build, "libucs.so", "ucs.c"], cwd=tmp_path, check=True)
    subprocess.run([*build, "libucp.so", "ucp.c", "./libucs.so"], cwd=tmp_path, check=True)
    program = (
        "import ctypes, ucxdiag; ctypes.CDLL('./libucp.so'); print(ucxdiag.notify_buffer(8, 8))"
    )
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == "False\n" and "UCX 1.99.0 could not be told" in done.stderr
    assert "needs ucs_memory_type_names, which this UCX does not have" in done.stderr


def test_the_fortran_example(stack, tmp_path):
    rpath = f"-Wl,-rpath,{Path(library_path('guard')).parent}"
    inputs = [CHECKOUT / "examples/ucxdiag.f90", PROGRAMS / "notify_then_send.f90", "-ldl", rpath]
    compiler = {"OMPI_FC": require("gfortran", "to build the Fortran example")}
    built = stack(NEW, "mpifort", *inputs, "-lcuda", env=compiler, cwd=tmp_path)
    assert built.returncode == 0, built.stderr
    command = ["mpiexec", "-n", "1", tmp_path / "a.out"]
    assert "Segmentation fault" in stack(NEW, *command).stderr
    assert stack(NEW, *command, "notify").stdout == "sent from the GPU\n"
