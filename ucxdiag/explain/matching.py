"""What a line says: which patterns it matches, whether it reports a failure, and its settings."""

import re

from ucxdiag.explain.patterns import CONTEXT, ERRORS, HUGE_PAGES_REFUSED, WARNINGS

_ERRORS, _WARNINGS, _CONTEXT = (
    [(name, re.compile(pattern)) for name, pattern in table.items()]
    for table in (ERRORS, WARNINGS, CONTEXT)
)
_NUMBER = re.compile(r"0x[0-9a-f]+|[1-9]\d*|0\d+")
_NUMBERS_MATTER = re.compile(
    r"errno|shmget|return|res=|err:|error 201|bit 0x|[MGmg]i?[Bb]\b|(?i:cuda\w* (?:failed|error))"
)
_HUGE_PAGES_REFUSED = re.compile(HUGE_PAGES_REFUSED)
_MOST_REMEMBERED = 4000
#: A kind of message, and the part of the line that shows it.
Match = tuple[str, str]
_UCX_LEVEL = re.compile(r"\b(?:UCX|UCM|UCC) (FATAL|ERROR|WARN|DIAG|INFO|DEBUG|TRACE|REQ|DATA)\b")
_UCX_FATAL = re.compile(
    r":\d+ ?:\d+:\d+\] \S+:\d+ (?:Fatal|Assertion|Bug)|\.(?:c|h|inl):\d+ Assertion `"
)
_MPI = re.compile(
    r"Fatal error in (?:P?MPI|internal_)|An error occurred in MPI|MPI_ERR_|MPICH ERROR"
    r"|The call to cu\w+.{0,40} failed|CUDA: Error in |Assertion failed in file \S*mpi"
    r"|_ucx\w*\.c:\d+ Error|MPI_INIT (?:has )?failed|NIXL_ERR|UCX\w*Error|mpi4py\.MPI\.Exception"
)
_LAUNCHER = re.compile(
    r"exited on signal|BAD TERMINATION|non-zero (?:exit|status)|MPI_ABORT was invoked"
    r"|(?:srun|slurmstepd)\S*: error|called MPI_Abort|died from signal|exiting improperly"
    r"|(?i:(?:exit(?:ed)?|return(?:ed)?)(?: with)?(?: exit)?[ _]?(?:code|status) ?[:=]? ?-?0*[1-9])"
    r"|(?i:(?:killed|terminated) (?:by|with) signal|forwarding signal|caught signal \d)"
    r"|\bKilled\b|^Terminated|CANCELLED AT|Aborted\b|core dumped|(?i:bus error|illegal instruction)"
    r"|Process received signal|\bSIG(?:ABRT|KILL|BUS|ILL|FPE)\b(?!,|$)"
)
_SEGFAULT = re.compile(
    r"(?i:segmentation (?:fault|violation)|\bsegfault)|(?<![=,])\bSIGSEGV\b(?!,)"
)
_EXCEPTION = re.compile(
    r"(?<![\w.])[\w.]{0,120}[a-zA-Z](?:Error|Exception)(?::|$)|terminate called|what\(\):"
    r"|Exception in thread|KeyboardInterrupt|panicked at|^panic: |forrtl: severe|ERROR STOP"
    r"|^STOP [1-9]|Fortran runtime error|^FORTRAN STOP [1-9]|^(?:PGFIO|FIO)-F-"
    r"|double free or|(?:free|malloc|realloc)\(\): |stack smashing|Assertion.{0,300}failed"
)
_ERROR = re.compile(
    r"Traceback \(most recent|\b(?:FATAL|CRITICAL|FAILED|FAIL|FAILURE)\b(?! ?[:=] ?0\b)"
    r"|\bERROR\b(?! ?(?:SUMMARY)?[:=]? ?[-+]?(?:0\b|\d+\.\d))|^[EF]\d{4} \d\d:"
    r"|(?i:\berror ?: (?![-+]?[\d.]|none|no error|success)|\bfatal(?: error|:)|\babort(?:ing|ed)?\b"
    r"|^error\b(?! ?[:=]? ?[-+]?[\d.]| norm| est)|command not found|error while loading)"
)
#: Programs also print these about things that they go on to cope with.
_TROUBLE = re.compile(
    r"(?i)(?<!\b0 )(?<!no )\bfail(?:ed|ures?|s)\b(?!(?: \w+)? ?[:=] ?0\b)|\bcannot\b|could ?n.t\b"
    r"|could not|unable to|no such file|permission denied|no space left|quota exceeded|timed out"
    r"|out of memory|not found|connection refused"
    r"|\berror (?:code|occurred|in |while|at |\d+\b(?!\.))"
    r"|\ban error\b|\bcrashed\b|\bexception\b"
)
_NOT_AN_ERROR = re.compile(r"(?i)^.{0,80}?\b(?:\w*warn(?:ing)?|info|debug|note)\b|^[IW]\d{4} |^\+ ")
_SANITIZER = re.compile(r"^=========(?: |$)")
_SANITIZER_FINDING = re.compile(r"=+ (?:Invalid|Uninit|Error|Program hit(?!.*(?:201|_CONTEXT)))")
_VARIABLE = r"\b((?:UCX|OMPI_MCA|MPICH|MPIR_CVAR|MV2)_\w{1,60})"
_VALUE = r"([\w,^:.\\/-]*)"
_FORMS = [
    re.compile(pattern)
    for pattern in (
        rf"{_VARIABLE}['\"]?(?:=|(?::|\]? =>?) ?(?=['\"]))['\"]?{_VALUE}",  # shells, dictionaries
        # A table or YAML. Prose has more words after the name.
        rf"{_VARIABLE}(?: =>? | ?: )(?=\S+$){_VALUE}$",
        rf"\b(?:set|push)env[ (]['\"]?{_VARIABLE}['\"]?[ ,]+['\"]?{_VALUE}",  # csh, `module show`
    )
]
_MCA_OPTION = re.compile(r"-mca (\w{1,60}) ['\"]?([\w,^]+)")
_ADVICE = re.compile(r"(?i)^# ?(?:export|setenv)|\b(?:try|please|consider|suppress|e\.g\.)[ ,]")
_UNSET = re.compile(r"None|(?i:unset|undefined|null|nothing|default|n/a)")


