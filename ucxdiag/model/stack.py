"""What is installed and configured on a host."""

from typing import Literal, TypeAlias

from msgspec import Struct, field

from ucxdiag.model.gpus import Link, format_uuid
from ucxdiag.model.releases import Release, parse_release

ComputeMode: TypeAlias = Literal["default", "exclusive-process", "prohibited"]
#: The `source` of a setting that comes from a variable, and not from a ucx.conf.
ENVIRONMENT = "environment"


class Problem(Struct, frozen=True):
    """Why UCX, MPI or CUDA cannot be used. Neither text ends in a full stop."""

    cause: str
    remedy: str = ""
    #: Whether the library is not there at all, as opposed to broken.
    absent: bool = False
    #: Whether the cause begins with a name, which keeps its case at the start of a sentence.
    keeps_case: bool = False

    @property
    def cause_sentence(self) -> str:
        """The cause, with a capital letter and a full stop."""
        first = self.cause[:1] if self.keeps_case else self.cause[:1].upper()
        return f"{first}{self.cause[1:]}."

    @property
    def sentences(self) -> str:
        """The cause and then the remedy, if there is one, as a sentence each."""
        return f"{self.cause_sentence} {self.remedy}." if self.remedy else self.cause_sentence


class Setting(Struct, kw_only=True):
    """A variable that the site has set. Only for UCX's is more known than the value."""

    name: str
    value: str
    #: ENVIRONMENT, or the path of the ucx.conf whose value counts.
    source: str
    #: UCX's built-in default; None where this UCX has no such setting.
    default: str | None = None
    #: "unknown" and "invalid" have no effect. "fatal" is an invalid value that stops ucp_init, or
    #: the transport that reads it.
    state: Literal["effective", "unknown", "invalid", "fatal"] = "effective"
    #: Whether a ucx.conf would still set it if the environment did not.
    in_file: bool = False
    #: The value that a ucx.conf of lower priority would give it, if `source` did not set it.
    underneath: str | None = None
    #: Whether it is tuning for this CPU from the ucx.conf that comes with UCX, and not the site's.
    shipped: bool = False
    #: The value that such tuning would give it, if the site did not override that.
    shipped_value: str | None = None
    #: UCX's name for the part of it that reads the setting: "UCP context", "TCP transport".
    reader: str = ""
    #: For a value that UCX rejects, the syntax that it wants.
    expected: str = ""
    #: Any other reason why UCX does not read it as meant: "the quotes are part of the value".
    note: str = ""

    @property
    def from_file(self) -> bool:
        """Whether the value comes from a ucx.conf, and not from the environment."""
        return self.source != ENVIRONMENT

    @property
    def has_effect(self) -> bool:
        """Whether UCX acts on it, be it by obeying it or by refusing to start."""
        return self.state in ("effective", "fatal")

    @property
    def is_deprecated(self) -> bool:
        """Whether UCX still lists the setting in one of its tables, but ignores it."""
        return self.state == "unknown" and bool(self.reader)


class Ucx(Struct, kw_only=True):
    """One installation of UCX, with the site's settings for it."""

    #: None where no UCX loads; `problem` then says why, as it does where one loads only in part.
    version: str | None = None
    #: The real path of libucp.
    path: str | None = None
    problem: str | None = None
    problem_parts: Problem | None = None
    #: What led to this copy: MPI loads it, the linker finds it, only the libucx wheel has one,
    #: or it is inside NIXL's wheel.
    origin: Literal["mpi", "linker", "wheel", "nixl"] | None = None
    #: Whether each half of CUDA support loads: transports (libuct_cuda) and hooks (libucm_cuda).
    cuda_transports: bool | None = None
    cuda_hooks: bool | None = None
    #: Why a half does not load, and the remedy if it is not simply to load a complete UCX.
    cuda_problem: str | None = None
    cuda_remedy: str | None = None
    #: Whether the hooks, once loaded, could be put on this driver.
    cuda_hooks_install: bool | None = None
    #: For a release that is newer than ucxdiag knows, how "cache" and "transports" each failed the
    #: self-check, or "" where they passed.
    self_check: dict[str, str] = {}
    #: Real paths of UCX's core libraries and of the modules that it loads.
    libraries: list[str] = []
    #: Real paths of the other libucp files on LD_LIBRARY_PATH.
    other_copies: list[str] = []
    #: The libucx wheel's libucp, where UCXX and ucx-py would load that instead.
    wheel_copy: str | None = None
    settings: list[Setting] = []
    config_files: list[str] = []
    #: The transports and the network devices that it can open here; None if it was not asked.
    transports: list[str] | None = None
    net_devices: list[str] | None = None

    @property
    def release(self) -> Release:
        """The version as numbers, for the facts in releases.py. Empty where no UCX loads."""
        return parse_release(self.version)

    def turns_off(self, name: str) -> bool:
        """Whether the site sets that variable to a value which UCX reads as off."""
        setting = self.effective_setting(name)
        return setting is not None and setting.value.lower() in ("n", "no", "0", "off")

    def effective_setting(self, name: str) -> Setting | None:
        """Return the site's setting of that name, provided that UCX honours it."""
        effective = (setting for setting in self.settings if setting.state == "effective")
        return next((setting for setting in effective if setting.name == name), None)


