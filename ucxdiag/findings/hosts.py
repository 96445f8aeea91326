"""Which hosts of a sweep are at fault, and how their stacks differ."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping

from ucxdiag.findings.catalogue import finding
from ucxdiag.model.cell import Cell
from ucxdiag.model.finding import Finding, Status
from ucxdiag.model.report import HostResult, Pair, Report
from ucxdiag.model.stack import Host, Stack
from ucxdiag.text import collapse, host_words

#: The traits by which a stack is named.
VERSIONS = ("UCX", "MPI", "driver", "GPU")


def _site_cells(pair: Pair) -> Iterator[Cell]:
    return (cell for cell in pair.cells if cell.site and cell.verdict != "skipped")


def _hosts_by_rank(pairs: Iterable[Pair]) -> dict[int, str]:
    return {rank: host for pair in pairs for rank, host in zip(pair.ranks, pair.hosts, strict=True)}


def cross_checks(pairs: list[Pair]) -> list[tuple[int, int]]:
    """Each side of a pair that fails where others pass, with a rank of a healthy host."""
    passes_somewhere = {cell.id for pair in pairs for cell in _site_cells(pair) if not cell.failed}
    odd = [
        pair
        for pair in pairs
        if any(cell.failed and cell.id in passes_somewhere for cell in _site_cells(pair))
    ]
    suspects = _hosts_by_rank(odd)
    members = _hosts_by_rank(pair for pair in pairs if any(_site_cells(pair)))
    odd_ranks = {pair.ranks for pair in odd}
    sound = {host for pair in pairs if pair.ranks not in odd_ranks for host in pair.hosts}
    sound -= {pair.hosts[0] for pair in odd if pair.hosts[0] == pair.hosts[1]}
    # A host that is in no failing pair at all is the better witness.
    sound = (sound - set(suspects.values())) or sound
    witnesses = [rank for rank, host in members.items() if host in sound]
    known = {frozenset(pair.ranks) for pair in pairs}
    checks = []
    for index, (rank, host) in enumerate(suspects.items()):
        turns = (witnesses[(index + step) % len(witnesses)] for step in range(len(witnesses)))
        others = (
            one for one in turns if members[one] != host and frozenset((rank, one)) not in known
        )
        if (witness := next(others, None)) is not None:
            known.add(frozenset((rank, witness)))
            checks.append((rank, witness))
    return checks


def _blame(pairs: list[Pair], excused: Mapping[str, str]) -> dict[str, dict[str, Cell]]:
    """A host is cleared of a failure across hosts by passing that cell with another partner."""
    cleared = {
        (rank, cell.id)
        for pair in pairs
        if pair.hosts[0] != pair.hosts[1]
        for cell in _site_cells(pair)
        if not cell.failed
        for rank in pair.ranks
    }
    at_home = {
        (pair.hosts[0], cell.id)
        for pair in pairs
        if pair.hosts[0] == pair.hosts[1]
        for cell in _site_cells(pair)
        if cell.failed
    }
    blamed: dict[str, dict[str, Cell]] = defaultdict(dict)
    for pair in pairs:
        for cell in _site_cells(pair):
            if cell.failed and cell.id not in excused:
                sides = zip(pair.ranks, pair.hosts, strict=True)
                guilty = [host for rank, host in sides if (rank, cell.id) not in cleared]
                # With no third host to ask, a host that fails by itself explains the failure.
                guilty = [host for host in guilty if (host, cell.id) in at_home] or guilty
                # Where both are cleared, the fault lies between them.
                for host in guilty or pair.hosts:
                    blamed[host].setdefault(cell.id, cell)
    return blamed


def partly_tested(pairs: list[Pair]) -> dict[str, str]:
    """Hosts that never ran one of the site's cells which others did, with the reason."""
    ran = {(host, cell.id) for pair in pairs for cell in _site_cells(pair) for host in pair.hosts}
    possible = {key for _, key in ran}
    return {
        host: f"{cell.id}: {cell.reason}"
        for pair in pairs
        for cell in pair.cells
        if cell.site and cell.id in possible
        for host in pair.hosts
        if (host, cell.id) not in ran
    }


def host_results(report: Report, lost: Iterable[str], unfit: Mapping[str, str]) -> list[HostResult]:
    blamed, odd = _blame(report.pairs, report.known_failures), differences(report.stack.hosts)
    tested = {
        host
        for pair in report.pairs
        if any(cell.on_gpu and cell.tested for cell in _site_cells(pair))
        for host in pair.hosts
    }
    gone, gaps = set(lost), partly_tested(report.pairs)
    slow = {
        host
        for pair in report.pairs
        for cell in _site_cells(pair)
        if cell.has_slow_route
        for host in pair.hosts
    }
    results = []
    for name in dict.fromkeys([*(host.name for host in report.stack.hosts), *sorted(gone)]):
        failures = blamed.get(name, {})
        status: Status = "warning" if failures or name in gaps or name in slow else "ok"
        if any(cell.core for cell in failures.values()):
            status = "critical"
        elif name in gone or name in unfit or name not in tested or not (report.complete or gone):
            status = "unknown"
        result = HostResult(name=name, status=status, differences=odd.get(name, []))
        result.failures = {key: cell.verdict for key, cell in failures.items()}
        if name in gone:
            result.state = "lost"
        elif name in unfit or name not in tested:
            result.state = "untested"
        results.append(result)
    return results


def traits(host: Host) -> dict[str, str]:
    """What has to be alike for two hosts, or two runs, to have the same stack."""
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
        **{setting.name: setting.value for setting in host.ucx.settings},
        **host.mpi.settings,
    }


def differences(hosts: list[Host], only: Iterable[str] = ()) -> dict[str, list[str]]:
    """For each odd host, a phrase for each trait that it does not share with most."""
    described = [(host.name, traits(host)) for host in hosts]
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for trait in only or dict.fromkeys(trait for _, values in described for trait in values):
        counts = Counter(values.get(trait, "unset") for _, values in described)
        usual = max(counts, key=counts.__getitem__, default=None)
        for name, values in described:
            if (value := values.get(trait, "unset")) != usual:
                found[name][f"{trait} {value} (others: {usual})"] = None
    return {name: list(phrases) for name, phrases in found.items()}


def usual_stack(stack: Stack) -> Stack:
    """With the libraries of most hosts instead of the first rank's, and with no hosts."""
    odd = differences(stack.hosts, VERSIONS)
    usual = next((host for host in stack.hosts if odd and host.name not in odd), stack)
    return Stack(ucx=usual.ucx, mpi=usual.mpi, cuda=usual.cuda)


def difference_findings(hosts: list[Host], failing: Iterable[str]) -> Iterator[Finding]:
    """`failing` are the hosts that fail where others do not."""
    odd = differences(hosts)
    alike: dict[str, list[str]] = defaultdict(list)
    for name, phrases in odd.items():
        alike["; ".join(phrases)].append(name)
    if alike:
        yield finding(
            "host-differs",
            # Hosts may rightly differ, in UCX_NET_DEVICES for one.
            severity="info" if odd.keys().isdisjoint(failing) else "warning",
            summary=f"The stack on {host_words(list(odd))} is not that of the other hosts.",
            evidence=[f"{collapse(names)}: {phrases}" for phrases, names in alike.items()][:10],
        )
