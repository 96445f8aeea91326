"""What each release of UCX, and of the software around it, does and which bugs it has.

Other code takes its release numbers from here. A fact is about UCX unless its name says otherwise.

    GlobalMemtypeCache.holds_for(ucx.release)             to choose what to do
    f"Load UCX {GlobalMemtypeCache.since} or later."      in a message
    insert_numbers("before {GlobalMemtypeCache.since}")   for text from a data file

A UCX release after `KnownInternals.through` has to pass the self-check in native/self_check/. To
spare it that, read its source and raise the number.

setup.py loads this file by its path, to pass numbers to the C, so it imports only the standard
library. Reproducers are cut from it too, and a constant there cannot be an instance of one of our
classes, so each fact is a class. Code that is cut must import the facts one by one.
"""

import re
from typing import TypeAlias

#: A version as numbers, such as (1, 22, 0). It is empty where the version is unknown.
Release: TypeAlias = tuple[int, ...]


def parse_release(version: str | None) -> Release:
    """Return the numbers of a version, such as (5, 15, 0) for "5.15.0-91-generic"."""
    numbers = re.search(r"\d+(\.\d+)*", version or "")
    return tuple(map(int, numbers[0].split("."))) if numbers else ()


class ReleaseFact:
    """Something that is true of a range of releases."""

    #: The first release for which it holds.
    since: str
    #: The last one, with its patch releases: "1.23" includes 1.23.1. Empty if it still holds.
    through = ""

    @classmethod
    def holds_for(cls, release: Release) -> bool:
        """Whether the release is in the range. An unknown release never is."""
        last = parse_release(cls.through)
        return release >= parse_release(cls.since) and release[: len(last)] <= last


# The memory type cache


class KnownInternals(ReleaseFact):
    """We have read the private code of these releases, on which the guard and `watch` rely."""

    since = "1.9"
    through = "1.23"


def needs_self_check(release: Release) -> bool:
    """Whether a release of UCX is newer than all whose private code we have read."""
    return release >= parse_release(KnownInternals.since) and not KnownInternals.holds_for(release)


class TransportOperations(ReleaseFact):
    """A transport's table of functions and the rendezvous headers are those of native/abi/uct.h."""

    since = "1.11"


class GlobalMemtypeCache(ReleaseFact):
    """The process has one memory type cache that anyone can ask, not a private one per context."""

    since = "1.12"


class CacheUpdateTakesInfo(ReleaseFact):
    """ucs_memtype_cache_update takes a pointer to a description of the memory, not a bare type."""

    since = through = "1.11"


class InvertedCacheTest(ReleaseFact):
    """libucp has its test of the cache's answer inverted, so it asks the driver after a miss."""

    since = through = "1.12.0"


class CacheNeedsEvents(ReleaseFact):
    """With no memory events, UCX does without the cache instead of trusting an empty one."""

    since = "1.12"


# Hooks on CUDA


class BistroCudaHooks(ReleaseFact):
    """UCX patches the driver's code, so it sees calls made through dlsym or a static cudart."""

    since = "1.11"


class StaticCudartFreeHook(ReleaseFact):
    """UCX notices a free made through a static cudart, and drops the memory's registration."""

    since = "1.12.1"


class MallocAsyncHook(ReleaseFact):
    """UCX has a hook for memory from cudaMallocAsync."""

    since = "1.14"


class MemMapHook(ReleaseFact):
    """UCX has a hook for memory that is mapped with cuMemMap."""

    since = "1.18"


class CannotPatchNewDrivers(ReleaseFact):
    """UCX cannot put its hooks on the driver of CUDA `from_cuda` or later."""

    since = through = "1.18.0"
    fixed_in = "1.18.1"
    from_cuda = "12.9"


# GPU transfers


class RendezvousFragmentType(ReleaseFact):
    """UCX_RNDV_FRAG_MEM_TYPE can put the staging buffers for managed memory on the GPU."""

    since = "1.14"


class RendezvousFragmentTypes(ReleaseFact):
    """UCX_RNDV_FRAG_MEM_TYPE goes by the name UCX_RNDV_FRAG_MEM_TYPES."""

    since = "1.18"


class SurvivesCudaTeardown(ReleaseFact):
    """UCX can be shut down after CUDA has been."""

    since = "1.18"


class FindsCudaContext(ReleaseFact):
    """UCX finds a CUDA context for a thread that has none."""

    since = "1.19"


class NeedsPrimaryContext(ReleaseFact):
    """UCX copies GPU memory only in the primary context, and fails if that is not active."""

    since, through = "1.19", "1.20"
    fixed_in = "1.21"


class GpuIovSupport(ReleaseFact):
    """UCX can send and receive a list of pieces (the iov datatype) that lie in GPU memory."""

    since = "1.16"


class CudaCopyDeadlockFix(ReleaseFact):
    """A rendezvous through cuda_copy no longer risks a deadlock."""

    since = "1.16"


class IpcRemapFix(ReleaseFact):
    """cuda_ipc copes with a buffer that was allocated again, or whose handle is already open."""

    since = "1.19"


class IpcCacheLimit(ReleaseFact):
    """UCX_CUDA_IPC_CACHE_MAX_REGIONS bounds the cache of peers' mappings."""

    since = "1.21"


class OneSidedPipeline(ReleaseFact):
    """UCX_RMA_PPLN_ENABLE lets one-sided calls go through staging buffers."""

    since = "1.22"


# GPUDirect RDMA. Every release also accepts a peer memory client that MLNX_OFED has registered.


class UsesDmabuf(ReleaseFact):
    """UCX can register GPU memory through dma-buf, with no peer memory module."""

    since = "1.14"


class DetectsNvidiaPeermem(ReleaseFact):
    """UCX looks for the kernel modules nvidia_peermem and nv_peer_mem by name."""

    since = "1.18"