class Mpi(Struct, kw_only=True):
    """The MPI library that a program would load."""

    #: "Open MPI", "MPICH" or another library's own name; None where none loads.
    vendor: str | None = None
    version: str | None = None
    path: str | None = None
    problem: str | None = None
    problem_parts: Problem | None = None
    #: How this library, or its UCX, differs from the launcher's or the loaded modules'.
    mismatches: list[Problem] = []
    #: Whether ucxdiag's own search found it, so that mpi4py by itself might load another or none.
    searched: bool = False
    #: The launcher that belongs to this library.
    mpiexec: str | None = None
    #: Whether it was built with UCX support; None where that cannot be told without starting it.
    has_ucx: bool | None = None
    #: Why its UCX component does not load, where it has one.
    ucx_problem: str | None = None
    #: Whether its UCX is linked into it, so that no libucp of the site's is used or can be watched.
    ucx_built_in: bool = False
    #: The site's variables that choose MPI's path or switch its GPU support.
    settings: dict[str, str] = {}

    @property
    def names(self) -> list[str]:
        """Its vendor's name as a list, which is empty where no MPI loads."""
        return [self.vendor] if self.vendor else []


class Server(Struct, kw_only=True):
    """An installed inference server that uses NIXL."""

    #: "vLLM" or "SGLang".
    name: str
    version: str | None = None
    #: The UCX variables that its source sets. A value is null if it depends on how the server runs.
    variables: dict[str, str | None] = {}
    #: Whether all the source that matters could be read.
    is_read: bool = True

    def __str__(self) -> str:
        return f"{self.name} {self.version}" if self.version else self.name


class Nixl(Struct, kw_only=True):
    """The installed NIXL package."""

    #: The module that `import nixl` stands for: "nixl_cu12".
    package: str = ""
    version: str | None = None
    #: The UCX inside its wheel. None where it was built against one outside.
    ucx: Ucx | None = None
    problem: str | None = None
    servers: list[Server] = []


class Gpu(Struct, kw_only=True):
    """One GPU or MIG instance."""

    name: str
    #: In bytes. Free memory is 0 where NVML cannot tell.
    memory_total: int = 0
    memory_free: int = 0
    uuid: str = ""
    #: In "exclusive-process" mode only one process at a time gets a context, unless MPS is on.
    compute_mode: ComputeMode = "default"
    #: The positions, among the visible GPUs, of those whose memory it can access.
    peers: list[int] = []
    #: Its number in NVML and nvidia-smi, which CUDA_VISIBLE_DEVICES does not change.
    number: int | None = None
    bus_id: str = ""
    #: Its link to each other GPU that NVML shows, by UUID. NVML shows hidden GPUs too, except
    #: those that a cgroup or a container keeps from this process.
    links: dict[str, Link] = {}
    #: Whether one of its NVLinks is up, whatever is at the other end.
    has_nvlink: bool = False

    @property
    def full_uuid(self) -> str:
        """Its UUID as nvidia-smi prints it."""
        return format_uuid(self.uuid, is_mig=self.is_mig)

    @property
    def is_mig(self) -> bool:
        """Whether it is a MIG instance, which cannot share memory with another."""
        return "MIG" in self.name


class Cuda(Struct, kw_only=True):
    """The CUDA driver and runtime, and the GPUs that they show."""

    #: The kernel driver's version, and the CUDA version that it supports.
    driver: str | None = None
    version: str | None = None
    #: Real paths of libcuda and libcudart.
    path: str | None = None
    runtime_path: str | None = None
    #: The GPUs that this process may use; where there is none, `problem` says why.
    gpus: list[Gpu] = []
    problem: str | None = None
    problem_parts: Problem | None = None
    emulated: bool = False
    #: Whether processes reach the GPUs through NVIDIA's Multi-Process Service.
    mps: bool = False

    @property
    def exclusive(self) -> bool:
        """Whether some GPU takes only one process at a time."""
        return not self.mps and any(gpu.compute_mode == "exclusive-process" for gpu in self.gpus)


