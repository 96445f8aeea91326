"""`matrix --guard` and `ucxdiag guard` on real MPI and UCX."""

import subprocess

import pytest
from matrix_support import MPIEXEC, NEW, SEND, matrix, only

MISSED = "async-ptsz"
#: A site's own library. Beside the guard, it speaks as the guard does when it has something to say.
NEIGHBOUR = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
__attribute__((constructor)) static void speak(void) {
    if (strstr(getenv("LD_PRELOAD"), "libguard")) fputs("ucxdiag guard: beside it\n", stderr);
}
"""


@pytest.mark.alone
def test_what_the_matrix_proves_cures_a_program(stack, tmp_path):
    library = tmp_path / "neighbour.so"
    compiler = ["cc", "-shared", "-fPIC", "-o", library, "-xc", "-"]
    subprocess.run(compiler, input=NEIGHBOUR, text=True, check=True)
    site = {"LD_PRELOAD": library}
    run = matrix(stack, NEW, tmp_path, *only(MISSED), "--guard", env=site)
    guard = run.report["guard"]
    assert guard["outcome"] == "proved" and 'It said: "beside it"' in guard["summary"], guard
    assert run.change == {"UCX_MEMTYPE_CACHE": "n"}
    assert guard["fix"]["fixes"] == run.report["recommendation"]["fixes"]

    program = f"{' '.join(MPIEXEC)} python {SEND} {MISSED}"
    assert stack(NEW, "sh", "-c", program, env=site).returncode
    done = stack(NEW, "sh", "-c", f'eval "$(ucxdiag recommend {run.path} --guard)"; {program}')
    assert done.returncode == 0, done.stderr


def test_a_site_that_preloads_it_is_safe_and_its_control_still_fails(stack, tmp_path):
    options = [*only("driver-dlsym", MISSED), "--preset", "default", "--order", "after-traffic"]
    launcher = [*MPIEXEC, "ucxdiag", "guard", "--"]
    run = matrix(stack, NEW, tmp_path, *options, launcher=launcher)
    assert (run.status, run.report["guard"]["outcome"]) == (0, "in-use"), run.text
    assert run.verdicts(purpose="control")["driver-dlsym"] == "segfault"


@pytest.mark.parametrize("name", [NEW, "ompi5-ucx1.22", "mpich-ucx1.22"])
def test_a_launcher_behind_it_gives_it_to_every_host(hosts, name):
    cluster = hosts(2, name)
    rank = ["sh", "-c", "grep -q libguard /proc/self/maps && uname -n"]
    line = [*cluster.mpiexec(), *rank]
    for command in (line, ["sh", "-c", '"$@"', "sh", *line]):
        done = cluster.run("ucxdiag", "guard", "--", *command)
        assert sorted(done.stdout.split()) == cluster.names, done.stderr
