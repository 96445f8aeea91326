"""Whether a line reports a failure and which library printed it, judged by its form alone."""

import errno
import os
import re
from typing import Literal, TypeAlias

from ucxdiag.model.stack_libraries import find_library_named

Level: TypeAlias = Literal["error", "warning", "info"]

#: The libraries whose error lines are a kind of their own. Any other's are an "add-on-error".
ERROR_KINDS = {"UCX": "ucx-error", "NIXL": "nixl-error", "MPI": "mpi-error"}
LIBRARY_ERRORS = (*ERROR_KINDS.values(), "add-on-error")

_LEVELS = r"FATAL|CRITICAL|ERROR|WARN|DIAG|INFO|DEBUG|TRACE"
_LIBRARY_LEVEL = re.compile(rf"\b(?:(UC[XM])|UCC|[TC]L_[A-Z0-9]+|\w+ [me]c) ({_LEVELS}|REQ|DATA)\b")
_OTHER_LEVEL = re.compile(
    rf"^(?:([IWEF])(?:\d{{4}} \d| \S+:\d+\] )|([$+]) )|^.{{0,100}}?(?:\b({_LEVELS})(?:ING)?\b"
    r"|(?i:\b(?:[a-z]{0,30}(?=warn))?(warn|info|debug|note|error)(?:ing)?[]:>]))"
)
_LIBRARY_PATTERNS = {
    kind: re.compile(pattern)
    for kind, pattern in {
        # UCX's abort message has no level, only a thread's label, a source line and the text.
        "ucx-error": r":\d+ ?:\d+(?::\d+)?\] \S+\.(?:c|h|inl):\d+ (?!UC[XMC] )[A-Z]"
        r"|\.(?:c|h|inl):\d+ (?:Assertion `|Fatal: )|FATAL: UCX|UCX\w*Error",
        "nixl-error": r"NIXL_ERR|nixl\w+Error"
        r"|(?<!\S)[EF](?:\d{4} [\d:. ]+| )(?:nixl|ucx|libfabric)_\w+\.(?:cpp|h):\d+\]",
        "mpi-error": r"Fatal error in (?:P?MPI|internal_)|An error occurred in MPI|MPI_ERR_"
        r"|MPICH ERROR|The call to cu\w+.{0,40} failed|return value: \d|CUDA: Error in "
        r"|Assertion failed in file \S+ at line|_uc[xc]\w*\.c:\d+ Error|MPI_INIT (?:has )?failed"
        r"|mpi4py\.MPI\.Exception|failed an OFI Libfabric|MPID[A-Z0-9]*_\w+\(\d+\)\.*: "
        r"|\b(?:osc|pml|btl|mtl|coll|opal|ompi|mpid|mpir|mpl|ch[34])_\w+\.[ch]:\d+: .{0,200}"
        r"(?:Assertion|,$)",
    }.items()
}
#: Errors that code earns by a mistake of its own. Others, such as a timeout, a RuntimeError or a
#: failed check of a result, are also how a program passes on a failure below it.
_OWN_MISTAKE = re.compile(
    r"\b(?:Key|Value|Type|Attribute|Name|Index|UnboundLocal|ZeroDivision|Syntax|FileNotFound"
    r"|ModuleNotFound|Method|Bounds|UndefVar|Argument)Error: "
    r"|\b(?:IllegalArgument|ClassNotFound|FileNotFound)Exception"
    r"|Fortran runtime error|^(?:PGFIO|FIO)-F-|std::(?:out_of_range|invalid_argument)"
)
_SEGFAULT = re.compile(
    r"(?i:segmentation (?:fault|violation)|\bsegfault\b)|(?<![=,])\bSIGSEGV\b(?!,)"
)
_PROCESS_ENDED = re.compile(
    r"exited on(?: signal|$)|BAD TERMINATION|non-zero (?:exit|status|code)|MPI_ABORT was invoked"
    r"|(?:srun|slurmstepd)\S*: error|called MPI_Abort|died from signal|exiting improperly"
    r"|(?i:(?:exit(?:ed)?|return(?:ed)?)(?: with)?(?: exit)?[ _]?(?:code|status) ?[:=]? ?-?0*[1-9])"
    r"|(?i:(?:killed|terminated) (?:by|with) signal|forwarding signal|caught signal \d)"
    r"|:\d+\] Caught\b|^make\S*: \*\*\*"
    r"|\bKilled\b(?! ?[:=] ?\d| \w+ ?[:=])|^Terminated|CANCELLED AT|core dumped"
    r"|Aborted\b(?! [a-z])"
    r"|(?i:bus error|illegal instruction|breakpoint trap)|Process received signal"
    r"|\bSIG(?:ABRT|KILL|BUS|ILL|FPE)\b(?!,|$)"
)
_PROGRAM_PATTERNS = {
    kind: re.compile(pattern)
    for kind, pattern in {
        "exception": r"(?<![\w.])[\w.]{0,120}[a-zA-Z](?:Error|Exception)"
        r"(?:: (?![-+]?\d*(?:\.\d|\de[-+]))|:?$)"
        r"|terminate called|what\(\):|Exception in thread|KeyboardInterrupt|panicked at|^panic: "
        r"|forrtl: severe|ERROR STOP|^STOP [1-9]|Fortran runtime error|^FORTRAN STOP [1-9]"
        r"|^(?:PGFIO|FIO)-F-|double free or|(?:free|malloc|realloc)\(\): |stack smashing"
        r"|Assertion.{0,300}failed",
        # Programs also print these about problems from which they recover.
        "trouble": r"ORTE_ERROR_LOG|PMIX ERROR|command not found|^hwloc\b.*\babort",
        "error": r"Traceback \(most recent|\b(?:FATAL|FAILED|FAIL|FAILURE)\b"
        r"|\*\*\*(?:Failed|Timeout)"
        r"|\bCRITICAL\b(?! [A-Z]{3,}\b(?<!ERROR))"
        r"|\bERROR\b(?! ?(?:SUMMARY)?[:=]? ?[-+]?(?:0\b|\d+\.\d)| [A-Z]{3,}\b(?!:))"
        r"|^\S+:\d+: (?:Failure$|in \w+$)"  # GoogleTest and pytest
        r"|^not ok\b(?!.*# (?i:todo|skip))"  # TAP
        r"|^[EF]\d{4} \d\d:|(?i:\berror ?: (?![-+]?[\d.]|none|no error|success)|\bfatal(?: error|:)"
        r"|\babort(?:ing|ed)?\b(?! ?[:=] ?\w+$| (?:on|if|when)\b)"
        r"|^error\b(?! ?[:=]? ?[-+]?[\d.]| (?:norm|est|tol|in [lL]\d))|error while loading"
        r"|unrecogni[sz]ed (?:argument|option)"
        r"|execve\(\):|\b[1-9]\d* (?:tests? |checks? )?failed\b(?! \w))",
    }.items()
}
#: What the C library says of each error number, if that takes three words or more.
_SYSTEM_ERRORS = "|".join(
    re.escape(text) for text in map(os.strerror, errno.errorcode) if text.count(" ") > 1
)
#: Words that may report a failure. They count only if the run is not seen to go on after them.
_TROUBLE = re.compile(
    r"(?i:\b(?:fail(?:ed|ures?|s)?|cannot|can.?t|could ?n.?t|could not|unable to|exception|died"
    r"|crash(?:ed|es|loop\w*)|giving up|gave up|refused|unreachable|unsuccessful|abnormally"
    r"|(?:job|process|been) terminated(?! normally| succ)|overflow detected|is nan|errno \d+"
    r"|timed out|timeout (?:after|waiting|expired|while)|out of memory|error (?:code|occurred)"
    r"|not (?:found|enough|permitted|passed|responding)|permission denied|quota exceeded"
    r"|(?:did|does) not (?:exist|start|respond|complete|finish)|no such \w+"
    r"|lost (?:connection|contact)|closed by (?:remote|peer)"
    rf"|(?:needs|requires) (?:exactly|at least) \w+ (?:processes|ranks)|{_SYSTEM_ERRORS})\b)"
    r"|\b(?:UC[SC]|CUDA|NVML|PMIX|OMPI|OPAL)_ERR(?:OR)?_[A-Z]|\b(?:cuda|hip)Error[A-Z]|: ERR$"
    r"|\b(?:MPI|ucp|uct)_\w+(?:\(\))? returned -?[1-9]|^Stack dump|\[LOG_CAT_"
)
#: So may these, unless the line is a measurement or a count, as in "error at step 9: 1e-7".
_MILD_TROUBLE = re.compile(
    r"(?i)\b(?:rejected|diverged|corrupt\w*|too many"
    r"|(?:invalid|illegal|unexpected|insufficient|undefined|unresolved|bad) [a-z]+"
    r"|(?:an|with|to|\w+/\w+|earlier|[1-9]\d*) errors?(?! (?:of|is|norm|bound|est|tol))"
    r"|errors? (?:in|while|at|on|when|during|state|\d+(?!\.)"
    r"|(?!handl|check|correct|report)\w+ing))\b"
)
_MEASUREMENT = re.compile(r"(?i)[:=] ?\d+$| [-+]?\d(?:\d*\.\d+|e-)[-+e\d]*$|^(?:0|no) ")
#: NIXL and NCCL, like UCX, log failed calls as warnings.
_GRAVE_WARNING = re.compile(r"\bNCCL WARN |^W\d{4} [\d:. ]+(?:nixl|ucx)_\w+\.cpp:")
_SERVER_ERROR = re.compile(r'HTTP/[\d.]+" 5\d\d\b')
#: Whatever level it claims, a line that says how the program goes on is a warning.
_CARRIES_ON = re.compile(r"(?i)\bfalling back\b|\b(?:ignored|ignoring|continuing|skipping)\W*$")
_FAILURE = (
    "(?:error|fail|mismatch|abort|exception|timeout|segfault|wrong|incorrect|corrupt|stale|oom"
    "|uncorrectable)"
)
#: Words of failure that report none: in a count of zero, a solver's statistics, a denial, an
#: option, a test's name, a precaution, a forecast, or a list of abilities or choices.
_FALSE_ALARM = re.compile(
    rf"(?i)\b(?:[a-z]+ )?{_FAILURE}\w*(?: \w+){{0,2}}['\"]? ?[:=] ?['\"]?"
    r"(?:0(?![\w.])|0\.0+\b|false\b|none\b|null\b|no$|off$|\[\]|['\"](?=,|}|$))"
    rf"|(?<![\w.])(?<!rank )(?<!task )(?<!gpu )(?<!device )(?<!process )(?<!node )(?<!worker )"
    r"(?:0(?:/[\d,]+| (?:out )?of [\d,]+)?|no|zero|without)"
    rf"(?: (?!a |error)[a-z]+){{0,3}} {_FAILURE}[\w-]*(?: ecc errors?)?"
    r"(?! (?:callback|handler))"
    rf"|\b{_FAILURE}\w* 0$"
    r"|(?:level(?:_trigger)?|verbosity|severity)['\"]? ?[:=] ?['\"]?[a-z]+['\"]?,?$"
    r"|\b(?:error test|step|solver?|convergence|n?ls|expected) fail(?:ure)?s *[:=] ?\d+"
    r"|\babort (?:if|when|after) .*|\bexception trapping\b|\[\w+(?:\|\w+)+\]"
    r"|\b(?:will|may|might|would) (?:fail|crash)\b"
    r"|\bexpected:? (\S+?),? (?:but )?(?:got|received|found):? \1(?!\S)"
    r"|\binstall\w* .{0,30}\bhandlers? for .*|\S+ handlers? (?:installed|registered|enabled)"
    rf"|(?<!\S)--?[a-z-]*{_FAILURE}\S*|\w=['\"]?{_FAILURE}\w*['\"]?(?=[, )]|$)"
    r"|^\[ (?:RUN|OK|PASSED) \].*|^.{0,30}Test #\d+: .* Passed .*|^Start \d+: .*"
    r"|\(md supports: [^)]*\)|please use one or more of: .*|\bIf (?:you |an? )?out.of.memory.*"
)
_PASSED = re.compile(
    r"(?:(?::|\.\.\.) ?ok|\d \w+ skipped| (?:OK|PASSED|SKIPPED|XFAIL))(?: \(.*\))?(?: \[ ?\d+%\])?$"
)
_NOT_ALL_PASSED = re.compile(r"(?i)\b[1-9]\d* (?:\w+ )?(?:fail|error)|error\b|not (?:ok|passed)")
#: Descriptions of settings and hardware: `ucx_info -cf`, `ompi_info --all`, `lscpu`.
_DESCRIPTION = re.compile(
    r"# (?!A fatal error|SIG[A-Z]+ \(|(?i:error|fail|fatal)\w*(?::| test))"
    r"|mca:\w+:\w+:(?:param|pvar):|Vulnerability [\w ]+: "
)
_SANITIZER = re.compile(r"^=========(?: |$)")
_SANITIZER_FINDING = re.compile(r"=+ (?:Invalid|Uninit|Error|Program hit(?!.*(?:201|_CONTEXT)))")


