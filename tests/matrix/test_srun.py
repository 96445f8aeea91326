"""Start-up by srun is judged by real steps, and blamed only for what mpiexec does not share."""

from simulated import Site, findings, misses

from ucxdiag.cluster.messages import SlurmTask
from ucxdiag.findings.differences import compare_reports


def under_srun(outcome, plugin="pmix"):
    site = Site(outcome, hosts="ab")
    for survey in site.surveys.values():
        survey.slurm = SlurmTask(survey.host.name, plugin)
    return site.matrix()


def test_a_start_that_breaks_is_a_regression_and_comes_before_a_lesser_fix():
    edge = misses("pitched")
    broken = under_srun(lambda run: "abort" if run.srun else edge(run))
    assert broken.status == "critical" and broken.recommendation.variables
    assert "srun --mpi=list" in broken.findings[broken.next_step.finding_index].next_step
    assert compare_reports(under_srun(edge), broken).status == "critical"


def test_an_mpi_that_starts_nowhere_is_not_sruns_fault():
    report = under_srun(lambda run: "abort")
    assert report.status == "unknown" and "srun-start-failed" not in findings(report)


def test_without_a_plug_in_one_that_works_is_enough_and_none_is_a_warning():
    assert under_srun(lambda run: "abort" if run.srun == "pmix" else "pass", None).status == "ok"
    report = under_srun(lambda run: "abort" if run.srun else "pass", None)
    assert findings(report)["srun-start-failed"].severity == "warning"


def test_a_crash_under_srun_alone_is_critical():
    report = under_srun(lambda run: misses("vmm")(run) if run.srun else "pass")
    assert report.status == "critical" and "(vmm)" in findings(report)["srun-differs"].summary
    assert compare_reports(under_srun(misses()), report).status == "critical"
    assert "srun-differs" not in findings(under_srun(misses("vmm")))


def test_a_fix_that_does_not_hold_under_srun_is_said_not_to():
    def outcome(run):
        return "segfault" if run.allocator == "pitched" and (run.cached or run.srun) else "pass"

    assert "with the fix" in findings(under_srun(outcome))["srun-differs"].summary
