"""A release's known bug explains a finding, and never produces one."""

import pytest
from log_samples import SAMPLES, answer, crash, explain, sample

from ucxdiag.explain.versions import parse_versions

TOO_MANY = sample("device-count-over-limit.log")
NO_HOOKS = sample("hooks-not-installed.log").split("\n", 1)[1]


def advice(text):
    return explain(text)[0].next_step


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("UCX INFO Version 1.18.0 (loaded from /lib/libucp.so.0)", [("UCX", (1, 18, 0))]),
        ("# Library version: 1.15.0", [("UCX", (1, 15, 0))]),
        ("UCP version is incompatible, required: 1.18, actual: 1.12", [("UCX", (1, 12))]),
        ("/sw/UCX/1.14.1-GCCcore-12.3.0/lib/libucp.so", [("UCX", (1, 14, 1))]),
        ("/sw/ompi4-ucx-1.9/lib", [("UCX", (1, 9))]),
        ("mpirun (Open MPI) 4.1.5", [("Open MPI", (4, 1, 5))]),
        ("/opt/openmpi-5.0.3/lib", [("Open MPI", (5, 0, 3))]),
        ("MPICH Version: 4.2.3", [("MPICH", (4, 2, 3))]),
        ("nixl-cu12==0.7.1", [("NIXL", (0, 7, 1))]),
        ("ucx-py-0.35.0 ucxx-0.40.0 cray-mpich/8.1.25", []),
        ("ucx://10.1.2.3:8786 over UCX 12.5 GB/s", []),
        ("Please upgrade to UCX 1.19.0", []),
    ],
)
def test_a_version_is_read_from_a_banner_or_a_path(line, expected):
    assert list(parse_versions(line)) == expected


def test_an_affected_release_is_named_with_the_one_that_fixes_it():
    step = advice(f"UCX 1.10.1\n{TOO_MANY}")
    assert "The log shows UCX 1.10.1" in step
    assert "Upgrade to UCX 1.11," in step


@pytest.mark.parametrize("shown", ["", "/opt/ucx-1.18/lib", "UCX 1.18.0 and UCX 1.19.0"])
def test_a_release_that_is_in_doubt_gets_a_conditional_note(shown):
    assert "if that is yours" in advice(f"{shown}\n{NO_HOOKS}")


@pytest.mark.parametrize("shown", ["UCX 1.17.0", "UCX 1.18.1 in /opt/ucx-1.18", "/opt/ucx-1.19"])
def test_a_release_outside_the_range_gets_no_note(shown):
    assert "pgrade" not in advice(f"{shown}\n{NO_HOOKS}")


@pytest.mark.parametrize("name", SAMPLES)
def test_the_newest_releases_are_never_told_to_upgrade_to_a_numbered_one(name):
    text = sample(name).replace("ucx-1.", "ucx-2.").replace("Version 1.", "Version 2.")
    step = advice(f"UCX 2.0.0, MPICH 9.0.0\n{text}").lower()
    assert "upgrade to ucx" not in step
    assert "if that is yours" not in step


def test_a_release_alone_changes_no_answer():
    in_ucx = crash("address not mapped to object", "/lib/libucp.so.0(ucp_ep_create+0x1f)")
    for text in ("step 1\n", in_ucx, TOO_MANY, sample("verbs-provider-copy.log")):
        assert answer(f"UCX 1.8.0\n{text}") == answer(text)


def test_a_release_can_rule_a_cause_out():
    strided = sample("strided-receive-crash.log")
    assert explain(f"UCX 1.16.0\n{strided}")[0].id == "memtype-misdetect"


def test_a_bug_of_mpi_is_judged_by_mpis_release():
    stale = sample("mpich-ipc-handle-map.log")
    assert "Upgrade to MPICH 4.3.1," in advice(f"UCX 1.22.0\nMPICH Version: 4.2.3\n{stale}")


def test_a_bug_explains_a_crash_that_has_no_id():
    text = (
        "/opt/ucx-1.21.0\nProgram received signal SIGFPE: Floating-point exception\n"
        "#3  0x14f03d3bc5be in ucp_worker_iface_port_speed\n"
    )
    assert "traps" in advice(text)
    assert "Upgrade to UCX 1.23," in advice(text)
