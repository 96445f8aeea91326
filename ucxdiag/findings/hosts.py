"""Each host's result in a sweep, and how the hosts' stacks differ."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from ucxdiag.findings.catalogue import finding
from ucxdiag.findings.every_gpu import list_hosts_to_blame
from ucxdiag.model.cell import Cell
from ucxdiag.model.finding import Finding, Status
from ucxdiag.model.report import HostResult, Pair, Report
from ucxdiag.model.stack import Host, Stack
from ucxdiag.text import format_hostlist, format_hosts

#: The traits by which a stack is named.
VERSION_TRAITS = ("UCX", "MPI", "driver", "GPU")


def _list_site_cells(pair: Pair) -> list[Cell]:
    """Return the cells that the pair ran with the site's settings."""
    return [cell for cell in pair.cells if cell.site and cell.verdict != "skipped"]


def _map_ranks_to_hosts(pairs: Iterable[Pair]) -> dict[int, str]:
    return {rank: host for pair in pairs for rank, host in zip(pair.ranks, pair.hosts, strict=True)}


def plan_cross_checks(pairs: list[Pair]) -> list[tuple[int, int]]:
    """Return the further pairs of ranks that would show which side of a failing pair is at fault.

    Each rank of a pair that fails where other pairs pass gets a partner on a healthy host.
    """
    passes_somewhere = {
        cell.id for pair in pairs for cell in _list_site_cells(pair) if not cell.failed
    }
    failing = [
        pair
        for pair in pairs
        if any(cell.failed and cell.id in passes_somewhere for cell in _list_site_cells(pair))
    ]
    suspects = _map_ranks_to_hosts(failing)
    tested = _map_ranks_to_hosts(pair for pair in pairs if _list_site_cells(pair))
    failing_ranks = {pair.ranks for pair in failing}
    healthy = {host for pair in pairs if pair.ranks not in failing_ranks for host in pair.hosts}
    healthy -= {pair.hosts[0] for pair in failing if pair.hosts[0] == pair.hosts[1]}
    # A host that is in no failing pair at all is the better partner.
    healthy = (healthy - set(suspects.values())) or healthy
    partners = [rank for rank, host in tested.items() if host in healthy]
    formed = {frozenset(pair.ranks) for pair in pairs}
    checks = []
    for index, (rank, host) in enumerate(suspects.items()):
        # Each suspect begins at another partner, which spreads the checks over the healthy hosts.
        for offset in range(len(partners)):
            partner = partners[(index + offset) % len(partners)]
            if tested[partner] != host and frozenset((rank, partner)) not in formed:
                formed.add(frozenset((rank, partner)))
                checks.append((rank, partner))
                break
    return checks


def _assign_blame(
    pairs: list[Pair], known_failures: Mapping[str, str]
) -> dict[str, dict[str, Cell]]:
    """Return, by host and then by id, the failing cells for which each host is to blame.

    A rank is cleared of a failure by passing the same cell with a partner on another host.
    """
    cleared = {
        (rank, cell.id)
        for pair in pairs
        if pair.hosts[0] != pair.hosts[1]
        for cell in _list_site_cells(pair)
        if not cell.failed
        for rank in pair.ranks
    }
    fails_alone = {
        (pair.hosts[0], cell.id)
        for pair in pairs
        if pair.hosts[0] == pair.hosts[1]
        for cell in _list_site_cells(pair)
        if cell.failed
    }
    blamed: dict[str, dict[str, Cell]] = defaultdict(dict)
    for pair in pairs:
        for cell in _list_site_cells(pair):
            if cell.failed and cell.id not in known_failures:
                sides = zip(pair.ranks, pair.hosts, strict=True)
                suspects = [host for rank, host in sides if (rank, cell.id) not in cleared]
                # With no third host to try, a host that fails by itself explains the failure.
                suspects = [host for host in suspects if (host, cell.id) in fails_alone] or suspects
                # If both are cleared, the fault lies between them.
                for host in suspects or pair.hosts:
                    blamed[host].setdefault(cell.id, cell)
    return blamed


def find_partly_tested_hosts(pairs: list[Pair]) -> dict[str, str]:
    """Return the hosts that never ran one of the site's cells which others ran, with the reason."""
    ran = {
        (host, cell.id) for pair in pairs for cell in _list_site_cells(pair) for host in pair.hosts
    }
    ran_somewhere = {cell_id for _, cell_id in ran}
    return {
        host: f"{cell.id}: {cell.reason}"
        for pair in pairs
        for cell in pair.cells
        if cell.site and cell.id in ran_somewhere
        for host in pair.hosts
        if (host, cell.id) not in ran
    }


