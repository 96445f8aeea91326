"""Each RDMA adapter is tested alone, and the one that fails or goes unused is named."""

import pytest
from command_support import ucxdiag
from msgspec import json
from simulated import Site, findings

from ucxdiag.model import tls
from ucxdiag.model.stack import Setting
from ucxdiag.render.adapters import list_adapter_lines

PORTS = ["mlx5_0:1", "mlx5_1:1", "mlx5_2:1"]
DIRECT = "zero-copy read from remote"


def alone_on(run):
    """Return the port that a run was confined to, if it is the test of an adapter."""
    return run.settings.get("UCX_NET_DEVICES") if "ib" in run.settings["UCX_TLS"] else None


def build(hosts="ab", broken=lambda run, port: False, rails=2, ports=PORTS, **more):
    def route(run):
        if not (run.between_hosts or alone_on(run)):
            return DIRECT, "cuda_ipc/cuda"
        used = [alone_on(run)] if alone_on(run) else ports[:rails]
        return DIRECT, " and ".join(f"50% on rc_mlx5/{port}" for port in used)

    def outcome(run):
        return "corrupt" if alone_on(run) and broken(run, alone_on(run)) else "pass"

    site = Site(**{"outcome": outcome, "route": route, "hosts": hosts, "rdma": True, **more})
    for survey in site.surveys.values():
        survey.host.node.rdma_ports = dict.fromkeys(ports, "ACTIVE")
        survey.host.node.rdma_rates = dict.fromkeys(ports, 400)
        survey.host.ucx.net_devices = list(ports)
    return site


def hosts_called(site, names):
    return [survey.host for survey in site.surveys.values() if survey.host.name in names]


def run(site, **more):
    return site.matrix(allocators=["host", "driver"], operations=["send"], **more)


def in_state(report, state):
    return {(one.host, one.port) for one in report.adapters if one.state == state}


def ports_tested(site):
    return [change["UCX_NET_DEVICES"] for _, _, change in site.launches if "UCX_TLS" in change]


def test_sound_adapters_take_one_launch_for_every_two_hosts():
    site = build("aabbccdd", ports=[f"mlx5_{number}:1" for number in range(8)])
    report = run(site)
    assert report.status == "ok"
    assert len(in_state(report, "works")) == 32
    assert len(ports_tested(site)) == 16
    assert all(one.carries_gpu_memory and one.peer != one.host for one in report.adapters)


def test_the_adapters_that_ucx_has_no_need_of_are_named_without_a_warning():
    report = run(build())
    assert report.status == "ok"
    assert list_adapter_lines(report)[-1] == "Not chosen by UCX in this run: mlx5_2:1 on a,b."


def test_one_host_tests_its_adapters_and_says_that_no_cable_was():
    assert list_adapter_lines(run(build("aa"))) == [
        "Works within the host, cable not tested: mlx5_0:1, mlx5_1:1, mlx5_2:1."
    ]


@pytest.mark.parametrize("hosts", ["abc", "abcd", "aabbccddee"])
@pytest.mark.parametrize("culprit", "abc")
def test_a_sweep_names_the_one_host_whose_adapter_fails(hosts, culprit):
    report = run(build(hosts, lambda run, port: port == PORTS[2] and culprit in run.hosts))
    assert in_state(report, "fails") == {(culprit, PORTS[2])}
    assert report.status == "critical"
    assert findings(report)["adapter-fails"].summary == f"Sends through mlx5_2:1 on {culprit} fail."
    assert (report.next_step.kind, report.next_step.hosts) == ("drain-hosts", [culprit])


def test_a_fault_between_two_sound_adapters_is_not_forgotten():
    report = run(build("abcd", lambda run, port: port == PORTS[2] and set(run.hosts) == {"a", "b"}))
    assert (report.status, in_state(report, "fails")) == ("warning", set())
    assert "on a: it works with another host, but not with b" in report.findings[0].evidence[0]


def test_the_ucx_inside_nixls_wheel_is_called_through_nixl():
    site = build("aa", route=lambda run: None)
    for host in hosts_called(site, "a"):
        host.ucx.origin = "nixl"
    assert {one.cell.partition("/")[0] for one in run(site).adapters} == {"nixl"}


def test_two_hosts_cannot_tell_which_end_fails():
    report = run(build("ab", lambda run, port: port == PORTS[2]))
    assert "may lie at either end" in findings(report)["adapter-fails"].summary


def test_an_adapter_that_carries_only_host_memory_fails():
    report = run(build("aa", lambda run, port: port == PORTS[1] and run.allocator != "host"))
    assert report.status == "critical"
    assert "host memory arrives, but GPU" in findings(report)["adapter-fails"].evidence[0]


def test_an_adapter_that_fails_only_once_is_a_warning():
    failures = iter([True])
    report = run(build("aa", lambda run, port: port == PORTS[1] and next(failures, False)))
    assert report.status == "warning"
    assert "failed once" in findings(report)["not-tested"].evidence[0]


def test_a_failing_management_port_is_only_a_warning():
    site = build("ab", lambda run, port: port == PORTS[2])
    for host in hosts_called(site, "ab"):
        host.node.rdma_rates[PORTS[2]] = 25
    assert run(site).status == "warning"


def test_data_that_goes_round_the_adapter_does_not_vouch_for_it():
    report = run(build("aa", route=lambda run: (DIRECT, "cuda_ipc/cuda")))
    assert report.status == "warning"
    assert len(in_state(report, "untested")) == 3