def remove_false_alarms(text: str) -> str:
    """Return the line without phrases such as "0 errors", which only sound like a failure."""
    return _FALSE_ALARM.sub(" ", text)


def is_passed_check(text: str) -> bool:
    """Whether the line reports a test that passed. A test's name often has words of failure."""
    return bool(_PASSED.search(text)) and not _NOT_ALL_PASSED.search(text)


def is_description(text: str) -> bool:
    """Whether the line is part of a tool's listing of settings or hardware.

    A test harness puts the same `#` before a program's output, so a report of a death is not.
    """
    reports_death = (_SEGFAULT, _PROCESS_ENDED, _LIBRARY_LEVEL, _PROGRAM_PATTERNS["exception"])
    is_quoted_death = text.startswith("#") and any(one.search(text) for one in reports_death)
    return bool(_DESCRIPTION.match(text)) and not is_quoted_death


def parse_level(text: str) -> Level | None:
    """Return the log level that the line states, if any.

    A warning of UCX's counts as an error, since UCX logs some failed calls as warnings.
    """
    if found := _LIBRARY_LEVEL.search(text):
        return "error" if found[2] in ("FATAL", "CRITICAL", "ERROR", "WARN") else "info"
    # Cray's GPU transport marks its errors as debugging output.
    found = None if "(GTL DEBUG" in text else _OTHER_LEVEL.search(text)
    letter = found[found.lastindex or 0][0].upper() if found else None
    # Info, debug, note and trace, or a command that a shell echoes.
    if letter in ("I", "D", "N", "T", "$", "+"):
        return "info"
    if letter == "W" or _CARRIES_ON.search(text):
        return "warning"
    return "error" if letter else None