def judge_hosts(
    report: Report, lost: Iterable[str], unusable: Mapping[str, str]
) -> list[HostResult]:
    """Return a result for each host of a sweep. `unusable` has those that could run no cell."""
    blamed = _assign_blame(report.pairs, report.known_failures)
    for host, gpu_pair in list_hosts_to_blame(report):
        blamed[host][gpu_pair.cell.id] = gpu_pair.cell
    differing = describe_differences(report.stack.hosts)
    lost_hosts, partly_tested = set(lost), find_partly_tested_hosts(report.pairs)
    tested: set[str] = set()
    odd_pairs = (pair for pair in report.gpu_pairs if pair.is_slow or not pair.has_run)
    doubtful = {*partly_tested, *(host for pair in odd_pairs for host in pair.hosts)}
    for pair in report.pairs:
        cells = _list_site_cells(pair)
        if any(cell.on_gpu and cell.tested for cell in cells):
            tested.update(pair.hosts)
        if any(cell.has_slow_route for cell in cells):
            doubtful.update(pair.hosts)
    # A run that is incomplete for the loss of a host still has results for the other hosts.
    was_interrupted = not (report.complete or lost_hosts)
    results = []
    for name in dict.fromkeys([*(host.name for host in report.stack.hosts), *sorted(lost_hosts)]):
        failures = blamed.get(name, {})
        is_untested = name in unusable or name not in tested
        status: Status = "warning" if failures or name in doubtful else "ok"
        if any(cell.is_critical for cell in failures.values()):
            status = "critical"
        elif name in lost_hosts or is_untested or was_interrupted:
            status = "unknown"
        result = HostResult(name=name, status=status, differences=differing.get(name, []))
        result.failures = {cell_id: cell.verdict for cell_id, cell in failures.items()}
        if name in lost_hosts:
            result.state = "lost"
        elif is_untested:
            result.state = "untested"
        results.append(result)
    return results


def collect_traits(host: Host) -> dict[str, str]:
    """Return, by name, what has to be alike for two hosts or two runs to have the same stack."""
    driver = host.cuda.driver or "missing"
    return {
        "UCX": host.ucx.version or "missing",
        "UCX path": host.ucx.path or "missing",
        "UCX CUDA transports": "present" if host.ucx.cuda_transports else "missing",
        "UCX CUDA hooks": "present" if host.ucx.cuda_hooks else "missing",
        "MPI": f"{host.mpi.vendor} {host.mpi.version}" if host.mpi.vendor else "missing",
        "MPI path": host.mpi.path or "missing",
        **({"NIXL": f"{host.nixl.package} {host.nixl.version}"} if host.nixl else {}),
        "driver": f"{driver} (emulated)" if host.cuda.emulated else driver,
        "GPU": ", ".join(sorted({gpu.name for gpu in host.cuda.gpus})) or "missing",
        "GPU count": str(len(host.cuda.gpus)),
        **{setting.name: setting.value for setting in host.ucx.settings},
        **host.mpi.settings,
    }


def describe_differences(hosts: list[Host], only: Iterable[str] = ()) -> dict[str, list[str]]:
    """Return, by host name, a phrase for each trait that a host does not share with most hosts.

    `only` names the traits to compare. By default all of them are compared.
    """
    described = [(host.name, collect_traits(host)) for host in hosts]
    phrases: dict[str, list[str]] = defaultdict(list)
    for trait in only or dict.fromkeys(trait for _, values in described for trait in values):
        counts = Counter(values.get(trait, "unset") for _, values in described)
        usual = max(counts, key=counts.__getitem__, default=None)
        for name, values in described:
            if (value := values.get(trait, "unset")) != usual:
                phrases[name].append(f"{trait} {value} (others: {usual})")
    # A host has several entries if its ranks have different stacks, so a phrase can repeat.
    return {name: list(dict.fromkeys(repeated)) for name, repeated in phrases.items()}


def find_usual_stack(stack: Stack) -> Stack:
    """Return the libraries that most hosts have, as a stack that lists no hosts."""
    differing = describe_differences(stack.hosts, VERSION_TRAITS)
    usual = next((host for host in stack.hosts if differing and host.name not in differing), stack)
    return Stack(ucx=usual.ucx, mpi=usual.mpi, cuda=usual.cuda)


def find_differing_hosts(hosts: list[Host], unsafe: Iterable[str]) -> Iterator[Finding]:
    """Yield a finding if some hosts' stack differs. It is a note unless one of them is `unsafe`."""
    differing = describe_differences(hosts)
    alike: dict[str, list[str]] = defaultdict(list)
    for name, phrases in differing.items():
        alike["; ".join(phrases)].append(name)
    if alike:
        yield finding(
            "host-differs",
            # Hosts may rightly differ, for example in UCX_NET_DEVICES.
            severity="info" if differing.keys().isdisjoint(unsafe) else "warning",
            summary=f"The stack on {format_hosts(list(differing))} is not that of the other hosts.",
            evidence=[f"{format_hostlist(names)}: {phrases}" for phrases, names in alike.items()][
                :10
            ],
        )