@pytest.mark.parametrize(
    ("value", "tested"),
    [
        ("mlx5_0:1,mlx5_1:1", PORTS[:2]),
        ("mlx5_[0-1]", PORTS[:2]),
        ("^mlx5_2:1", PORTS[:2]),
        ("eth0", []),
    ],
)
def test_an_adapter_that_the_site_leaves_out_is_left_alone(value, tested):
    site = build("ab", lambda run, port: port == PORTS[2], environment={"UCX_NET_DEVICES": value})
    report = run(site)
    assert (report.status, ports_tested(site)) == ("ok", tested)
    assert ("a", PORTS[2]) in in_state(report, "left-out")


def test_ranks_with_an_adapter_each_have_all_of_those_tested():
    site = build("aabb", rails=1)
    for rank, survey in site.surveys.items():
        own = Setting(name="UCX_NET_DEVICES", value=PORTS[rank % 2], source="environment")
        survey.host.ucx.settings.append(own)
    assert "adapter-unused" not in findings(run(site))
    assert sorted(ports_tested(site)) == PORTS[:2]


@pytest.mark.parametrize(
    ("down_on", "environment", "status"),
    [
        ("abc", {}, "ok"),
        ("b", {}, "warning"),
        ("abc", {"UCX_NET_DEVICES": "mlx5_[0-2]"}, "warning"),
    ],
)
def test_a_link_that_is_down_counts_if_it_is_expected_to_be_up(down_on, environment, status):
    site = build("abc", environment=environment)
    for host in hosts_called(site, down_on):
        host.node.rdma_ports[PORTS[2]] = "DOWN"
    report = run(site)
    assert report.status == status
    assert in_state(report, "down") == {(name, PORTS[2]) for name in down_on}
    assert {host.name for host in report.host_results if host.status != "ok"} <= set(down_on)


@pytest.mark.parametrize(
    ("hosts", "rate", "status"), [("aa", 400, "ok"), ("ab", 400, "warning"), ("ab", 25, "ok")]
)
def test_a_fast_adapter_that_ucx_cannot_open_counts_between_hosts(hosts, rate, status):
    site = build(hosts)
    for host in hosts_called(site, hosts):
        host.ucx.net_devices.remove(PORTS[2])
        host.node.rdma_rates[PORTS[2]] = rate
    report = run(site)
    assert report.status == status
    assert findings(report)["adapter-unused"].summary.startswith("UCX cannot use mlx5_2:1")


def test_an_adapter_that_has_vanished_is_named_if_the_site_asks_for_it():
    report = run(build("aa", environment={"UCX_NET_DEVICES": "mlx5_0:1,mlx5_7:1"}))
    assert (report.status, in_state(report, "unavailable")) == ("warning", {("a", "mlx5_7:1")})


@pytest.mark.parametrize(
    ("environment", "status"), [({}, "warning"), ({"UCX_MAX_RNDV_RAILS": "1"}, "ok")]
)
def test_a_rail_that_ucx_should_use_and_does_not_is_a_warning(environment, status):
    report = run(build(rails=1, ports=PORTS[:2], environment=environment))
    assert report.status == status
    if status != "ok":
        assert "went through mlx5_1:1 on a,b." in findings(report)["adapter-unused"].summary


def test_a_baseline_accepts_one_adapters_failure_and_not_anothers():
    old = run(build("aa", lambda run, port: port == PORTS[2]))
    assert run(build("aa", lambda run, port: port == PORTS[2]), baseline=old).status == "ok"
    assert run(build("aa", lambda run, port: port != PORTS[0]), baseline=old).status == "critical"


@pytest.mark.parametrize("links", [{PORTS[2]: "DOWN"}, {}], ids=["down", "gone"])
def test_an_adapter_that_worked_in_the_baseline_is_missed(links):
    site = build("aa", ports=PORTS[:2])
    for host in hosts_called(site, "a"):
        host.node.rdma_ports |= links
    report = run(site, baseline=run(build("aa")))
    assert (report.status, report.baseline.summary) == ("warning", "No longer working: mlx5_2:1.")


@pytest.mark.parametrize("form", ["text", "markdown", "html", "junit"])
def test_every_format_names_the_failing_adapter(form, tmp_path):
    report = run(build("abc", lambda run, port: port == PORTS[2] and "b" in run.hosts))
    (tmp_path / "report.json").write_bytes(json.encode(report))
    done = ucxdiag("report", "report.json", "--format", form, cwd=tmp_path)
    assert "Sends through mlx5_2:1 on b fail" in " ".join(done.stdout.split()), done.stderr


@pytest.mark.parametrize(
    ("value", "kept"),
    [
        ("all", "ib,cuda_copy"),
        ("rc_x,ud:aux,sm,cuda,tcp", "rc_x,ud:aux,cuda_copy"),
        ("^dc,tcp", "^dc,tcp,sm,cuda_ipc"),
        ("^cuda_copy", "^sm,tcp,cuda_ipc"),
        ("rc_verbs,tcp", "rc_verbs,ud:aux,cuda_copy"),
        ("^ib", None),
        ("tcp,sm,cuda,gdr_copy", None),
    ],
)
def test_an_adapter_is_tested_with_the_sites_own_rdma_transports(value, kept):
    assert tls.keep_only_rdma(value) == kept
