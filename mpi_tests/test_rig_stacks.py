"""scripts/stack and its cache, and what real UCX does on the stacks, without ucxdiag."""

import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from matrix_support import skip_without_cupy
from rig.cache import CHECKOUT, cached
from rig.runner import STACK_SCRIPT, environment_with, finish

PROGRAMS = Path(__file__).parent / "rig/programs"


def script_on_pip(*command, env=None):
    """Start a command through scripts/stack, which the `stack` fixture goes around."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen(
        [STACK_SCRIPT, "pip", "--", *command], env=environment_with(env), **pipes
    )


def send(stack, name, allocator, *sizes, **variables):
    command = ("mpiexec", "-n", "2", "python", PROGRAMS / "send_device_buffer.py")
    done = stack(name, *command, allocator, *sizes, env=variables, timeout=60)
    if done.returncode == 0 and "ok" in done.stdout.splitlines():
        return "ok"
    return "segfault" if done.returncode in (11, 139) else done.stdout + done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "usage: scripts/stack NAME -- COMMAND"),
        (["pip", "true"], "usage: scripts/stack NAME -- COMMAND"),
        (["ompi4-ucx1.7", "--", "true"], "VERSION one of 1.9, 1.12, 1.14, 1.16, 1.18, 1.20, 1.22"),
        (["lam-ucx1.9", "--", "true"], "MPI one of ompi4, ompi5, mpich"),
        (["mpich-ucx1.9", "--", "true"], "use UCX 1.12 or later"),
    ],
)
def test_bad_usage_gets_one_line(arguments, message):
    done = subprocess.run([STACK_SCRIPT, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (125, "", 1)
    assert message in done.stderr


def test_the_command_replaces_the_script(stack):
    stack.prepare("pip")
    process = script_on_pip("sh", "-c", "echo $$; kill -PIPE $$")
    assert process.communicate() == (f"{process.pid}\n", "")
    assert process.returncode == -signal.SIGPIPE
    assert finish(script_on_pip("sh", "-c", "exit 7"), 60).returncode == 7
    assert finish(script_on_pip("no-such-command"), 60).returncode == 127


def test_the_callers_settings_win_and_the_rig_adds_no_workaround(stack):
    caller = {"OMPI_MCA_pml": "ob1", "UCX_RNDV_THRESH": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    stack.prepare("pip")
    entries = finish(script_on_pip("env", "-0", env=caller), 60).stdout.split("\0")
    assert "OMPI_MCA_pml=ob1" in entries
    assert "PYTHONDONTWRITEBYTECODE=1" not in entries
    assert {entry for entry in entries if entry.startswith("UCX_")} == {
        "UCX_NET_DEVICES=lo",
        "UCX_RNDV_THRESH=1",
    }


def test_each_checkout_gets_its_own_package_and_its_c_is_rebuilt(stack, tmp_path):
    stack.prepare("pip")
    ignored = shutil.ignore_patterns(".*", "*.so", "*.egg-info", "__pycache__", "build", "dist")
    clone = shutil.copytree(CHECKOUT, tmp_path / "a clone", ignore=ignored)
    probe = (
        "import ctypes, glob, ucxdiag; folder = ucxdiag.__path__[0];"
        "print(folder, ctypes.CDLL(*glob.glob(folder + '/native/libprobe*')).answer())"
    )
    for answer in (1, 2):
        source = clone / "ucxdiag/native/probe.c"
        source.write_text(f"int answer(void) {{ return {answer}; }}\n")
        command = [clone / "scripts/stack", "pip", "--", "python", "-c", probe]
        output = subprocess.check_output(command, env=environment_with(), cwd="/", text=True)
        assert output == f"{clone}/ucxdiag {answer}\n"
    assert subprocess.run([*command[:3], "ucxdiag", "--version"]).returncode == 0
    where = stack("pip", "python", "-c", "import ucxdiag; print(*ucxdiag.__path__)", cwd="/")
    assert where.stdout == f"{CHECKOUT}/ucxdiag\n"


def test_callers_share_one_build_and_an_interrupted_one_is_redone(tmp_path, monkeypatch):
    monkeypatch.setenv("UCXDIAG_RIG_CACHE", str(tmp_path))
    builds = []

    def interrupted(folder):
        folder.mkdir()
        (folder / "half").touch()
        raise KeyboardInterrupt

    def build(folder):
        builds.append(folder)
        folder.mkdir()
        time.sleep(0.2)
        (folder / "whole").touch()

    with pytest.raises(KeyboardInterrupt):
        cached("part", interrupted)
    with ThreadPoolExecutor(4) as callers:
        seen = callers.map(lambda _: list(cached("part", build).glob("[a-z]*")), range(4))
        assert list(seen) == [[tmp_path / "part/whole"]] * 4
    assert len(builds) == 1


# The newest allocator that each UCX has a hook for, and the first that it misses. The rows for
# 1.9, 1.12, 1.16 and 1.22 were measured on an H100; the others follow from UCX's hook tables.
@pytest.mark.parametrize(
    ("name", "seen", "missed"),
    [
        ("ompi4-ucx1.9", None, "driver-dlsym"),
        ("ompi4-ucx1.9", None, "cuda-python"),
        ("ompi4-ucx1.12", "runtime-dlsym", "async"),
        ("ompi4-ucx1.14", "async", "vmm"),
        ("ompi4-ucx1.16", "async", "vmm"),
        ("ompi4-ucx1.18", "vmm", "async-ptsz"),
        ("ompi4-ucx1.20", "vmm", "pitched"),
        ("ompi4-ucx1.22", "vmm", "async-ptsz"),
        ("ompi5-ucx1.9", None, "runtime-dlsym"),
        ("ompi5-ucx1.16", "async", "vmm"),
        ("ompi5-ucx1.22", "cuda-python", "pitched"),
        ("mpich-ucx1.22", "driver-dlsym", "async-ptsz"),
        ("pip", "driver-dlsym", "vmm"),
    ],
)
def test_ucx_crashes_on_what_its_hooks_miss(stack, name, seen, missed):
    assert send(stack, name, missed) == "segfault"
    if seen:
        assert send(stack, name, seen, "16", "4194304") == "ok"
    else:
        assert send(stack, name, missed, "16", "4194304", UCX_MEMTYPE_CACHE="n") == "ok"


def test_a_copy_of_ucx_stands_alone(stack, tmp_path):
    copy = shutil.copytree(stack.ucx_prefix("ompi4-ucx1.22"), tmp_path / "ucx", symlinks=True)
    assert send(stack, "ompi4-ucx1.22", "driver-dlsym", UCXDIAG_RIG_UCX=copy) == "ok"
    for module in copy.glob("lib/ucx/libucm_cuda*"):
        module.unlink()
    assert send(stack, "ompi4-ucx1.22", "driver-dlsym", UCXDIAG_RIG_UCX=copy) == "segfault"


@pytest.mark.parametrize("name", ["pip", "ompi4-ucx1.22", "mpich-ucx1.22"])
def test_a_c_program_builds_and_runs(stack, tmp_path, name):
    ring = tmp_path / "ring"
    built = stack(name, "mpicc", PROGRAMS / "ring.c", "-lcudart", "-lcuda", "-o", ring)
    assert built.returncode == 0, built.stderr
    done = stack(name, "mpiexec", "-n", "3", ring, timeout=60)
    assert done.returncode == 0, done.stderr
    assert {"0:cc", "1:aa", "2:bb"} <= set(done.stdout.split())


def test_cupy_arrays_can_be_sent(stack):
    skip_without_cupy()
    assert send(stack, "pip", "cupy", "16", "4194304") == "ok"


def test_ucxx_moves_a_gpu_buffer_over_the_stacks_ucx(stack):
    done = stack("ompi4-ucx1.20", "python", PROGRAMS / "send_with_ucxx.py", timeout=60)
    assert "1.20.1 ok" in done.stdout.splitlines(), done.stderr
