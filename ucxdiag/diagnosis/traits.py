"""What makes up a host's stack, and how a host differs from the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from ucxdiag.diagnosis.catalogue import finding
from ucxdiag.model.finding import Finding
from ucxdiag.model.hostlist import collapse
from ucxdiag.model.stack import Host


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
        "driver": f"{driver} (emulated)" if host.cuda.emulated else driver,
        "GPU": ", ".join(sorted({gpu.name for gpu in host.cuda.gpus})) or "missing",
        **{setting.name: setting.value for setting in host.ucx.settings},
        **host.mpi.settings,
    }


def differences(hosts: list[Host]) -> dict[str, list[str]]:
    """For each odd host, a phrase for each trait that it does not share with most."""
    described = [(host.name, traits(host)) for host in hosts]
    found: dict[str, dict[str, None]] = defaultdict(dict)
    for trait in dict.fromkeys(trait for _, values in described for trait in values):
        counts = Counter(values.get(trait, "unset") for _, values in described)
        usual = counts.most_common(1)[0][0]
        for name, values in described:
            if (value := values.get(trait, "unset")) != usual:
                found[name][f"{trait} {value} (others: {usual})"] = None
    return {name: list(phrases) for name, phrases in found.items()}


def difference_findings(hosts: list[Host]) -> Iterator[Finding]:
    alike: dict[str, list[str]] = defaultdict(list)
    for name, phrases in differences(hosts).items():
        alike["; ".join(phrases)].append(name)
    if alike:
        lines = [f"{collapse(names)}: {phrases}" for phrases, names in alike.items()]
        # Hosts may rightly differ, in UCX_NET_DEVICES for one. Their verdicts decide the status.
        yield finding("host-differs", severity="info", evidence=lines[:10])
