"""The next step is decided with the findings and saved, and decided on loading if need be."""

import json
import re
from pathlib import Path

import msgspec
import pytest
from made_up import NO_CACHE, cell, report, with_fix
from support import rows_labelled

from ucxdiag.cli.report import FORMATS
from ucxdiag.files.report_file import read_report
from ucxdiag.findings.action import decide_next_step
from ucxdiag.findings.site import Circumstances
from ucxdiag.findings.status import conclude
from ucxdiag.model.finding import Finding
from ucxdiag.model.report import Guard, HostResult, NextStep
from ucxdiag.model.settings import Recommendation
from ucxdiag.render.redact import redact_report

RELEASED = Path(__file__).parents[1] / "fixtures/report-v1.json"
APPLY_FIX = NextStep(kind="apply-fix", via="module")
WRITE_MODULE = "ucxdiag recommend FILE --format lmod"
FINISH = "To finish the run: ucxdiag matrix --resume FILE"


def finding(severity, next_step, **fields):
    return Finding(id="not-tested", severity=severity, summary="Oh.", next_step=next_step, **fields)


def with_bad_host():
    failures = {cell("driver-dlsym").id: "segfault"}
    hosts = [
        HostResult(name="tiger07", status="critical", failures=failures),
        HostResult(name="tiger08", status="ok"),
    ]
    return with_fix(host_results=hosts)


def with_guard(*, fix_ratio=5.0, guard_ratio=1.0, also_cures=(), paths=("/opt/libguard.so",)):
    made = with_fix()
    made.recommendation.latency_ratio = fix_ratio
    cures = [*made.recommendation.fixes, *also_cures]
    fix = Recommendation(verified=True, fixes=cures, latency_ratio=guard_ratio)
    made.guard = Guard(outcome="proved", summary="It works.", paths=list(paths), fix=fix)
    return made


def in_nixls_wheel():
    made = with_fix()
    made.stack.ucx.origin = "nixl"
    return made


STEPS = [
    (with_bad_host(), NextStep(kind="drain-hosts", hosts=["tiger07"]), "Drain tiger07"),
    (
        with_fix(findings=[finding("critical", "Mend srun.")]),
        NextStep(kind="follow-finding", finding_index=0),
        "To see the evidence: ucxdiag report FILE",
    ),
    (
        with_guard(),
        NextStep(kind="preload-guard", via="module"),
        "ucxdiag recommend FILE --guard --format lmod",
    ),
    (
        with_guard(paths=["/a", "/b"]),
        NextStep(kind="preload-guard", via="guard-command"),
        "Put this in front of each rank's program: ucxdiag guard --",
    ),
    (with_fix(), APPLY_FIX, WRITE_MODULE),
    (
        in_nixls_wheel(),
        NextStep(kind="apply-fix", via="environment"),
        "ucxdiag recommend FILE --format dockerfile",
    ),
    (report(cell("driver"), complete=False), NextStep(kind="resume"), FINISH),
    (
        report(cell("driver")),
        NextStep(kind="keep-report"),
        "To compare later runs with this one: ucxdiag matrix --baseline FILE",
    ),
    (
        report(
            status="warning",
            findings=[finding("info", "Not me."), finding("warning", "To see: `ls`.")],
        ),
        NextStep(kind="follow-finding", finding_index=1),
        "To see: ls",
    ),
    (
        report(status="unknown"),
        NextStep(kind="run-doctor"),
        "To see what loads here and what is missing: ucxdiag doctor",
    ),
]


def next_line(result):
    assert result.status == 0, result.err
    return re.sub(r"\S+\.json", "FILE", rows_labelled("Next", result.out))


@pytest.mark.parametrize(("made", "step", "words"), STEPS, ids=[step.kind for _, step, _ in STEPS])
def test_a_report_without_a_step_gets_the_most_urgent_one(made, step, words, cli):
    saved = json.loads(cli("report", made, "-f", "json").out)
    assert msgspec.convert(saved["next_step"], NextStep) == step
    assert next_line(cli("report", made)).startswith(words)


def test_a_released_report_gets_a_step_alone_and_among_others(cli):
    assert read_report(RELEASED).next_step is None
    assert next_line(cli("report", RELEASED)).startswith(WRITE_MODULE)
    fleet = cli("report", report(cell("driver")), RELEASED)
    assert next_line(fleet).startswith(f"Start with report-v1. {WRITE_MODULE}")


@pytest.mark.parametrize(
    ("made", "kind"),
    [
        (report(cell("driver")), "keep-report"),
        (report(cell("driver"), complete=False), "resume"),
        (report(cell("driver", "skipped")), "follow-finding"),
    ],
)
def test_every_conclusion_has_a_step(made, kind):
    conclude(made, Circumstances())
    assert made.next_step.kind == kind


def test_the_saved_step_is_the_one_that_is_shown(cli):
    made = with_guard()
    assert decide_next_step(made) != APPLY_FIX
    made.next_step = APPLY_FIX
    assert next_line(cli("report", made)).startswith(WRITE_MODULE)


@pytest.mark.parametrize(
    "step",
    [
        NextStep(kind="keep-report"),
        APPLY_FIX,
        NextStep(kind="preload-guard", via="module"),
        NextStep(kind="drain-hosts"),
        NextStep(kind="drain-hosts", hosts=["stranger"]),
        NextStep(kind="follow-finding"),
        NextStep(kind="follow-finding", finding_index=7),
        NextStep(kind="follow-finding", finding_index=-1),
    ],
    ids=lambda step: step.kind,
)
def test_a_step_that_the_report_does_not_call_for_is_replaced(step, cli):
    unverified = Recommendation(set=NO_CACHE, verified=False)
    edited = report(cell("driver"), complete=False, recommendation=unverified, next_step=step)
    assert next_line(cli("report", edited)).startswith(FINISH)
    assert [cli("report", edited, "-f", name).status for name in FORMATS] == [0] * len(FORMATS)


@pytest.mark.parametrize("name", FORMATS)
def test_redaction_covers_the_hosts_to_drain(name, cli):
    made = with_bad_host()
    made.next_step = decide_next_step(made)
    shared = cli("report", made, "-f", name, "--redact").out
    assert "host2" in shared and "tiger" not in shared


def test_redaction_covers_a_host_that_only_the_step_names():
    made = report(next_step=NextStep(kind="drain-hosts", hosts=["tiger07"]))
    assert redact_report(made).next_step.hosts == ["host2"]


@pytest.mark.parametrize("word", ["apply", "module", "site"])
def test_a_user_named_like_one_of_our_words_leaves_a_valid_report(word):
    shared = redact_report(with_fix(user=word, next_step=APPLY_FIX))
    assert (shared.next_step, shared.recommendation.scope) == (APPLY_FIX, "site")


@pytest.mark.parametrize(
    ("facts", "kind", "remark"),
    [
        ({}, "preload-guard", "so prefer it"),
        ({"fix_ratio": 1.0, "also_cures": ["more"]}, "preload-guard", "tests that the fix leaves"),
        ({"fix_ratio": 1.0}, "apply-fix", "so prefer that"),
        ({"guard_ratio": 5.0}, "apply-fix", "so prefer the fix"),
        ({"fix_ratio": None}, "apply-fix", ""),
    ],
)
def test_the_step_and_the_guards_section_agree_on_which_is_better(facts, kind, remark, cli):
    made = with_guard(**facts)
    assert decide_next_step(made).kind == kind
    section = (
        cli("report", made).words.partition("== The guard ==")[2].partition("== In short ==")[0]
    )
    assert remark in section if remark else "prefer" not in section
