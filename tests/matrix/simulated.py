"""A whole matrix run with no processes: a stand-in for the hub plays every pair of workers."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ucxdiag.axes import ALLOCATORS
from ucxdiag.cluster.hub import RankLost
from ucxdiag.cluster.messages import GuardAvailability, Survey
from ucxdiag.findings.baseline import BaselineFile
from ucxdiag.matrix.layout import lay_out
from ucxdiag.matrix.reporting import Reporter, collect_stack
from ucxdiag.matrix.resume import restore
from ucxdiag.matrix.run import MatrixRun
from ucxdiag.model.cell import Bandwidth
from ucxdiag.model.plan import Plan
from ucxdiag.model.settings import apply_variables
from ucxdiag.model.stack import Cuda, Gpu, Host, Mpi, Node, Setting, Ucx
from ucxdiag.model.worker_protocol import (
    Allocation,
    Connected,
    Outcome,
    ProtocolRow,
    ProtocolTable,
    Signal,
    Stage,
    Traffic,
    WorkerRecord,
)

OB1 = "Open MPI's ob1"
CONF = "/etc/ucx/ucx.conf"
GUARD_PATH = "/opt/ucxdiag/libguard.abi3.so"
DEFAULTS = {"UCX_MEMTYPE_CACHE": "y", "UCX_MEM_EVENTS": "yes", "UCX_TLS": "all"}
FORCING_UCX = {
    "OMPI_MCA_pml": "ucx",
    "OMPI_MCA_pml_ucx_tls": "any",
    "OMPI_MCA_pml_ucx_devices": "any",
}


class Run(NamedTuple):
    """One cell's turn in one pair of workers."""

    allocator: str
    operation: str
    #: What UCX and MPI would read: the defaults, the ucx.conf, the environment, then the change.
    settings: dict[str, str]
    path: str
    hosts: tuple[str, str]
    #: The plug-in with which srun started the pair, if it did.
    srun: str | None = None
    crowded: bool = False
    #: Whether UCX was asked to print its protocols.
    asked: bool = False
    #: The host's number for each side's GPU.
    gpus: tuple[int, ...] = ()

    @property
    def between_hosts(self):
        return self.hosts[0] != self.hosts[1]

    @property
    def cached(self):
        return self.settings["UCX_MEMTYPE_CACHE"] == "y" and self.settings["UCX_MEM_EVENTS"] != "no"

    @property
    def guarded(self):
        return self.settings.get("guard") == "preloaded"


def misses(*allocators):
    """A UCX whose hooks miss these."""
    return lambda run: "segfault" if run.allocator in allocators and run.cached else "pass"


def cache_costs(ratio):
    return lambda run: 300 if run.cached else round(300 * ratio)