def classify_complaint(text: str) -> str | None:
    """Return the kind of failure that the line reports, as the rules name it, or None."""
    if found := _LIBRARY_LEVEL.search(text):
        error = "ucx-error" if found[1] else "add-on-error"
        warning = "library-trouble" if _is_trouble(text) else "ucx-warning"
        return {"FATAL": error, "ERROR": error, "WARN": warning}.get(found[2])
    if _SANITIZER.match(text):
        return "error" if _SANITIZER_FINDING.match(text) else None
    for kind, pattern in (*_LIBRARY_PATTERNS.items(), ("segfault", _SEGFAULT)):
        if pattern.search(text):
            return kind
    if _PROCESS_ENDED.search(text) and "execve" not in text:
        return "ended"
    if _GRAVE_WARNING.search(text):
        return _attribute("trouble", text) if _is_trouble(text) else None
    if parse_level(text) in ("warning", "info"):
        # A server reports even the requests that it has failed at this level.
        return "trouble" if _SERVER_ERROR.search(text) else None
    for kind, pattern in _PROGRAM_PATTERNS.items():
        if pattern.search(text):
            return _attribute(kind, text)
    return _attribute("trouble", text) if _is_trouble(text) else None


def _is_trouble(text: str) -> bool:
    return bool(
        _TROUBLE.search(text) or (_MILD_TROUBLE.search(text) and not _MEASUREMENT.search(text))
    )


def _attribute(kind: str, text: str) -> str:
    """Return the kind of a program's complaint, which is a library's if it names that library."""
    library = None if _OWN_MISTAKE.search(text) else find_library_named(text)
    if library is None:
        return kind
    return "library-trouble" if kind == "trouble" else ERROR_KINDS.get(library.name, "add-on-error")


def is_own_mistake(text: str) -> bool:
    """Whether the line reports a programming or input error, and names no communication library."""
    return bool(_OWN_MISTAKE.search(text)) and not find_library_named(text)
