"""Whose code a stack frame is in: UCX's, MPI's, CUDA's, the program's, and so on.

The library decides wherever it is known. The three sources of frames know different things, so
each has an entry point:

- `owner_of_frame`: a frame that our own code recorded in a process, with its library's path.
- `owner_of_crash_frame`: a `library(symbol+offset)` string of `Crash.frames`.
- `owner_of_logged_frame`: a frame from a job's log, which may have only a function or source file.

A layer owns its plug-ins, whatever they call: `mca_pml_ucx.so` is MPI's, and so are HCOLL, UCC
and libfabric. A UCX that is linked into libmpi looks like MPI. A library that a wheel has renamed,
such as `libucp-1a2b3c4d.so.0`, keeps its owner. `stack_libraries` lists all of these.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from ucxdiag.model.stack_libraries import StackLibrary, find_library_at, find_library_with

#: "network" is a device's library, such as a verbs provider. "runtime" is Julia or the JVM,
#: "python" is the interpreter, and "system" is libc and the other libraries that come with the
#: compiler. "application" is the program and any other library, even one such as NIXL.
Owner: TypeAlias = Literal[
    "ucx", "mpi", "network", "cuda", "runtime", "python", "system", "unknown", "application"
]
#: These only copy or abort for the code that calls them.
ACTING_FOR_CALLER: tuple[Owner, ...] = ("system", "network")

#: The paths of the other owners' libraries and source files. The first match wins.
_PATHS: dict[Owner, re.Pattern[str]] = {
    "cuda": re.compile(r"libcuda(?:rt)?[.-]"),
    "runtime": re.compile(r"libjulia|libjvm|/julia[^/]*/(?:src/|.*sys\.so)|\.jl\b"),
    "system": re.compile(
        r"(?:^|/)(?:lib(?:c|pthread|stdc\+\+|gcc_s|dl|rt|gfortran|asan|gomp)[.-]|ld-|linux-vdso)"
        r"|/sysdeps/|/include/(?:[\w-]+/)?bits/"
    ),
    "python": re.compile(r"(?:^|/)(?:lib)?python[\d.]*(?:\.so[.\d]*)?$"),
}
#: How the names of their functions begin.
_FUNCTIONS: dict[Owner, re.Pattern[str]] = {
    "cuda": re.compile(r"cu(?:da)?[A-Z]"),
    "runtime": re.compile(
        r"_?i?jl_|julia_|jfptr_|jlcapi_|japi\d_|JavaCalls|JavaThread|jni_|JVM_|Java_java_"
        r"|(?:java|jdk|sun)\."
    ),
    "system": re.compile(
        r"_*(?:GI_|libc_|mem(?:cpy|move|set|cmp)|intel_\w*mem|restore_rt|run_exit|cxa_|pthread_"
        r"|interceptor_|nss_|xpg_strerror|(?:g?signal|raise|abort|killpg|sigaction|funlockfile"
        r"|exit|clone3?|start_thread|start|L_unlock_\d+|sigtramp)\b)"
    ),
    "python": re.compile(r"_?Py[A-Z_]"),
}
_HOOK_LIBRARY = re.compile(r"(?:^|/)lib(?:watch|guard|tap)\.abi3\.so$")
_UCX_MODULE = re.compile(r"libuc[pstm]_\w+[.-][^/]*$")
#: Python's packages, and the layers between a program and UCX.
_INSTALLED_PACKAGE = re.compile(
    r"/(site|dist)-packages/|/lib(64)?/python3[.\dt]*/|^<frozen "
    r"|/lib(ffi|nixl|plugin_UCX|ucx_utils|ucxx)[._-]"
    r"|/(nixl(_cu\d+)?|ucxx|mpi4py)/(_\w+|MPI)\."
)
#: The headers of the system, the compiler and the CUDA toolkit, wherever those are installed.
_SYSTEM_HEADER = re.compile(
    r"^/usr/include/|/include/c\+\+/|/sysroot/|/lib(?:64)?/(?:gcc|clang)/|/cuda_runtime(?:_api)?\.h\b"
    r"|/(?:cuda[-\d.]*|targets/[\w-]+)/(?:bin/\.\./)?include/"
)


def owner_of_frame(library: str, function: str = "") -> Owner:
    """Return the owner of a frame whose library is known. With no library, it is Python source.

    A function's name does not override its library, because a program may well have a function
    called `mpi_exchange`. In ucxdiag's own libraries, a wrapper of a UCP call counts as UCX, and
    the rest as "system", since that code only acts for its caller.
    """
    if is_hook_library(library):
        return "ucx" if function.startswith("ucp_") else "system"
    if function == "_start":
        return "system"
    return owner_of_logged_frame("", library) if library else "application"


def owner_of_logged_frame(function: str, place: str) -> Owner:
    """Return the owner of a frame that a debugger or a signal handler printed.

    `place` is a library or a source file, and either argument may be empty. Where the place
    belongs to no known owner, the function's name decides: UCX or MPI may be linked statically.
    """
    found = _identify(function, place)
    return found.owner if isinstance(found, StackLibrary) else found


def list_stack_libraries(frames: Iterable[tuple[str, str]]) -> list[StackLibrary]:
    """Return the communication libraries in a stack, each once, from the inside out.

    A frame is a function and a place, as for `owner_of_logged_frame`. If the list is not empty,
    a crash is not known to be the application's: code that these call is working for them.
    """
    found = (_identify(function, place) for function, place in frames)
    return list(dict.fromkeys(one for one in found if isinstance(one, StackLibrary)))


@lru_cache(maxsize=4096)
def _identify(function: str, place: str) -> StackLibrary | Owner:
    if library := find_library_at(place):
        return library
    for owner, path in _PATHS.items():
        if path.search(place):
            return owner
    if library := find_library_with(function):
        return library
    for owner, prefix in _FUNCTIONS.items():
        if prefix.match(function):
            return owner
    # Tools print "??:0" or "<unknown>" for a place that they do not know.
    has_place = place.strip("?:0") not in ("", "<unknown>")
    return "application" if function or has_place else "unknown"


class CrashFrame(NamedTuple):
    """The parts of one string of `Crash.frames`."""

    #: The file's name with no directory, or "?" for an address that lies in no library.
    library: str
    #: Empty where the library exports no symbol for the address.
    symbol: str


def parse_crash_frame(text: str) -> CrashFrame:
    """Split `library(symbol+offset)`, the form in which reports and workers give a frame."""
    library, _, rest = text.partition("(")
    return CrashFrame(library, rest.rstrip(")").partition("+")[0])


def owner_of_crash_frame(text: str) -> Owner:
    """Return the owner of one string of `Crash.frames`.

    These have no directories, so mpi4py's module counts as "application".
    """
    return owner_of_frame(*parse_crash_frame(text))


def innermost_owner(owners: Iterable[Owner]) -> Owner:
    """Return who is responsible for a stack, given its frames' owners from the inside out.

    The libraries of the system and of network devices are passed over.
    """
    return next((owner for owner in owners if owner not in ACTING_FOR_CALLER), "unknown")


def innermost_communication_layer(owners: Iterable[Owner]) -> Owner:
    """Return "mpi" or "ucx", whichever comes first from the inside out, or else "unknown".

    Use it for a worker's stack. MPI and UCX never call back into a worker's code, so any other
    library that is further in was working for one of them.
    """
    return innermost_owner(owner for owner in owners if owner in ("mpi", "ucx"))


def is_users_code(library: str, function: str = "", source_file: str = "") -> bool:
    """Whether the user wrote a frame's code, as opposed to installing it in a package.

    The arguments are those of `owner_of_frame`, and the source file if it is known.
    """
    return (
        owner_of_frame(library, function) == "application"
        and not _INSTALLED_PACKAGE.search(library or source_file)
        and not is_system_header(source_file)
    )


def is_hook_library(library: str) -> bool:
    """Whether it is one of the libraries that ucxdiag loads into a process to wrap its calls."""
    return bool(_HOOK_LIBRARY.search(library))


def is_libucs(library: str) -> bool:
    """Whether it is libucs, which has UCX's signal handler and so is at the top of most crashes."""
    return "libucs" in library


def is_ucx_module(library: str) -> bool:
    """Whether it is an add-on of UCX's, such as libuct_cuda, and not one of its four libraries.

    Both kinds have the owner "ucx".
    """
    return bool(_UCX_MODULE.search(library))


def is_system_header(source_file: str) -> bool:
    """Whether it is an installed header, whose code is compiled into the user's program."""
    return bool(_SYSTEM_HEADER.search(source_file))
