"""One fresh interpreter: the program that it runs, how far it got, and the libraries it loaded.

Those come from the dynamic loader's own trace. Unlike /proc/PID/maps, that also covers an import
which the process did not survive.
"""

import filecmp
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

from ucxdiag.errors import UserError
from ucxdiag.model.trial import DuplicateLibrary, Ending, ImportFault, LibraryCopy
from ucxdiag.process.runner import Runner
from ucxdiag.trial.output import last_line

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
_LOADED = re.compile(r"calling init: (.+)")
_UNLOADED = re.compile(r"file=(.+) \[\d+\];  destroying link map")
#: A wheel renames what it bundles, as in `libucp-1a2b3c4d.so.0.0.0`, sometimes twice over.
_FILE_NAME = re.compile(
    r"(?P<name>lib[^.]+?)(-[0-9a-f]{6,16})*(\.[0-9a-f]{8})?\.so(\.(?P<version>[0-9][\w.]*))?"
)
_UCX = re.compile(r"libuc[mpst](_.*)?")
_GPU_OR_MPI = re.compile(r"lib(cu(?!r(l|ses)|ps)|nv|nccl|rmm|raft|kvikio|ucxx|ucc|mpi|pmix|gdr).*")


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


async def attempt_imports(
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
    ending = await runner.run([python, "-c", _PROGRAM, str(notes_path), *modules], environment, log)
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


def loaded_paths(trace: str) -> list[str]:
    """The libraries still loaded at the end of some LD_DEBUG=files output, in order."""
    paths: dict[str, None] = {}
    for line in trace.splitlines():
        if loaded := _LOADED.search(line):
            paths[loaded[1]] = None
        elif unloaded := _UNLOADED.search(line):
            paths.pop(unloaded[1], None)
    return list(paths)


def library_name(path: str) -> str | None:
    """`libucp` for any build of libucp; None for a file that is not named as a library is."""
    match = _FILE_NAME.fullmatch(os.path.basename(path))
    return match["name"] if match else None


def describe_copy(path: str, module: str | None) -> LibraryCopy:
    real = os.path.realpath(path)
    match = _FILE_NAME.fullmatch(os.path.basename(real))
    if not match:
        return LibraryCopy(path=path, version="", module=module)
    return LibraryCopy(path=real, version=match["version"] or "", module=module)


def is_ucx(name: str | None) -> bool:
    return bool(name and _UCX.fullmatch(name))


def is_gpu_or_mpi(name: str) -> bool:
    return bool(_GPU_OR_MPI.fullmatch(name))


def duplicates(copies: Iterable[LibraryCopy]) -> list[DuplicateLibrary]:
    """Libraries of which one process had several builds. Identical files are one build."""
    builds: dict[str, list[LibraryCopy]] = defaultdict(list)
    for copy in copies:
        name = library_name(copy.path)
        if name and not any(_identical(copy.path, other.path) for other in builds[name]):
            builds[name].append(copy)
    return [
        DuplicateLibrary(name=name, copies=found)
        for name, found in sorted(builds.items())
        if len(found) > 1
    ]


def _identical(one: str, other: str) -> bool:
    try:
        return filecmp.cmp(one, other, shallow=False)
    except OSError:
        return False