class Node(Struct, kw_only=True):
    """What the kernel offers to UCX."""

    #: Each as `mlx5_0 (MT4123, firmware 20.31.1014)`.
    rdma_devices: list[str] = []
    #: Each by its name alone: `mlx5_0`.
    rdma_names: list[str] = []
    #: The state of each port, such as `mlx5_0:1`: ACTIVE, DOWN, INIT or ARMED.
    rdma_ports: dict[str, str] = {}
    #: The speed of each active port's link, in Gb/s.
    rdma_rates: dict[str, float] = {}
    interfaces: list[str] = []
    #: The interfaces that UCX does not use, each with the reason.
    idle_interfaces: dict[str, str] = {}
    #: The loaded module that lets an RDMA device reach GPU memory, if there is one.
    peermem: str | None = None
    #: Whether the RDMA stack lists such a module, which is all that older UCX releases look for.
    peer_registered: bool = False
    #: Whether the kernel and NVIDIA's driver are of the kinds that can use dma-buf instead.
    dmabuf: bool = False
    gdrdrv: bool = False
    #: The limit on locked memory in bytes; None for unlimited.
    memlock: int | None = None
    #: Whether this process may exceed the limit, as root may. It then says little about a job's.
    memlock_waived: bool = False
    #: /dev/shm in bytes; None where it is missing or has no limit.
    shm_total: int | None = None
    shm_free: int | None = None
    shm_writable: bool = True
    #: Whether there is an srun on PATH, so that users may well start MPI with it.
    slurm: bool = False

    @property
    def has_rdma(self) -> bool:
        """Whether an RDMA port is active. Where the states are unknown, a device is enough."""
        states = self.rdma_ports.values()
        return bool(self.rdma_devices) and (not states or "ACTIVE" in states)


class Host(Struct, kw_only=True):
    """The libraries and devices of one host."""

    name: str
    ranks: list[int] = []
    #: Distribution and `uname` output.
    system: str = ""
    ucx: Ucx = field(default_factory=Ucx)
    mpi: Mpi = field(default_factory=Mpi)
    cuda: Cuda = field(default_factory=Cuda)
    node: Node = field(default_factory=Node)
    #: Importable optional modules (cupy, cuda.bindings, ucp, ucxx, rmm, torch, numba).
    modules: list[str] = []
    #: None where NIXL is not installed.
    nixl: Nixl | None = None
    #: From `doctor`: each libucp that a Python package brings along, with that package's folder.
    python_ucx: dict[str, str] = {}

    def get_server_variables(self, transport: str) -> dict[str, str]:
        """Return the variables that the programs which use a transport here set for themselves."""
        servers = self.nixl.servers if self.nixl and transport == "nixl" else []
        found = (entry for server in servers for entry in server.variables.items())
        return {name: value for name, value in found if value is not None}

    def ucx_for(self, transport: str) -> Ucx:
        """Return the UCX that a transport runs on. NIXL's wheel may bring its own."""
        if transport == "nixl" and self.nixl and self.nixl.ucx:
            return self.nixl.ucx
        return self.ucx


class StartUp(Struct, kw_only=True):
    """What happened when `doctor` started UCX and MPI. It is empty if they were not started."""

    #: The first library that did not start, if any, and what it printed.
    failed: Literal["UCX", "MPI"] | None = None
    errors: list[str] = []
    #: Variables with which both start, where None unsets one, and the site's settings among those.
    cure: dict[str, str | None] = {}
    culprits: list[Setting] = []
    #: None where MPI did not start, or has no way to be asked.
    mpi_supports_cuda: bool | None = None


class Inventory(Struct, kw_only=True):
    """A host, with what is needed to plan a run on it but too bulky to report."""

    host: Host
    #: Every setting that this UCX has, by its full name, with its built-in default.
    ucx_defaults: dict[str, str] = {}
    #: Lines of a ucx.conf that sit in a section for other hardware.
    skipped_settings: list[Setting] = []
    #: By the path of another Python on PATH, the packages that it has and ucxdiag's own lacks.
    hidden_packages: dict[str, list[str]] = {}
    start_up: StartUp = field(default_factory=StartUp)


class Stack(Struct, kw_only=True):
    """The first rank's libraries, and every host's."""

    ucx: Ucx = field(default_factory=Ucx)
    mpi: Mpi = field(default_factory=Mpi)
    cuda: Cuda = field(default_factory=Cuda)
    hosts: list[Host] = []


def describe_source(source: str) -> str:
    """Return a setting's source as it reads after "in": "the environment", or a path."""
    return "the environment" if source == ENVIRONMENT else source


def set_problem(part: Ucx | Mpi | Cuda, problem: Problem) -> None:
    """Record why a library cannot be used, both as the report's text and as data."""
    part.problem = f"{problem.cause}. {problem.remedy}"
    part.problem_parts = problem


def get_problem(part: Ucx | Mpi | Cuda) -> Problem | None:
    """Return why a library cannot be used, or None if it can.

    A saved report may have the text without `problem_parts`. The whole text is then the cause.
    """
    return part.problem_parts or (Problem(part.problem) if part.problem else None)
