"""What an admin with many hosts and several stacks is told."""

import json
import re
from xml.etree import ElementTree

import pytest
from prometheus_client.parser import text_string_to_metric_families
from simulated import Site, cache_costs, crashes_off_ucx, findings, misses, off_ucx
from support import rows_labelled, verdict_line

from ucxdiag.axes import ALLOCATORS
from ucxdiag.cli import recommend, report

HOSTS = [f"gpu00{number}.example.org" for number in (1, 2, 3, 4) for _ in range(2)]
EDGES = [name for name, one in ALLOCATORS.items() if one.edge]


def sweep(*stale, everywhere=()):
    def outcome(run):
        return misses(*everywhere, *(["vmm"] if set(stale) & set(run.hosts) else []))(run)

    site = Site(outcome, hosts=HOSTS, latency=cache_costs(6))
    for survey in site.surveys.values():
        if survey.host.name in stale:
            survey.host.ucx.version = "1.16.0"
    return site.matrix()


@pytest.fixture(scope="module")
def one_stale():
    """It is rank 0's host, whose stack the report has at its top."""
    return sweep(HOSTS[0], everywhere=["pitched"])


@pytest.mark.parametrize(
    "command",
    [
        *(["report", "-f", name] for name in report.FORMATS),
        *(["recommend", "-f", name] for name in recommend.FORMATS),
    ],
)
def test_every_format_names_the_stale_host(command, one_stale, cli):
    assert "gpu001" in cli(*command, one_stale).out


def test_no_line_lays_one_hosts_fault_on_the_site(one_stale, cli):
    text = cli("report", one_stale).words
    assert "Stack: UCX 1.22.0" in text and "FAIL on that path, but only on gpu001" in text
    assert (
        "vmm on gpu001.example.org; pitched on every host." in text
        and "Common kinds of memory fail only on" in text
    )
    assert "Apply the verified fix" not in text and "Next Drain gpu001" in text[-300:]
    assert text.endswith("scontrol update nodename=gpu001 state=drain reason=ucxdiag")
    assert findings(one_stale)["host-differs"].severity == "warning"


def test_monitoring_singles_out_the_stale_host(one_stale, cli):
    families = text_string_to_metric_families(cli("report", one_stale, "-f", "prometheus").out)
    samples = [one for family in families for one in family.samples]
    flagged = [one.labels for one in samples if one.name == "ucxdiag_host_at_fault" and one.value]
    assert flagged == [{"host": HOSTS[0]}]
    tree = ElementTree.fromstring(cli("report", one_stale, "-f", "junit").out)
    assert [one.get("name") for one in tree.findall("*[@name='ucxdiag.hosts']/testcase")] == [
        HOSTS[0]
    ]


def test_the_list_to_drain_is_one_host_list_without_what_the_whole_site_shares(one_stale, cli):
    assert cli("report", "-f", "hosts", one_stale, sweep(HOSTS[2])).out == "gpu[001-002]\n"
    assert cli("report", "-f", "hosts", sweep()) == (0, "", "")
    assert cli("report", "-f", "hosts", sweep(everywhere=EDGES)) == (0, "", "")
    everyone = cli("report", "-f", "hosts", sweep(everywhere=["vmm"]))
    assert everyone.out == "" and "no host stands out" in everyone.err


def test_a_lost_host_and_one_without_a_gpu_are_drained(cli):
    site = Site(hosts=HOSTS)
    site.lost |= {2: "its supervisor died"}
    site.surveys[6].host.cuda.gpus = site.surveys[7].host.cuda.gpus = []
    assert cli("report", "-f", "hosts", site.matrix()).out == "gpu[002,004]\n"


def fails_on_third_host(run):
    return misses(*(["vmm"] if HOSTS[4] in run.hosts else []))(run)


def test_one_bad_host_does_not_hide_that_users_path_fails_on_the_others(cli):
    def outcome(run):
        return fails_on_third_host(run) if run.path == "UCX" else crashes_off_ucx(run)

    made = off_ucx(outcome, hosts=HOSTS).matrix()
    assert made.recommendation.set["OMPI_MCA_pml"] == "ucx"
    text = cli("report", made).words
    assert "so other hosts may need this" in text and "set it there alone" not in text
    assert "Draining may leave mpi-not-cuda-aware" in text.rpartition("Next ")[2]
    listed = cli("report", "-f", "hosts", made)
    assert listed.out == "gpu003\n" and "mpi-not-cuda-aware" in listed.err
    rows = cli("report", made, sweep()).out.splitlines()
    assert next(row for row in rows if row.startswith("report") and "CRIT" in row).endswith("site")


def test_a_host_without_a_gpu_does_not_hide_what_all_the_others_fail(cli):
    site = Site(misses("vmm"), hosts=HOSTS)
    site.surveys[6].host.cuda.gpus = site.surveys[7].host.cuda.gpus = []
    step = rows_labelled("Next", cli("report", site.matrix()).out)
    assert step.startswith("Drain gpu004") and "Draining may leave memtype-misdetect" in step


def test_what_is_said_of_some_hosts_to_drain_is_not_said_of_all(cli):
    site = Site(fails_on_third_host, hosts=HOSTS)
    site.surveys[6].host.cuda.gpus = site.surveys[7].host.cuda.gpus = []
    text = cli("report", site.matrix()).words
    assert "The stack on gpu004.example.org differs: GPU missing" in text
    assert "Of the hosts that were tested, it is needed only on gpu003" in text
    assert "Draining may leave" not in text


@pytest.fixture(scope="module")
def stacks(one_stale):
    return [Site().matrix(), Site(misses("pitched"), cache_costs(6)).matrix(), one_stale]


def test_several_reports_make_one_table_with_the_worst_first(stacks, cli):
    lines = cli("report", *stacks).out.splitlines()
    rows = [line.split() for line in lines if line.startswith("report")][1:]
    assert [(row[0], row[1], row[-1]) for row in rows] == [
        ("report3", "CRITICAL", "drain"),
        ("report2", "WARNING", "opt-in"),
        ("report1", "OK", "-"),
    ]
    assert verdict_line("\n".join(lines)) == "CRITICAL: 1 critical, 1 warning, 1 ok of 3 stacks"
    assert max(map(len, lines)) <= 80


def test_the_table_ends_with_the_worst_reports_own_next_step(stacks, cli):
    healthy, with_fix, _ = stacks
    assert cli("report", healthy, Site().matrix()).words.endswith("Next Nothing needs to change.")
    step = rows_labelled("Next", cli("report", healthy, with_fix).out)
    assert re.fullmatch(
        r"Start with report2. ucxdiag recommend \S+/report2.json --format lmod", step
    )


@pytest.mark.parametrize("name", [name for name in report.FORMATS if name != "hosts"])
def test_every_format_takes_several_reports(name, stacks, cli):
    text = cli("report", *stacks, "-f", name).out
    assert all(word in text for word in ("report1", "report2", "report3", "gpu001"))
    assert "gpu001" not in cli("report", *stacks, "-f", name, "--redact").out


def test_the_table_can_be_read_by_programs(stacks, cli):
    rows = json.loads(cli("report", *stacks, "-f", "json").out)["reports"]
    assert [row["status"] for row in rows] == ["ok", "warning", "critical"]
    families = text_string_to_metric_families(cli("report", *stacks, "-f", "prometheus").out)
    (status,) = (family.samples for family in families if family.name == "ucxdiag_status")
    assert {one.labels["report"]: one.value for one in status} == {
        "report1": 0,
        "report2": 1,
        "report3": 2,
    }
