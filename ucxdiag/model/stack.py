"""What is installed and configured on a host."""

from pathlib import PurePath
from typing import Literal, TypeAlias

from msgspec import Struct, field

from ucxdiag.model.releases import Release, parse_release

ComputeMode: TypeAlias = Literal["default", "exclusive-process", "prohibited"]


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
        first = self.cause[:1] if self.keeps_case else self.cause[:1].upper()
        return f"{first}{self.cause[1:]}."

    @property
    def sentences(self) -> str:
        return f"{self.cause_sentence} {self.remedy}." if self.remedy else self.cause_sentence


class Setting(Struct, kw_only=True):
    """A UCX_* variable that the site has set."""

    name: str
    value: str
    #: "environment", or the path of the ucx.conf that wins.
    source: str
    #: UCX's built-in default; None where this UCX has no such setting.
    default: str | None = None
    #: "unknown" and "invalid" have no effect. "fatal" is an invalid value that stops ucp_init, or
    #: the transport that reads it.
    state: Literal["effective", "unknown", "invalid", "fatal"] = "effective"
    #: Whether a ucx.conf would still set it if the environment did not.
    in_file: bool = False
    #: The value that a weaker ucx.conf would give it, if `source` did not set it.
    underneath: str | None = None
    #: Whether it is tuning for this CPU from the ucx.conf that comes with UCX, and not the site's.
    shipped: bool = False
    #: UCX's name for the part of it that reads the setting: "UCP context", "TCP transport".
    reader: str = ""
    #: For a value that UCX rejects, the syntax that it wants.
    expected: str = ""
    #: What else spoils it, as a clause: "the quotes are part of the value".
    note: str = ""

    @property
    def from_file(self) -> bool:
        return PurePath(self.source).name == "ucx.conf"


class Ucx(Struct, kw_only=True):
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
    #: Why one of them does not, and what to do where a complete UCX is not the answer.
    cuda_problem: str | None = None
    cuda_remedy: str | None = None
    #: Whether the hooks, once loaded, could be put on this driver.
    cuda_hooks_install: bool | None = None
    #: Real paths of UCX's core libraries and of the modules that it loads.
    libraries: list[str] = []
    #: Real paths of the other libucp files on LD_LIBRARY_PATH.
    other_copies: list[str] = []
    #: The libucx wheel's libucp, where UCXX and ucx-py would load that instead.
    wheel_copy: str | None = None
    settings: list[Setting] = []
    config_files: list[str] = []

    @property
    def release(self) -> Release:
        """The version as numbers, for comparing. Empty where no UCX loads."""
        return parse_release(self.version)

    def turns_off(self, name: str) -> bool:
        setting = self.in_force(name)
        return setting is not None and setting.value.lower() in ("n", "no", "0", "off")

    def in_force(self, name: str) -> Setting | None:
        """The site's setting of that name, provided that UCX honours it."""
        honoured = (one for one in self.settings if one.state == "effective")
        return next((one for one in honoured if one.name == name), None)


class Mpi(Struct, kw_only=True):
    #: "Open MPI", "MPICH" or another library's own name; None where none loads.
    vendor: str | None = None
    version: str | None = None
    path: str | None = None
    problem: str | None = None
    problem_parts: Problem | None = None
    #: How its copy or its UCX differs from what the launcher or the loaded modules stand for.
    mismatches: list[Problem] = []
    #: Whether ucxdiag looked for it, so that mpi4py by itself might load another or none.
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


class Nixl(Struct, kw_only=True):
    #: The module that `import nixl` stands for: "nixl_cu12".
    package: str = ""
    version: str | None = None
    #: The UCX inside its wheel. None where it was built against one outside.
    ucx: Ucx | None = None
    problem: str | None = None


class Gpu(Struct, kw_only=True):
    name: str
    #: In bytes. Free memory is 0 where NVML cannot tell.
    memory_total: int = 0
    memory_free: int = 0
    uuid: str = ""
    #: In "exclusive-process" mode only one process at a time gets a context, unless MPS is on.
    compute_mode: ComputeMode = "default"


class Cuda(Struct, kw_only=True):
    #: The kernel driver's version, and the CUDA version that it supports.
    driver: str | None = None
    version: str | None = None
    #: Real paths of libcuda and libcudart.
    path: str | None = None
    runtime_path: str | None = None
    #: Those that this process may use; where there is none, `problem` says why.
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
    interfaces: list[str] = []
    #: Those that UCX passes over, with the reason.
    idle_interfaces: dict[str, str] = {}
    #: The loaded module that lets an RDMA device reach GPU memory, if there is one.
    peermem: str | None = None
    #: Whether the RDMA stack lists such a module, which is all that UCX 1.17 and older look for.
    peer_registered: bool = False
    #: Whether the kernel and NVIDIA's driver are of the kinds that can use dma-buf instead.
    dmabuf: bool = False
    gdrdrv: bool = False
    #: In bytes; None for unlimited.
    memlock: int | None = None
    #: Whether this process may exceed it, as root may. Its limit then says little about a job's.
    memlock_waived: bool = False
    #: /dev/shm in bytes; None where it is missing or has no limit.
    shm_total: int | None = None
    shm_free: int | None = None
    shm_writable: bool = True
    #: Whether there is an srun on PATH, so that users may well start MPI with it.
    slurm: bool = False

    @property
    def has_rdma(self) -> bool:
        """UCX uses only active ports. Where their states are unknown, a device is enough."""
        states = self.rdma_ports.values()
        return bool(self.rdma_devices) and (not states or "ACTIVE" in states)


class Host(Struct, kw_only=True):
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
    #: None where it is not installed.
    nixl: Nixl | None = None
    #: From `doctor`: each libucp that a Python package brings along, with that package's folder.
    python_ucx: dict[str, str] = {}

    def ucx_for(self, transport: str) -> Ucx:
        return (self.nixl.ucx if self.nixl and transport == "nixl" else None) or self.ucx


class Inventory(Struct, kw_only=True):
    """A host, with what is needed to plan a run on it but too bulky to report."""

    host: Host
    #: Every setting that this UCX has, by its full name, with its built-in default.
    ucx_defaults: dict[str, str] = {}
    #: Lines of a ucx.conf that sit in a section for other hardware.
    skipped_settings: list[Setting] = []


class Stack(Struct, kw_only=True):
    """The first rank's libraries, and every host's."""

    ucx: Ucx = field(default_factory=Ucx)
    mpi: Mpi = field(default_factory=Mpi)
    cuda: Cuda = field(default_factory=Cuda)
    hosts: list[Host] = []


def set_problem(part: Ucx | Mpi | Cuda, problem: Problem) -> None:
    part.problem, part.problem_parts = f"{problem.cause}. {problem.remedy}", problem


def problem_of(part: Ucx | Mpi | Cuda) -> Problem | None:
    if part.problem_parts or not part.problem:
        return part.problem_parts
    # A report saved without `problem_parts` has only the text, whose last sentence is the remedy.
    cause, _, remedy = part.problem.rpartition(". ")
    return Problem(cause, remedy) if cause else Problem(part.problem)
