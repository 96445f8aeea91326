"""`explain` on what real Open MPI and UCX print today."""

from pathlib import Path

import pytest

from ucxdiag.explain import explain_text

PROGRAM = Path(__file__).parent / "rig/programs/send_device_buffer.py"


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("ompi4-ucx1.9", [], "memtype-misdetect"),
        ("ompi4-ucx1.22", ["UCX_TLS=sm,self", "UCX_LOG_LEVEL=info"], "cuda-copy-missing"),
        ("ompi4-ucx1.22", ["UCX_MODULES=^cuda", "UCX_TLS=sm,self,cuda"], "ucx-no-cuda"),
        ("ompi4-ucx1.22", ["OMPI_MCA_pml_ucx_tls=rc_verbs"], "pml-ucx-not-selected"),
        ("ompi4-ucx1.22", ["UCX_LOG_LEVEL=debug"], "no-fault"),
    ],
)
def test_a_provoked_failure_is_named(stack, name, settings, expected):
    job = ["mpiexec", "-n", "2", "--tag-output", "python", str(PROGRAM), "driver-dlsym"]
    result = stack(name, "env", *settings, *job)
    output = result.stdout + result.stderr
    assert (result.returncode == 0) == (expected == "no-fault"), output
    assert explain_text(output)[0].id == expected, output
