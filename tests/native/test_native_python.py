"""libwatch reads Python's frames without the GIL, also where Python cannot print them so."""

import subprocess
import sys

import pytest
from native_support import NEWEST, gcc
from rig import conda
from rig.cache import build_once

from ucxdiag.watch.records import read_processes

#: This stands for an MPI that sends under a lock of its own.
LOCKING_SENDER = """
#include <pthread.h>
#include <unistd.h>
void send_with_own_ucx(const void *buffer, size_t size), *fake_allocate(size_t size);
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
volatile int is_locked, is_wanted;
void send_under_lock(void) {
    pthread_mutex_lock(&lock);
    for (is_locked = 1; !is_wanted;) usleep(1000);
    send_with_own_ucx(fake_allocate(64), 8);
    pthread_mutex_unlock(&lock);
}
void wait_for_lock(void) { is_wanted = 1; pthread_mutex_lock(&lock); }
"""
#: A call through PyDLL keeps the GIL, and one through CDLL gives it up.
PROGRAM = """\
import ctypes, threading, time
library = ctypes.CDLL("./liblocking.so")
def hold_gil():
    while not ctypes.c_int.in_dll(library, "is_locked").value:
        time.sleep(0.001)
    ctypes.PyDLL("./liblocking.so").wait_for_lock()
threading.Thread(target=hold_gil).start()
def übertrage(_):
    library.send_under_lock()
list(map(übertrage, [1]))
"""


@pytest.fixture(
    params=["own", *(pytest.param(one, marks=pytest.mark.slow) for one in ("3.13", "3.14"))]
)
def python(request, build_folder):
    if request.param == "own":
        return sys.executable
    packages = f"python={request.param}", "python_abi=*=*_cp" + request.param.replace(".", "")
    prefix = build_once(
        build_folder / f"python{request.param}",
        lambda folder: conda.install(folder, *packages, dependencies=True),
    )
    return prefix / "bin/python"


@pytest.mark.parametrize("build", ["plain"], indirect=True)
def test_the_line_is_found_while_another_thread_holds_the_gil(build, fakes, python, tmp_path):
    libraries = [fakes.sender(NEWEST), fakes.libcuda()]
    linking = [
        "-Wl,--no-as-needed",
        *libraries,
        *(f"-Wl,-rpath,{path.parent}" for path in libraries),
    ]
    gcc(
        "-shared",
        "-fPIC",
        "-o",
        "liblocking.so",
        *linking,
        "-xc",
        "-",
        input=LOCKING_SENDER,
        cwd=tmp_path,
    )
    (tmp_path / "app.py").write_text(PROGRAM, encoding="utf-8")
    (folder := tmp_path / "records").mkdir()
    variables = {"LD_PRELOAD": build.library("watch"), "UCXDIAG_WATCH_DIR": folder}
    subprocess.run([python, "app.py"], env=variables, cwd=tmp_path, check=True, timeout=60)

    (process,) = read_processes(folder)
    frames = [frame for frame in process.find("missed")[0].frames if not frame.library]
    assert [frame.location for frame in frames] == ["app.py:9", "app.py:10"]
