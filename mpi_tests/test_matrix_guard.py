"""`matrix --guard` and `ucxdiag guard` on real MPI and UCX."""

import pytest
from matrix_support import MPIEXEC, NEW, NO_GRACE, SEND, matrix, only

MISSED = "async-ptsz"


def test_what_the_matrix_proves_cures_a_program(stack, tmp_path):
    site = {**NO_GRACE, "LD_PRELOAD": "libm.so.6"}
    run = matrix(stack, NEW, tmp_path, *only("driver", MISSED), "--guard", env=site)
    guard = run.report["guard"]
    assert guard["outcome"] == "proved", guard
    assert run.change == {"UCX_MEMTYPE_CACHE": "n"}
    assert guard["fix"]["fixes"] == run.report["recommendation"]["fixes"]

    program = f"{' '.join(MPIEXEC)} python {SEND} {MISSED}"
    assert stack(NEW, "sh", "-c", program, env=site).returncode
    done = stack(NEW, "sh", "-c", f'eval "$(ucxdiag recommend {run.path} --guard)"; {program}')
    assert done.returncode == 0, done.stderr


def test_a_site_that_preloads_it_is_safe_and_its_control_still_fails(stack, tmp_path):
    options = [*only("driver-dlsym", MISSED), "--preset", "default", "--order", "after-traffic"]
    launcher = [*MPIEXEC, "ucxdiag", "guard", "--"]
    run = matrix(stack, NEW, tmp_path, *options, launcher=launcher, env=NO_GRACE)
    assert (run.status, run.report["guard"]["outcome"]) == (0, "in-use"), run.text
    assert run.verdicts(purpose="control")["driver-dlsym"] == "segfault"


def test_what_it_says_in_cells_that_pass_is_reported(stack, tmp_path):
    site = {**NO_GRACE, "UCX_MEM_MMAP_HOOK_MODE": "reloc"}
    run = matrix(stack, NEW, tmp_path, *only(MISSED), "--guard", env=site)
    assert "It said:" in run.report["guard"]["summary"]


@pytest.mark.parametrize("name", [NEW, "ompi5-ucx1.22", "mpich-ucx1.22"])
def test_a_launcher_behind_it_gives_it_to_every_host(hosts, name):
    cluster = hosts(2, name)
    rank = ["sh", "-c", "grep -q libguard /proc/self/maps && hostname"]
    line = [*cluster.mpiexec(), *rank]
    for command in (line, ["sh", "-c", '"$@"', "sh", *line]):
        done = cluster.run("ucxdiag", "guard", "--", *command)
        assert sorted(done.stdout.split()) == cluster.names, done.stderr
