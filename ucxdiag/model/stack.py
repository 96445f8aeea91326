"""What is installed and configured on a host."""

from typing import Literal

from msgspec import Struct, field


class Setting(Struct, kw_only=True):
    """A UCX_* variable that the site has set."""

    name: str
    value: str
    #: "environment", or the path of the ucx.conf that wins.
    source: str
    #: UCX's built-in default; None where this UCX has no such setting.
    default: str | None = None
    #: "unknown" and "invalid" have no effect; "fatal" is an invalid value that stops ucp_init.
    state: Literal["effective", "unknown", "invalid", "fatal"] = "effective"
    #: Whether a ucx.conf would still set it if the environment did not.
    in_file: bool = False


class Ucx(Struct, kw_only=True):
    #: None where no UCX loads; `problem` then says why.
    version: str | None = None
    #: The real path of libucp.
    path: str | None = None
    problem: str | None = None
    #: Whether both halves of CUDA support load: the transports (libuct_cuda), the hooks (libucm_cuda).
    cuda_transports: bool | None = None
    cuda_hooks: bool | None = None
    #: Why one of them does not.
    cuda_problem: str | None = None
    settings: list[Setting] = []
    config_files: list[str] = []


class Mpi(Struct, kw_only=True):
    #: "Open MPI", "MPICH" or another library's own name; None where none loads.
    vendor: str | None = None
    version: str | None = None
    path: str | None = None
    problem: str | None = None
    #: The launcher that belongs to this library.
    mpiexec: str | None = None
    #: Whether it was built with UCX support; None where that cannot be told without starting it.
    has_ucx: bool | None = None


class Gpu(Struct, kw_only=True):
    name: str
    memory_total: int = 0
    memory_free: int = 0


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
    emulated: bool = False


class Host(Struct, kw_only=True):
    name: str
    ranks: list[int] = []
    #: Distribution and `uname` output.
    system: str = ""
    ucx: Ucx = field(default_factory=Ucx)
    mpi: Mpi = field(default_factory=Mpi)
    cuda: Cuda = field(default_factory=Cuda)
    #: Importable optional modules (cupy, cuda.bindings, ucp, ucxx, rmm, torch, numba).
    modules: list[str] = []


class Inventory(Struct, kw_only=True):
    """A host, with what is needed to plan a run on it but too bulky to report."""

    host: Host
    #: Every setting that this UCX has, by its full name, with its built-in default.
    ucx_defaults: dict[str, str] = {}


class Stack(Struct, kw_only=True):
    """The first rank's libraries, and every host's."""

    ucx: Ucx = field(default_factory=Ucx)
    mpi: Mpi = field(default_factory=Mpi)
    cuda: Cuda = field(default_factory=Cuda)
    hosts: list[Host] = []
