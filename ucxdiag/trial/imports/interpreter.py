"""One fresh interpreter: the program that it runs, and reading how far it got."""

import os
from pathlib import Path

from msgspec import Struct

from ucxdiag.model.errors import UserError
from ucxdiag.model.trial import Ending, ImportFault, LibraryCopy
from ucxdiag.trial.imports.libraries import describe_copy, is_ucx, library_name, loaded_paths
from ucxdiag.trial.process import Runner
from ucxdiag.trial.spool import last_line

#: It imports nothing that could disturb the experiment, and ends as a script does. Each note is a
#: word and the length of the loader's trace, which tells whose import loaded each library.
_PROGRAM = """\
import os, sys
notes, modules, sys.argv[1:] = sys.argv[1], sys.argv[2:], []
trace = "%s.%d" % (os.environ.pop("LD_DEBUG_OUTPUT"), os.getpid())
del os.environ["LD_DEBUG"]
def note(word):
    size = os.path.getsize(trace) if os.path.exists(trace) else 0
    with open(notes, "a") as file:
        file.write("%s %d %d\\n" % (word, size, os.getpid()))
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
    ending: Ending
    fault: ImportFault | None
    #: The module that was being imported, for a fault at import.
    module: str | None
    libraries: list[LibraryCopy]
    last_line: str

    @property
    def ucx_loaded(self) -> bool:
        return any(is_ucx(library_name(copy.path)) for copy in self.libraries)

    @property
    def failure(self) -> str | None:
        """The fault in words."""
        if self.fault is None:
            return None
        where = f"at import of {self.module}" if self.module else "at exit"
        if self.fault == "import-error":
            return f"exception {where}"
        return f"hang {where}" if self.ending.status is None else f"crash {where} ({self.ending})"


def attempt(
    runner: Runner, python: str, modules: tuple[str, ...], log: Path, **variables: str
) -> Attempt:
    notes_path = runner.scratch / "notes"
    notes_path.write_text("")
    trace_stem = runner.scratch / "loader"
    environment = {
        **os.environ,
        **variables,
        "LD_DEBUG": "files",
        "LD_DEBUG_OUTPUT": str(trace_stem),
    }
    ending = runner.run([python, "-c", _PROGRAM, str(notes_path), *modules], environment, log)
    notes = [line.split() for line in notes_path.read_text().splitlines()]
    if not notes:
        raise UserError(f"{python} did not get as far as an import ({ending}) {last_line(log)}")
    pid = notes[0][2]
    words, sizes = zip(*((word, int(size)) for word, size, who in notes if who == pid), strict=True)
    trace = b""
    for path in runner.scratch.glob("loader.*"):
        if path.suffix == f".{pid}":
            trace = path.read_bytes()
        path.unlink()
    imported = words.count("imported")
    module = modules[imported] if imported < len(modules) else None
    ends = [*sizes[: imported + 1], *([len(trace)] if module else [])]
    return Attempt(
        ending=ending,
        fault=_fault(ending, module is not None, "raised" in words),
        module=module,
        libraries=_libraries(trace, ends, modules),
        last_line=last_line(log),
    )


def _fault(ending: Ending, importing: bool, raised: bool) -> ImportFault | None:
    if raised:
        return "import-error"
    if ending.status is None:
        return "import-hang" if importing else "exit-hang"
    if importing:
        return "import-crash"
    return "exit-crash" if ending.status else None


def _libraries(trace: bytes, ends: list[int], modules: tuple[str, ...]) -> list[LibraryCopy]:
    """`ends` has the trace's length at the start and after each import."""
    owners: dict[str, str | None] = {}
    for module, end in zip((None, *modules), ends, strict=False):
        paths = loaded_paths(os.fsdecode(trace[:end]))
        owners = {path: owners.get(path, module) for path in paths}
    return [describe_copy(path, module) for path, module in owners.items()]
