"""Importing modules in one fresh interpreter, and finding out how far it got."""

import os
from pathlib import Path

from msgspec import Struct

from ucxdiag.errors import UserError
from ucxdiag.model.trial import Ending, ImportFailure, LibraryCopy
from ucxdiag.process.runner import Runner
from ucxdiag.trial.libraries import is_ucx, parse_library_name, read_libraries
from ucxdiag.trial.output import read_last_line

#: The interpreter's program. It imports nothing that could disturb the experiment, and ends as a
#: script does. It notes each step with the length of the loader's trace, which tells whose import
#: loaded each library, and with its process id, since a module may fork.
_PROGRAM = """\
import os, sys
notes, modules, sys.argv[1:] = sys.argv[1], sys.argv[2:], []
trace = "%s.%d" % (os.environ.pop("LD_DEBUG_OUTPUT"), os.getpid())
del os.environ["LD_DEBUG"]
def note(step):
    size = os.path.getsize(trace) if os.path.exists(trace) else 0
    with open(notes, "a") as file:
        file.write("%s %d %d\\n" % (step, size, os.getpid()))
note("started")
for name in modules:
    try:
        globals()["_module_" + name] = __import__(name)
    except BaseException:
        note("raised")
        raise
    note("imported")
"""


class Attempt(Struct, kw_only=True):
    """What happened in one interpreter."""

    ending: Ending
    failure: ImportFailure | None
    libraries: list[LibraryCopy]
    #: The last line of its output.
    last_line: str

    @property
    def ucx_loaded(self) -> bool:
        """Whether any of UCX's libraries was in the process."""
        return any(is_ucx(parse_library_name(copy.path)) for copy in self.libraries)


async def attempt_imports(
    runner: Runner, python: str, modules: tuple[str, ...], log: Path, **variables: str
) -> Attempt:
    """Import the modules in order in a new interpreter, with `variables` in its environment."""
    notes_path = runner.scratch / "notes"
    notes_path.write_text("")
    trace_stem = runner.scratch / "loader"
    environment = {
        **os.environ,
        **variables,
        "LD_DEBUG": "files",
        "LD_DEBUG_OUTPUT": str(trace_stem),
    }
    # Without -u, a module's buffered output would follow the error, and be taken for the last line.
    command = [python, "-u", "-c", _PROGRAM, str(notes_path), *modules]
    ending = await runner.run(command, environment, log)
    last_line = read_last_line(log)
    notes = [line.split() for line in notes_path.read_text().splitlines()]
    if not notes:
        raise UserError(f"{python} did not get as far as an import ({ending}) {last_line}")
    main_pid = notes[0][2]
    steps = [step for step, _, pid in notes if pid == main_pid]
    trace_sizes = [int(size) for step, size, pid in notes if pid == main_pid and step != "raised"]
    trace = _take_trace(trace_stem, main_pid)
    imported = steps.count("imported")
    unfinished = modules[imported] if imported < len(modules) else None
    if unfinished:
        trace_sizes.append(len(trace))
    return Attempt(
        ending=ending,
        failure=_find_failure(ending, unfinished, raised="raised" in steps),
        libraries=read_libraries(trace, trace_sizes, modules),
        last_line=last_line,
    )


def _take_trace(stem: Path, pid: str) -> bytes:
    """Return the loader's trace of one process, and delete the traces of all."""
    trace = b""
    for path in stem.parent.glob(f"{stem.name}.*"):
        if path.suffix == f".{pid}":
            trace = path.read_bytes()
        path.unlink()
    return trace


def _find_failure(ending: Ending, unfinished: str | None, *, raised: bool) -> ImportFailure | None:
    if raised:
        return ImportFailure("import-error", unfinished)
    if ending.timed_out:
        return ImportFailure("import-hang" if unfinished else "exit-hang", unfinished)
    if unfinished:
        return ImportFailure("import-crash", unfinished, ending.status)
    return ImportFailure("exit-crash", None, ending.status) if ending.status else None
