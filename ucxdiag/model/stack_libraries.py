"""The libraries of the communication stack: how to recognise each, and how to run without it.

A crash or an error in one of these is never put down to the application.
"""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple


class StackLibrary(NamedTuple):
    """A library that lies between a program and the network."""

    name: str
    #: Whose frames its own count as. `frames.Owner` describes the values.
    owner: Literal["ucx", "mpi", "network", "application"]
    #: A pattern for the paths of its libraries and source files.
    path: str
    #: A pattern for how the names of its functions begin.
    function: str
    #: A pattern for a line of output that comes from it or names it.
    mention: str
    #: A sentence of advice that takes it out of a job. It is empty if jobs cannot do without it.
    switch: str = ""


_WITHOUT_FABRIC = (
    "Open MPI: to run without PSM2 and libfabric, `export OMPI_MCA_pml=^cm OMPI_MCA_btl=^ofi`."
)
#: The first match wins, so MPI's add-ons come before MPI.
STACK_LIBRARIES = (
    StackLibrary(
        "UCX",
        "ucx",
        path=r"libuc[pstm](?:_\w+)?[.-]|/src/uc[pstm]/",
        function=r"_*uc[pstm]_",
        mention=r"(?<![\w/.-])UCXX?\b(?![/.-]\w)|/(?:ucp|ucxx)/"
        r"|\bUCS_ERR_|\buc[pt]_\w+(?:\(|: | fail)",
    ),
    StackLibrary(
        "HCOLL",
        "mpi",
        path=r"lib(?:hcoll|ocoms)[._-]|hmca_\w+\.so|mca_coll_hcoll",
        function=r"_*(?:hcoll|hmca|ocoms|mca_coll_hcoll)_",
        mention=r"\[LOG_CAT_\w+\]|(?<![/.-])(?:\b|_)(?:hcoll?|HCOLL?)(?:\b|_)(?![/.-])",
        switch="Run again without HCOLL, with `export OMPI_MCA_coll_hcoll_enable=0` (for MPICH, "
        "`export MPIR_CVAR_ENABLE_HCOLL=0`).",
    ),
    StackLibrary(
        "UCC",
        "mpi",
        path=r"libucc[._-]|mca_coll_ucc",
        function=r"_*(?:mca_coll_)?ucc_",
        mention=r"\bUCC\b|\b(?:[TC]L_[A-Z0-9]+|\w+ [me]c) (?:FATAL|ERROR)|coll_ucc_",
        switch="Open MPI: to run without UCC, `export OMPI_MCA_coll_ucc_enable=0`.",
    ),
    StackLibrary(
        "PSM2",
        "mpi",
        path=r"libpsm(?:2|_infinipath)[.-]|mca_mtl_psm",
        function=r"_*(?:psm[2i]?|ompi_mtl_psm2?)_",
        mention=r"(?<![A-Za-z_/])(?:PSM2?\b|(?:psm2|hfi)_[a-z])",
        switch=_WITHOUT_FABRIC,
    ),
    StackLibrary(
        "libfabric",
        "mpi",
        path=r"lib(?:fabric|cxi)[._-]|-fi\.so|mca_[bm]tl_ofi",
        function=r"_*(?:ofi|psmx\d|psm3|cxip|rxm|efa_rdm)_",
        mention=r"(?<![/.-])\b[Ll]ibfabric\b(?![/.-]\w)|\bOFI\b|\bfi_[a-z_]+\(",
        switch=_WITHOUT_FABRIC,
    ),
    StackLibrary(
        "OpenSHMEM",
        "mpi",
        path=r"lib(?:oshmem|shmem\w*|sma)[._-]|mca_(?:spml|sshmem|memheap|scoll)_"
        r"|/oshmem/(?:mca|shmem|runtime)/|/src/shmemc/",
        function=r"_*(?:[op]?shmem|mca_(?:spml|sshmem|memheap|scoll))_",
        mention=r"\b(?:O|Open)?SHMEM(?:\b|_[A-Z])|\b(?:[op]shmem|spml|memheap)_",
    ),
    StackLibrary(
        "PMIx",
        "mpi",
        path=r"lib(?:pmi[x2]?|prrte)[.-]",
        function=r"_*(?:pmix|PMI[x2]?|prte)_",
        mention=r"\bPMI[Xx2]?(?:\b|_[A-Z][a-z])",
    ),
    StackLibrary(
        "Open MPI's openib or uct BTL",
        "mpi",
        path="btl_(?:openib|uct)",
        function="(?:mca_)?btl_(?:openib|uct)_",
        mention=r"\bbtl_(?:openib|uct)_\w+\.c:",
        switch="To run without those BTLs: `export OMPI_MCA_btl=^openib,uct`.",
    ),
    StackLibrary(
        "MPI",
        "mpi",
        path=r"lib(?:mpi|mpich|mpifort|pmpi|open-pal|open-rte|mxm)[._-]|mca_\w+\.so|/src/mpid/"
        r"|/(?:ompi|opal)/(?:mca|datatype)/|mpi4py/MPI\.",
        function=r"_*(?:p?mpi[rdc]?[a-z]{0,3}_|P?MPI[A-Z]{0,3}_|ompi_|opal_|orte_|mca_|NBC_|yaks"
        r"|I_MPI_|mxm_|non_overlap_|vader_|sm_fifo)",
        mention=r"\bMPI_(?!A[Bb]|COMM_)[A-Z]\w+.{0,40} (?:fail|returned)"
        r"|(?i:error in mpi_|mpi error)"
        r"|/mpi4py/|\bOpen MPI\b|\bMPI startup\(|\b(?:[bm]tl|pml|osc|coll|yaks[a-z]*)_\w+\.[ch]\b",
    ),
    StackLibrary(
        "the RDMA verbs library",
        "network",
        path=r"lib(?:ibverbs|rdmacm|ibumad|mlx[45]|efa)[.-]|-rdmav\d+\.so"
        r"|/rdma-core[^/]*/providers/",
        function=r"_*(?:ibv|mlx[45](?:dv)?|rdma)_",
        mention=r"\blibibverbs: |got completion with error|\b(?:ibv|rdma)_[a-z_]+(?:\(| fail)",
        switch="To run UCX without RDMA devices: `export UCX_TLS=^ib`.",
    ),
    StackLibrary(
        "SHARP",
        "network",
        path=r"libsharp\w*[.-]",
        function="sharp_coll_",
        mention=r"\bSHA[Rr]P\b|\bsharp_[a-z]+_",
    ),
    StackLibrary(
        "GDRCopy",
        "network",
        path=r"libgdrapi[.-]",
        function="gdr_(?:pin|map|copy_(?:to|from))",
        mention=r"\bgdr_(?:open|pin|map)",
        switch="To run without GDRCopy: `export UCX_TLS=^gdr_copy`.",
    ),
    StackLibrary(
        "NIXL",
        "application",
        path=r"libnixl|libplugin_[A-Z]|libucx_utils|/nixl\w*/_bindings",
        function=r"(?:_Z\w{1,5})?nixl[A-Z:_]",
        mention=r"(?<![\w/.-])(?i:nixl)\b(?![/.-]\w)|/nixl(?:_cu\d+)?/_|\[nixl_\w+\.py:",
    ),
    StackLibrary(
        "UCXX",
        "application",
        path=r"libucxx|/ucp/_libs/",
        function="ucxx::|_ZN4ucxx",
        mention="ucxx::",
    ),
)
#: The names of the add-ons that take over MPI's collective operations.
COLLECTIVE_LIBRARIES = ("HCOLL", "UCC")


def find_library_at(place: str) -> StackLibrary | None:
    """Return the library to which a shared object or a source file belongs."""
    return next((one for one in STACK_LIBRARIES if re.search(one.path, place)), None)


def find_library_with(function: str) -> StackLibrary | None:
    """Return the library to which a function belongs, going by its name alone."""
    return next((one for one in STACK_LIBRARIES if re.match(one.function, function)), None)


def find_library_named(text: str) -> StackLibrary | None:
    """Return the library that a line of output comes from or names."""
    return next((one for one in STACK_LIBRARIES if re.search(one.mention, text)), None)


def advise_switches(libraries: Iterable[StackLibrary]) -> str:
    """Return how to run without each of the libraries that is optional, or ""."""
    return " ".join(dict.fromkeys(library.switch for library in libraries if library.switch))