@dataclass
class Site:
    #: Gives pass, segfault (in the buffer), corrupt, skipped, or abort or starve (as MPI starts).
    outcome: Callable[[Run], str] = field(default_factory=misses)
    latency: Callable[[Run], int] = field(default_factory=lambda: cache_costs(1))
    #: The protocol and lanes in UCX's table, if it prints one; and GB/s, where that is timed.
    route: Callable[[Run], tuple[str, str] | None] = lambda run: None
    bandwidth: Callable[[Run], float] = lambda run: 1
    environment: dict[str, str] = field(default_factory=dict)
    conf: dict[str, str] = field(default_factory=dict)
    #: The host of each rank.
    hosts: str = "aa"
    rdma: bool = False
    ucx: str = "1.22.0"
    vendor: str = "Open MPI"
    #: Other fields of the MPI library, and of the driver.
    mpi: dict = field(default_factory=dict)
    cuda: dict = field(default_factory=dict)
    #: The numbers of the GPUs that a rank can see, in its order, and the link between two GPUs.
    visible: Callable[[int], Sequence[int]] | None = None
    link: Callable[[int, int], str] = lambda one, other: "nvlink"
    mpi_settings: dict[str, str] = field(default_factory=lambda: dict(FORCING_UCX))
    #: The path that MPI takes when the matrix leaves it to choose.
    own_path: Callable[[dict[str, str]], str] = lambda settings: "UCX"
    control_fails: bool = True
    #: The line that the guard prints, where it is preloaded.
    guard_says: str = ""
    #: The frame in which a segfault happens.
    copier: str = "libuct.so.0(uct_mm_ep_am_short+0xd5)"
    #: The allocators, operation and change of each pair that was started outside the bare column.
    launches: list[tuple[list[str], str, dict]] = field(default_factory=list)

    def __post_init__(self):
        self.size, self.lost = len(self.hosts), {}
        self.surveys = {
            rank: Survey(
                host=self._host(name),
                variables={**self.environment, **self.mpi_settings},
                cpus=[rank],
                guard=GuardAvailability(path=GUARD_PATH),
            )
            for rank, name in enumerate(self.hosts)
        }
        if self.visible:
            installed = {number for rank in self.surveys for number in self.visible(rank)}
            for rank, survey in self.surveys.items():
                survey.host.cuda.gpus = [
                    self._gpu(survey.host.name, number, installed) for number in self.visible(rank)
                ]

    def _gpu(self, host, number, installed):
        def uuid(number):
            return f"0000000{number}-{ord(host):04x}"

        return Gpu(
            name="Simulated",
            memory_free=80 << 30,
            uuid=uuid(number),
            number=number,
            bus_id=f"0000:0{number}:00.0",
            links={uuid(other): self.link(number, other) for other in installed - {number}},
            has_nvlink=any(
                self.link(number, other) == "nvlink" for other in {*range(8)} - {number}
            ),
        )

    def matrix(self, preset="quick", *, resume=None, baseline=None, isolate=False, **axes):
        plan = Plan(preset=preset, transports=["mpi"], **axes)
        run = MatrixRun(plan, lay_out(plan), self, baseline and BaselineFile("old.json", baseline))
        if resume:
            restore("earlier.json", resume, run, collect_stack(self))
        asyncio.run(run.run(None, isolate=isolate))
        return Reporter(run).final(None)

    def get_host_name(self, rank):
        return self.hosts[rank]

    async def run(self, ranks, orders, change, timeout, hooks):
        order, change = orders[0], change.as_settings()
        if not order.tasks[0].cell.endswith("/bare"):
            self.launches.append(
                ([task.allocator for task in order.tasks], order.operation, change)
            )
        environment = apply_variables({**self.environment, **self.mpi_settings}, change)
        settings = {**DEFAULTS, **self.conf, **environment}
        path = "UCX" if order.require_ucx else self.own_path(settings)
        hosts = self.get_host_name(ranks[0]), self.get_host_name(ranks[1])
        gpus = tuple(
            self.surveys[rank].host.cuda.gpus[own.device].number
            for rank, own in zip(ranks, orders, strict=True)
        )
        plugin = order.step and order.step.plugin
        await asyncio.sleep(0)
        if order.measures:
            await hooks.wait_for_turn()
        if self.lost.keys() & ranks:
            raise RankLost("as simulated")
        record = WorkerRecord(rank=ranks[0], stage=Stage("teardown"), exit_code=0)
        for number, task in enumerate(order.tasks, 1):
            run = Run(
                task.allocator,
                order.operation,
                settings,
                path,
                hosts,
                plugin,
                order.shares_gpu,
                order.print_protocols,
                gpus,
            )
            if not self._play(record, task.cell, run, number << 30, order.measures == "bandwidth"):
                return [
                    record,
                    WorkerRecord(rank=ranks[1], stage=record.stage, stopped_for_peer=True),
                ]
        return [record, record]

    def _play(self, record, cell, run, address, timed):
        """Whether the worker lives on."""
        allocator = ALLOCATORS[run.allocator]
        provoked = run.settings.get("UCX_MEM_CUDA_HOOK_MODE") == "reloc" and self.control_fails
        missed = provoked and run.cached and allocator.missed_by_reloc and not run.guarded
        outcome = "segfault" if missed else self.outcome(run)
        record.guard_said = self.guard_says if run.guarded else ""
        if outcome == "starve":
            record.stage, record.exit_code = Stage("init"), 1
            record.log = "socket: Too many open files"
            return False
        if outcome == "abort":
            record.stage, record.exit_code = Stage("init"), 1
            return False
        record.connected = Connected(path=run.path, cache_active=run.cached, ucx_version=self.ucx)
        actual = "cuda" if allocator.on_gpu else "host"
        detected = "host" if outcome == "segfault" else actual
        record.allocations.append(Allocation(cell, address, 8, actual, detected))
        if outcome == "segfault":
            record.stage, record.signal = Stage("transfer", cell, 8), Signal(11, address)
            record.exit_code, record.frames = -11, [self.copier]
            return False
        latency = self.latency(run) if run.operation == "latency" else None
        reason = "" if outcome == "pass" else "as simulated"
        rate = self.bandwidth(run) if timed else 0
        speed = Bandwidth(size=8, median=rate, low=rate, high=rate) if timed else None
        record.outcomes.append(Outcome(cell, outcome, reason, bandwidth=speed, latency_ns=latency))
        if row := self.route(run):
            title = "remote memory read into" if run.operation == "get" else "tagged message from"
            record.tables.append(
                ProtocolTable(cell, f"{title} {actual}", [ProtocolRow(None, *row)])
            )
            record.traffic.append(Traffic(cell, 8, actual, [address]))
        return True

    def _host(self, name):
        settings = [
            Setting(
                name=variable,
                value=value,
                source="environment" if variable in self.environment else CONF,
                default=DEFAULTS.get(variable, "auto"),
                in_file=variable in self.conf,
                underneath=self.conf.get(variable) if variable in self.environment else None,
            )
            for variable, value in {**self.conf, **self.environment}.items()
            if variable.startswith("UCX_")
        ]
        return Host(
            name=name,
            ucx=Ucx(
                version=self.ucx,
                path="/opt/libucp.so",
                cuda_transports=True,
                settings=settings,
                transports=["self", "tcp", "posix", "cma", "cuda_copy", "cuda_ipc"],
                net_devices=["eth0", "eth1"],
            ),
            mpi=Mpi(
                vendor=self.vendor,
                path="/opt/libmpi.so",
                mpiexec="x",
                settings=self.mpi_settings,
                **self.mpi,
            ),
            cuda=Cuda(**{"gpus": [Gpu(name="Simulated", memory_free=80 << 30)], **self.cuda}),
            node=Node(rdma_devices=["mlx5_0"] if self.rdma else []),
        )


def off_ucx(outcome, **more):
    """A site whose MPI takes UCX only when told to."""

    def path(settings):
        return "UCX" if FORCING_UCX.items() <= settings.items() else OB1

    return Site(outcome, **{"mpi_settings": {}, "own_path": path, **more})


def crashes_off_ucx(run):
    return "segfault" if run.path != "UCX" and run.allocator != "host" else "pass"


def findings(report):
    return {found.id: found for found in report.findings}


def standings(report):
    return {one.name: one.standing for one in report.workarounds}


def change_of(report):
    advice = report.recommendation
    return advice.variables if advice and advice.verified else None
