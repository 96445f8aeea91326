"""UCX or MPI could not start, or started with less than was asked for."""

import re
from collections.abc import Iterator

from ucxdiag.explain.events import Log
from ucxdiag.explain.rules.candidate import (
    ASIDE,
    LIKELY,
    PLAUSIBLE,
    POSSIBLE,
    STATED,
    STRONG,
    Candidate,
    follows_a_death,
    on_messages,
)
from ucxdiag.explain.rules.crash import Crash, crashes

#: Warnings that may be behind a failure in UCX or MPI that nothing else explains.
_WARNINGS = {
    "version-warning": "ucx-version-mix",
    "transport-missing": "transport-unavailable",
    "cuda-transport-missing": "ucx-no-cuda",
    "hooks-failed": "mem-hooks-unavailable",
    "early-context": "no-cuda-context",
    "pml-declined": "pml-ucx-not-selected",
}
_CORE_LIBRARY = re.compile(r"(.*)/(libuc[pst])(?:-\w+)?\.so")
_SHARED_MEMORY = r"(?i:(?<![a-z])shm)|Shm|uct_(?:mm|posix|sysv)_|btl_(?:sm|vader)|MPIDI_POSIX"
_WITHOUT_SINGLE_COPY = (
    "Allow ptrace (Docker: `--cap-add=SYS_PTRACE`), or `export "
    "OMPI_MCA_btl_vader_single_copy_mechanism=none` (Open MPI 5: `export OMPI_MCA_smsc=^cma`)."
)
_VARIABLE = re.compile(r"UCX_\w+")


def from_messages(log: Log) -> Iterator[Candidate]:
    yield from _shared_memory(log)
    yield from on_messages(log, "memlock-limit", STATED, "memlock", also=("verbs-no-memory",))
    yield from on_messages(log, "memlock-limit", STRONG, "verbs-no-memory")
    refused = ("proc-link", "cma-refused", "fifo-connect")
    yield from on_messages(log, "container-namespace", STRONG + 5, *refused)
    yield from on_messages(
        log, "ucx-version-mix", STATED, "version-clash", also=("version-warning",)
    )
    missing = ("transport-missing", "cuda-transport-missing")
    yield from on_messages(log, "transport-unavailable", STRONG, "no-transport", also=missing)
    yield from on_messages(log, "transport-unavailable", PLAUSIBLE + 5, "unreachable", also=missing)
    # Open MPI says this after any failure to start UCX.
    score = POSSIBLE + 5 if log.has("ucx-error") else STRONG
    yield from on_messages(
        log, "pml-ucx-not-selected", score, "pml-refused", also=("pml-declined",)
    )
    for candidate in on_messages(log, "env-var-unused", STRONG, "invalid-value"):
        candidate.severity = "critical"
        yield candidate
    # Open MPI goes on by a slower path.
    for candidate in on_messages(log, "container-namespace", ASIDE + 2, "btl-refused"):
        candidate.severity, candidate.next_step = "warning", _WITHOUT_SINGLE_COPY
        candidate.summary = "Open MPI was refused access to another rank's memory."
        yield candidate
    yield from _warnings(log)
    yield from _unused_variables(log)


def from_crash(log: Log, crash: Crash) -> Iterator[Candidate]:
    if crash.signal.reason == "unbacked":
        yield Candidate("shm-too-small", LIKELY + 4, crash.evidence(), crash.order)
    elif crash.signal.name == "SIGBUS" and (frame := crash.find(_SHARED_MEMORY, 6)):
        # Debuggers and most handlers leave out the kernel's reason.
        yield Candidate("shm-too-small", LIKELY + 4, crash.evidence(frame), crash.order)
    yield from _two_copies(crash)


def _shared_memory(log: Log) -> Iterator[Candidate]:
    # UCX's upper layers call any failed allocation "out of memory", even a refused one.
    stated = any(not one.matched.endswith("memory") for one in log.messages.get("shm-full", []))
    if stated or not log.has("shm-refused"):
        yield from on_messages(log, "shm-too-small", STATED, "shm-full")
    for candidate in on_messages(log, "unrecognised-failure", PLAUSIBLE + 4, "shm-refused"):
        candidate.layer = "system"
        candidate.summary = (
            "The system refused to create System V shared memory. That is a matter of "
            "permission, as in a sandbox, and more space will not help."
        )
        candidate.next_step = (
            "Allow shmget in the container or sandbox, or run again with `export UCX_TLS=^sysv`."
        )
        yield candidate


def _two_copies(crash: Crash) -> Iterator[Candidate]:
    copies: dict[str, set[str]] = {}
    # The handler's copy counts if the crash is in another, and no device pointer explains it.
    suspect = crash.owner == "ucx" and crash.signal.reason != "forbidden"
    for frame in (crash.handler if suspect else []) + crash.frames:
        if found := _CORE_LIBRARY.match(frame.place):
            copies.setdefault(found[2], set()).add(found[0].replace("/./", "/"))
            if len(copies[found[2]]) > 1:
                yield Candidate("ucx-version-mix", LIKELY + 5, crash.evidence(frame), crash.order)
                return


def _warnings(log: Log) -> Iterator[Candidate]:
    crashed = any(crash.owner in ("ucx", "mpi", "unknown") for crash in crashes(log)[:1])
    error = log.first("ucx-error", "mpi-error", "pml-refused", "hang")
    failed = crashed or (error is not None and not follows_a_death(log, error.line))
    for kind, id in _WARNINGS.items():
        if kind == "pml-declined" and not _ucx_lost(log):
            continue
        # A missing transport or an unused pml does not make a process crash.
        to_blame = failed and not (crashed and kind in ("transport-missing", "pml-declined"))
        to_blame |= kind == "cuda-transport-missing" and log.has("error", "exception")
        for candidate in on_messages(log, id, PLAUSIBLE + 5 if to_blame else ASIDE + 2, kind):
            candidate.severity = "critical" if to_blame else "warning"
            yield candidate


def _ucx_lost(log: Log) -> bool:
    """Open MPI says "did not match" of every other transport even when it does choose UCX."""
    verdicts = [message.matched for message in log.messages.get("pml-declined", [])]
    return not log.has("pml-accepted") or any("did not match" not in text for text in verdicts)


def _unused_variables(log: Log) -> Iterator[Candidate]:
    messages = log.messages.get("unused-variable", [])
    if not messages:
        return
    lines = [message.line for message in messages]
    candidate = Candidate("env-var-unused", ASIDE, lines, messages[0].order)
    names = _VARIABLE.findall(lines[0].text.partition("(set ")[0])
    if len(names) == 2 and "maybe" in lines[0].text:
        candidate.next_step = (
            f"UCX does not know {names[0]}; you probably meant {names[1]}. "
            "`ucx_info -cf` lists the valid names."
        )
    elif names:
        candidate.next_step = (
            f"Look for {', '.join(dict.fromkeys(names))} in `ucx_info -cf`. Correct or remove a "
            "name that is not there, and export one that is before the launch."
        )
    yield candidate
