"""The shell that goes in front of each rank, on a launcher that alters its arguments."""

from matrix_support import MPIEXEC

from ucxdiag.process.delivery import to_every_rank

#: This has Open MPI 5.0.2.
STRIPS_QUOTES = "ompi5-ucx1.20"


def test_a_change_survives_a_launcher_that_strips_the_quotes_around_an_argument(stack):
    value = '"a b"'
    launch = to_every_rank([*MPIEXEC, "printenv", "UCX_TLS"], {}, {"UCX_TLS": value}, {})
    done = stack(STRIPS_QUOTES, *launch.command)
    assert (done.returncode, done.stdout.splitlines()) == (0, [value] * 2), done.stderr
