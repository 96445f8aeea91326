"""Recognising that a line reports some failure, when no sign says which."""

import re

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


def is_chatter(text: str) -> bool:
    """Whether UCX printed this below warning level, where it lists failures that it survives."""
    level = _UCX_LEVEL.search(text)
    return level is not None and level[1] not in ("FATAL", "ERROR", "WARN")
