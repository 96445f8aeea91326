"""Findings rest on a report's fields, and not on how its ids or sentences are spelt."""

import pytest
from made_up import cell, report

from ucxdiag.findings.site import Circumstances
from ucxdiag.findings.status import conclude


@pytest.mark.parametrize(("verdict", "layer"), [("pass", "MPI"), ("hang", "UCX")])
def test_a_repeat_without_mpi_is_matched_by_its_axes(verdict, layer):
    repeat = cell("driver", verdict, transport="ucp", stage="transfer")
    repeat.id = "another spelling"
    unrelated = cell("vmm", "error", transport="ucp")
    made = report(cell("driver", "hang", stage="transfer"), without_mpi=[repeat, unrelated])
    conclude(made, Circumstances())
    assert made.findings[0].layer == layer
