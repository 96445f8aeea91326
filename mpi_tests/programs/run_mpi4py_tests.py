"""Run some of mpi4py's own tests, and write each one's outcome to outcomes-RANK.json.

usage: run_mpi4py_tests.py FOLDER host|gpu PATTERN...

A pattern is like test_rma.*World.testPutGet, and one that starts with ! leaves tests out.
"""

import json
import sys
import unittest
from fnmatch import fnmatchcase
from pathlib import Path

from mpi4py import MPI

#: The tests repeat for each type, and on a busy machine each message can cost a time slice. So
#: they get only three, of 1, 4 and 8 bytes.
TYPECODES = "bid"


def gpu_array_class(arrayimpl):
    """Return mpi4py's CuPy array, changed to copy where it would run a kernel.

    The emulated driver runs no GPU code, so the values are set and compared on the host.
    """
    import cupy

    class CopiedArray(arrayimpl.GPUArrayCuPy):
        def __init__(self, *arguments):
            self.array = cupy.asarray(arrayimpl.ArrayNumPy(*arguments).array)

        def __getitem__(self, index):
            return self.array.get()[index]

        def __setitem__(self, index, value):
            on_host = self.array.get()
            on_host[index] = value
            self.array.set(on_host)

        @property
        def flat(self):
            return self.array.get().flat

    return CopiedArray


def choose_arrays(memory):
    """Make the tests use only NumPy's arrays, or only CuPy's."""
    sys.modules["numba"] = None
    if memory == "host":
        sys.modules["cupy"] = None
    import arrayimpl

    array = arrayimpl.ArrayNumPy if memory == "host" else gpu_array_class(arrayimpl)
    array.TypeMap = {code: array.TypeMap[code] for code in TYPECODES}
    arrayimpl.ArrayBackends[:] = [array]


def flatten(suite):
    for test in suite:
        yield from flatten(test) if isinstance(test, unittest.TestSuite) else [test]


def select_tests(patterns):
    wanted = [pattern for pattern in patterns if not pattern.startswith("!")]
    unwanted = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    modules = sorted({pattern.partition(".")[0] for pattern in wanted})
    return [
        test
        for module in modules
        for test in flatten(unittest.defaultTestLoader.loadTestsFromModule(__import__(module)))
        if any(fnmatchcase(test.id(), pattern) for pattern in wanted)
        and not any(fnmatchcase(test.id(), pattern) for pattern in unwanted)
    ]


def main(folder, memory, *patterns):
    sys.path.insert(0, folder)
    choose_arrays(memory)
    tests = select_tests(patterns)
    # It stops at the first failure, after which the other rank might wait for ever.
    result = unittest.TextTestRunner(verbosity=2, failfast=True).run(unittest.TestSuite(tests))
    if not result.wasSuccessful():
        MPI.COMM_WORLD.Abort(1)
    skipped = {test.id() for test, _ in result.skipped}
    outcomes = {test.id(): "skipped" if test.id() in skipped else "passed" for test in tests}
    Path(f"outcomes-{MPI.COMM_WORLD.rank}.json").write_text(json.dumps(outcomes))


main(*sys.argv[1:])
