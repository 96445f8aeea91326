"""The bytes that `watch` finds for random derived datatypes, against those that MPI unpacks."""

import json

import pytest
from matrix_support import EVERY_MPI, PROGRAMS
from rig.cache import CHECKOUT

SOURCES = [
    "mpi/datatypes.c",
    "mpi/libraries.c",
    "watch/layouts.c",
    "watch/tables.c",
    "linking/objects.c",
]
SEED, DATATYPES = 1, 1000


@pytest.mark.parametrize("name", EVERY_MPI)
def test_a_layout_has_the_bytes_that_mpi_unpacks_and_leaks_no_datatype(stack, tmp_path, name):
    sources = [CHECKOUT / "ucxdiag/native" / source for source in SOURCES]
    options = ["-D_GNU_SOURCE", "-ldl", "-pthread"]
    built = stack(name, "mpicc", PROGRAMS / "datatype_layouts.c", *sources, *options, cwd=tmp_path)
    assert built.returncode == 0, built.stderr
    done = stack(name, "mpiexec", "-n", "1", "./a.out", str(SEED), str(DATATYPES), cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    totals = json.loads(done.stdout.splitlines()[-1])
    # Each datatype is tried with three counts, and few of those are empty or overlap.
    assert totals["compared"] > 2 * DATATYPES
    assert totals["freed"] == totals["given"] > 0
