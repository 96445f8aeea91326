"""Found by running the matrix."""

from ucxdiag.findings.catalogue.entry import Entry

ENTRIES: tuple[Entry, ...] = (
    Entry(
        "transfer-corrupt",
        "Wrong bytes arrived",
        "critical",
        "",
        cause="The transfer reported success, with the GPU synchronised before it.",
        next_step="Make a reproducer with `ucxdiag repro REPORT CELL` and report it to UCX.",
    ),
    Entry(
        "transfer-hang",
        "A cell did not finish",
        "critical",
        "",
        cause="It hung again with nothing else running.",
        next_step="If it was still starting up, raise `--timeout`. Otherwise make a reproducer "
        "with `ucxdiag repro REPORT CELL` and attach a debugger to it.",
    ),
    Entry(
        "cell-failed",
        "A cell failed for a reason that ucxdiag does not know",
        "critical",
        "",
        cause="Its frames and output match no known fault.",
        next_step="Read its log in the JSON or HTML report, or run it by itself with "
        "`ucxdiag repro REPORT CELL`.",
    ),
    Entry(
        "intermittent-failure",
        "A cell fails only some of the time",
        "warning",
        "",
        cause="A pass under other settings could be luck, so no fix is offered for it.",
        next_step="Write it out with `ucxdiag repro REPORT CELL`, and run that under "
        "`ucxdiag try --repeat 20`.",
    ),
    Entry(
        "slow-path",
        "GPU transfers have fallen off the fast path",
        "warning",
        "configuration",
        cause="The data is right, and UCX logs nothing, but it moves several times more slowly "
        "than it can on this stack.",
        next_step="See that UCX_TLS allows cuda_ipc and that each rank can see its peer's GPU. "
        "`UCX_PROTO_INFO=y` shows the path that UCX chose.",
    ),
    Entry(
        "harmful-setting",
        "One of the site's settings does harm",
        "warning",
        "configuration",
        cause="Cells that fail or crawl with it do not once it is removed or repaired.",
        next_step="Apply the fix.",
    ),
    Entry(
        "unexpected-pass",
        "A known failure no longer fails",
        "info",
        "",
        cause="The plan accepts a failure in cells that now pass.",
        next_step="Remove the entry from the plan, so that a relapse is reported.",
    ),
    Entry(
        "settings-not-forwarded",
        "The launcher did not pass UCX settings to other hosts",
        "warning",
        "configuration",
        cause="Open MPI forwards only OMPI_* variables. ucxdiag passed rank 0's settings on "
        "itself, so a job that is launched in the same way runs without them.",
        next_step="Launch with `mpiexec -x NAME` for each, or put them in ucx.conf on every host.",
    ),
    Entry(
        "host-differs",
        "Hosts do not have the same stack",
        "warning",
        "system",
        cause="A library, driver or setting differs from that on most hosts.",
        next_step="Bring the odd hosts into line, or test each kind of host by itself.",
    ),
    Entry(
        "host-lost",
        "A host died or stalled during the run",
        "critical",
        "system",
        cause="Its cells have no verdict.",
        next_step="Look at the host, then finish the run with `--resume REPORT`.",
    ),
    Entry(
        "not-tested",
        "No GPU transfer could be tested",
        "warning",
        "system",
        cause="Nothing can be said about this stack.",
        next_step="`ucxdiag doctor` shows what loads here and what is missing.",
    ),
)
