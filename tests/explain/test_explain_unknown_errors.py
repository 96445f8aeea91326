"""An error of a communication library that no rule knows is quoted, and is never "not UCX"."""

import pytest
from log_samples import cause, explain

RULE = "-" * 74 + "\n"
TIME = "[1700000000.000001] "
APPLICATION_GIVES_UP = "RuntimeError: step 7 did not finish\n"
UNKNOWN = [
    ("UCX", f"{TIME}[n1:7:0]  frob.c:12  UCX  ERROR the frobnicator is on strike"),
    ("UCX", "[n1:7:0:7] frob.c:12  Assertion `frob->count > 0' failed"),
    ("UCC", f"{TIME}[n1:7:0]  frob.c:12  UCC  ERROR the frobnicator is on strike"),
    ("UCC", f"{TIME}[n1:7:0]  frob.c:12  TL_UCP ERROR the frobnicator is on strike"),
    ("NIXL", "E0102 10:00:00.000001     7 nixl_frob.cpp:12] the frobnicator is on strike"),
    ("MPI", "[n1:7] pml_ucx_frob.c:12  Error: the frobnicator is on strike"),
    ("MPI", "Fatal error in PMPI_Frob: the frobnicator is on strike"),
]


@pytest.mark.parametrize(("layer", "line"), UNKNOWN)
@pytest.mark.parametrize("after", ["", APPLICATION_GIVES_UP], ids=["alone", "then-an-exception"])
def test_it_is_quoted_with_its_layer(layer, line, after):
    findings = explain(f"step 6\n{line}\n{after}")
    best = findings[0]
    assert (best.id, best.layer, best.confidence) == ("unrecognised-failure", layer, "low")
    assert f"job.log:2: {' '.join(line.removeprefix(TIME).split())}" in best.evidence
    assert "not-ucx" not in [finding.id for finding in findings]


def test_a_help_text_of_open_mpi_is_a_failure_unless_it_calls_itself_a_warning():
    text = "Open MPI was unable to frobnicate.\n\n  Local host: n1\n"
    best = explain(f"{RULE}{text}{RULE}")[0]
    assert (best.id, best.layer) == ("unrecognised-failure", "MPI")
    assert best.evidence == ["job.log:2: Open MPI was unable to frobnicate."]
    assert cause(f"{RULE}WARNING: {text}{RULE}step 1\nstep 2\n") == "no-fault"
