import json
import re

import pytest

from ucxdiag.findings.catalogue import CATALOGUE, GROUPS, finding
from ucxdiag.render.findings import render_findings_as_json, render_findings_as_text


@pytest.mark.parametrize("entry", CATALOGUE.values(), ids=CATALOGUE)
def test_an_entry_is_complete(entry):
    assert re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", entry.id)
    assert entry.title and not entry.title.endswith(".")
    assert entry.cause and entry.next_step
    assert entry.next_step.count("`") % 2 == 0


@pytest.mark.parametrize(
    ("id", "fix"),
    [
        ("memtype-misdetect", "before UCX 1.11, also link with `nvcc --cudart shared`"),
        ("mpi-not-cuda-aware", "-use_gpu_aware_mpi 0"),
        ("gpu-op-unsupported", "HCOLL_ENABLE_NBC=1"),
        ("exit-order-crash", "HCTR_RMM_SETTABLE=0"),
        ("cuda-ipc-hang", "UCX_RNDV_THRESH=0"),
    ],
)
def test_a_next_step_names_the_less_common_fix_too(id, fix):
    assert fix in finding(id).next_step


def test_no_id_is_used_twice():
    assert len(CATALOGUE) == sum(len(group.entries) for group in GROUPS)


def test_a_finding_takes_what_is_not_given_from_the_catalogue():
    made = finding("pool-oom", severity="warning", next_step="")
    assert (made.severity, made.next_step, made.layer) == ("warning", "", "application")


def test_text_keeps_commands_whole_and_escapes_out():
    command = "`export A=1 B=2 C=3 D=4`"
    made = finding("not-ucx", evidence=["\x1b[2Jx\u202e"], next_step=f"{'word ' * 13}{command}")
    text = render_findings_as_text([made])
    assert command in text
    assert "\\x1b[2Jx\\u202e" in text


def test_json_carries_extra_fields():
    document = json.loads(render_findings_as_json([finding("no-fault")], recommendation=None))
    assert document["findings"][0]["id"] == "no-fault"
    assert document["recommendation"] is None
