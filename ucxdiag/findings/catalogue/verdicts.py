"""Verdicts on a log that name no known fault."""

from ucxdiag.findings.catalogue.entry import Entry

ENTRIES = (
    Entry(
        "not-ucx",
        "The failure does not point at UCX",
        "critical",
        "application",
        cause="UCX prints a backtrace for any crash in a process that has loaded it, so "
        "libucs at the top of one proves nothing.",
        next_step="Debug the application itself, starting from the first error or the first frame "
        "under the signal handler.",
    ),
    Entry(
        "unrecognised-failure",
        "The job failed for a reason that ucxdiag does not know",
        "critical",
        "",
        cause="The log shows a failure in or near the communication libraries, but matches no "
        "known cause.",
        next_step="Start from the first error. `ucxdiag try -- COMMAND` shows whether any UCX "
        "setting matters, and `export UCX_HANDLE_ERRORS=bt UCX_LOG_LEVEL=info` makes "
        "the next log say more.",
    ),
    Entry(
        "no-fault",
        "The log shows no failure",
        "info",
        "",
        cause="It has no crash, error or launcher's complaint that ucxdiag can see.",
        next_step="If the job did fail, check that the log includes standard error.",
    ),
)