class DetectsEfaPeermem(ReleaseFact):
    """UCX looks for the kernel module efa_nv_peermem by name."""

    since = "1.20"


# Network devices


class LargerResourceTable(ReleaseFact):
    """UCX has room for 128 pairs of a transport and a device, instead of 64."""

    since = "1.11"


class AcceptsAnyLinkWidth(ReleaseFact):
    """UCX knows links of two lanes, and only warns of a width that it does not know."""

    since = "1.10.1"


class AcceptsAnyLinkSpeed(ReleaseFact):
    """UCX uses an RDMA port whose speed it does not know."""

    since = "1.13"


class ChecksSrqSupport(ReleaseFact):
    """UCX passes over an RDMA device that has no shared receive queues."""

    since = "1.17"


class PortSpeedDividesByZero(ReleaseFact):
    """UCX divides by zero as it opens some interfaces, which kills a program that traps on that."""

    since, through = "1.21", "1.22"
    fixed_in = "1.23"


class CorruptsOverTcp(ReleaseFact):
    """UCX can corrupt data when it uses TCP together with shared memory."""

    since = through = "1.8"
    fixed_in = "1.9"


class LargerEndpointTable(ReleaseFact):
    """A worker has room for 255 configurations of endpoints, instead of 64 or fewer."""

    since = "1.14.1"


class LargerRemoteKeyTable(ReleaseFact):
    """A worker has room for more than 128 configurations of remote keys."""

    since = "1.21"


# What UCX tells about itself


class ProtocolTables(ReleaseFact):
    """UCX_PROTO_INFO prints the protocol that UCX chooses for each message size."""

    since = "1.16"


# Settings


class TlsExclusion(ReleaseFact):
    """A leading ^ in UCX_TLS excludes the transports that follow it."""

    since = "1.11"


class TlsAllStandsAlone(ReleaseFact):
    """`all` in UCX_TLS counts only as the whole value, not anywhere in a list."""

    since = "1.11"


class ModulesSetting(ReleaseFact):
    """UCX_MODULES chooses which of UCX's modules are loaded."""

    since = "1.12"


class RcacheEnableSetting(ReleaseFact):
    """UCX_RCACHE_ENABLE switches the registration cache on and off."""

    since = "1.13"


class LoopbackDevice(ReleaseFact):
    """UCX can use the loopback interface, `lo`."""

    since = "1.10"


class NetDeviceWithoutPort(ReleaseFact):
    """UCX_NET_DEVICES may name an adapter without a port, as in `mlx5_0`."""

    since = "1.21"


class NetDeviceExclusion(ReleaseFact):
    """A leading ^ in UCX_NET_DEVICES excludes the devices that follow it."""

    since = "1.21"


class NetDeviceRanges(ReleaseFact):
    """UCX_NET_DEVICES takes ranges, as in `mlx5_[0-3]`, though still no other pattern."""

    since = "1.22"


# ucx.conf


class ReadsUcxConf(ReleaseFact):
    """UCX reads the ucx.conf in the directory that it was configured with."""

    since = "1.11"


class PersonalUcxConf(ReleaseFact):
    """UCX also reads a ucx.conf in $HOME, in $UCX_CONFIG_DIR and in the working directory."""

    since = "1.12"


class LastUcxConfLineWins(ReleaseFact):
    """Of several ucx.conf lines that set one variable, the last counts and not the first."""

    since = "1.12"


class UcxConfNearLibrary(ReleaseFact):
    """UCX also reads the ucx.conf in ../etc, relative to libucs."""

    since = "1.13"


class UcxConfInEtcUcx(ReleaseFact):
    """The ucx.conf that UCX finds relative to libucs is in ../etc/ucx instead of ../etc."""

    since = "1.17"


# Other software


class OpenMpiUsesOrte(ReleaseFact):
    """Open MPI's mpiexec is ORTE's, which takes other options than PRRTE's."""

    since = "2"
    through = "4"


class OpenMpiNeedsSmcuda(ReleaseFact):
    """Open MPI supports CUDA only if `smcuda` is among its BTLs."""

    since = through = "4"


class OpenMpiSmsc(ReleaseFact):
    """Open MPI's `smsc` framework chooses how shared memory is copied between processes."""

    since = "5"


class OpenMpiDetectsMappedMemory(ReleaseFact):
    """Open MPI tells host memory from GPU memory where either comes from cuMemCreate."""

    since = "4.1.7"


class NixlListenerHasContext(ReleaseFact):
    """NIXL's listener thread sets a CUDA context before it loads a peer's metadata."""

    since = "0.3"


class NixlWheelHasUcxModules(ReleaseFact):
    """The UCX in NIXL's wheel comes with its modules, such as the one for CUDA."""

    since = "0.4"


class MpichValidatesIpcHandles(ReleaseFact):
    """MPICH checks a cached IPC handle before use, instead of relying on a hook on cudaFree."""

    since = "4.3.1"


class MpichStartsWithoutGpu(ReleaseFact):
    """An MPICH with GPU support starts on a host where it sees no GPU."""

    since = "4.3.2"


class CudartNamedByMajor(ReleaseFact):
    """The CUDA runtime's soname has the major version alone, as in libcudart.so.12."""

    since = "12"


class LinuxRdmaDmabuf(ReleaseFact):
    """The kernel lets an RDMA device register a dma-buf."""

    since = "5.12"


FACTS = {fact.__name__: fact for fact in ReleaseFact.__subclasses__()}


def insert_numbers(text: str) -> str:
    """Return the text with each placeholder such as {MemMapHook.since} replaced by its number."""
    return re.sub(r"\{([A-Z]\w+)\.(\w+)\}", lambda name: getattr(FACTS[name[1]], name[2]), text)
