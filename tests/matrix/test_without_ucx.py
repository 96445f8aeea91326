"""An MPI that cannot be put on the site's UCX is still tested as users get it."""

import pytest
from simulated import Site, cache_costs, change_of, crashes_off_ucx, findings, misses

from ucxdiag.findings.coverage import has_gaps

LACKING, BUILT_IN = {"has_ucx": False}, {"has_ucx": True, "ucx_built_in": True}


def site(outcome, mpi, **more):
    return Site(outcome, mpi=mpi, own_path=lambda _: "its own module", **more)


@pytest.mark.parametrize(("mpi", "words"), [(LACKING, "without UCX"), (BUILT_IN, "built in")])
def test_a_pass_on_its_own_path_is_no_go_for_ucx(mpi, words):
    report = site(misses(), mpi).matrix("default")
    assert report.status == "warning" and has_gaps(report) and words in report.summary
    assert list(findings(report)) == ["mpi-without-ucx"]
    assert report.site_mpi.works and {cell.verdict for cell in report.cells} == {"skipped"}


def test_a_crash_on_its_own_path_is_critical_and_selecting_ucx_is_not_advised():
    place = site(crashes_off_ucx, LACKING, mpi_settings={})
    report = place.matrix()
    assert report.status == "critical" and "mpi-not-cuda-aware" in findings(report)
    assert report.summary.startswith("MPI's default path breaks")
    assert change_of(report) is None
    assert not any("OMPI_MCA_pml" in change for _, _, change in place.launches)


def test_a_built_in_ucx_gets_a_priced_fix_and_mpi_is_not_blamed():
    report = site(misses("driver"), BUILT_IN, latency=cache_costs(3)).matrix()
    assert report.status == "critical" and "mpi-not-cuda-aware" not in findings(report)
    assert change_of(report) == {"UCX_MEMTYPE_CACHE": "n"} and report.site_mpi.cured_by_fix
    assert report.recommendation.latency_ratio == 3


def test_a_sweep_clears_no_host():
    report = site(misses(), LACKING, hosts="aabbcc").matrix()
    assert {host.status for host in report.host_results} == {"unknown"}
    assert "no host is cleared" in report.summary