class Matcher:
    """Remembers its answers, because most lines repeat an earlier one with other numbers."""

    def __init__(self) -> None:
        self._known: dict[tuple[str, bool], list[Match]] = {}

    def matches(self, text: str, *, only_context: bool) -> list[Match]:
        key = (text if _NUMBERS_MATTER.search(text) else _NUMBER.sub("1", text), only_context)
        if key not in self._known:
            if len(self._known) >= _MOST_REMEMBERED:
                self._known.clear()
            self._known[key] = _matches(text, only_context)
        return self._known[key]


def _matches(text: str, only_context: bool) -> list[Match]:
    lowered = text.lower()
    matches = [(name, found[0]) for name, pattern in _CONTEXT if (found := pattern.search(lowered))]
    if _below_warning(text):
        # It lists all that UCX could do, which says nothing of what the job does.
        matches = [match for match in matches if match[0].startswith("ucx")]
    if only_context:
        return matches
    if found := _HUGE_PAGES_REFUSED.search(lowered):
        return [*matches, ("harmless", found[0])]
    kind = failure_kind(text)
    for name, pattern in _WARNINGS if _below_warning(text) else _ERRORS + _WARNINGS:
        if found := pattern.search(lowered):
            matches.append((name, found[0]))
            # A known warning is a failure only if UCX called it an error.
            if kind != "ucx-error" and name in WARNINGS:
                return matches
            break
    return [*matches, (kind, "")] if kind else matches


def failure_kind(text: str) -> str | None:
    """The name under which the parser files the line, or None if it reports nothing amiss."""
    if level := _UCX_LEVEL.search(text):
        return {"FATAL": "ucx-error", "ERROR": "ucx-error", "WARN": "ucx-warning"}.get(level[1])
    if _UCX_FATAL.search(text):
        return "ucx-error"
    if _SANITIZER.match(text):
        return "error" if _SANITIZER_FINDING.match(text) else None
    for kind, pattern in (("mpi-error", _MPI), ("segfault", _SEGFAULT), ("ended", _LAUNCHER)):
        if pattern.search(text):
            return kind
    if _NOT_AN_ERROR.match(text):
        return None
    for kind, pattern in (("exception", _EXCEPTION), ("error", _ERROR), ("trouble", _TROUBLE)):
        if pattern.search(text):
            return kind
    return None


def parse_settings(text: str) -> dict[str, str]:
    """Each variable's value, which is empty where the line says that it has none."""
    if not ("_" in text or "-mca" in text):
        return {}
    found = [setting for form in _FORMS for setting in form.findall(text)]
    found += [(f"OMPI_MCA_{name}", value) for name, value in _MCA_OPTION.findall(text)]
    if not found or _ADVICE.search(text):
        return {}
    return {name: "" if _UNSET.fullmatch(value) else value.rstrip(",.:") for name, value in found}


def _below_warning(text: str) -> bool:
    """Whether UCX printed this below warning level, where it lists failures that it survives."""
    level = _UCX_LEVEL.search(text)
    return level is not None and level[1] not in ("FATAL", "ERROR", "WARN")
