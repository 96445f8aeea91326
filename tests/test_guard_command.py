"""`ucxdiag guard` becomes its command."""

import os
import signal
import subprocess
import sys

import pytest

from ucxdiag.native import library_path


def guard(*words, env=None, **options):
    command = [sys.executable, "-m", "ucxdiag", "guard", *words]
    environment = {**os.environ, **(env or {})}
    return subprocess.run(command, env=environment, capture_output=True, text=True, **options)


def test_the_path_is_the_librarys():
    assert guard("--path").stdout == f"{library_path('guard')}\n"


@pytest.mark.parametrize("prefix", [[], ["env", "LD_PRELOAD=libm.so.6"]])
def test_it_goes_in_front_of_what_is_preloaded(prefix):
    done = guard("--", *prefix, "printenv", "LD_PRELOAD", env={"LD_PRELOAD": "libm.so.6"})
    assert (done.stdout, done.stderr) == (f"{library_path('guard')}:libm.so.6\n", "")


def test_options_input_and_exit_status_are_the_commands():
    done = guard("sh", "-c", 'cat; echo "$0"; exit 42', "--path", input="in ")
    assert (done.stdout, done.returncode) == ("in --path\n", 42)


@pytest.mark.parametrize("name", ["SIGTERM", "SIGPIPE", "SIGXFSZ"])
def test_signals_are_the_commands(name):
    done = guard("--", "sh", "-c", f"ulimit -c 0; kill -{name[3:]} $$")
    assert done.returncode == -getattr(signal, name)


def test_exported_functions_and_the_launchers_descriptor_arrive():
    reading, writing = os.pipe()
    with open(reading), open(writing, "w"):
        script = f"module && test -p /dev/fd/{writing}"
        function = {"BASH_FUNC_module%%": "() { :; }"}
        assert guard("bash", "-c", script, env=function, pass_fds=[writing]).returncode == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "give either a command"),
        (["--path", "true"], "give either a command"),
        (["no-such-program"], "cannot start 'no-such-program': No such file"),
        (["app"], "try ./app"),
        (["./app"], "cannot start './app': Permission denied"),
        ([""], "cannot start ''"),
    ],
)
def test_every_rank_says_why_nothing_started(words, message, tmp_path):
    (tmp_path / "app").touch()
    done = guard(
        *words, env={"OMPI_COMM_WORLD_RANK": "1", "OMPI_COMM_WORLD_SIZE": "2"}, cwd=tmp_path
    )
    assert (done.returncode, done.stderr.count("\n")) == (3, 1) and message in done.stderr
