"""The CUDA driver, the GPUs that this process may use, and a runtime library that suits them."""

import ctypes
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from ucxdiag.axes.cuda import read_uuid
from ucxdiag.inventory.installations import library_path
from ucxdiag.inventory.probes import Answers, describe_load_error, linker
from ucxdiag.model.gpus import Link
from ucxdiag.model.releases import CudartNamedByMajor
from ucxdiag.model.stack import ComputeMode, Cuda, Gpu, Problem, set_problem

_OPTIONAL_MODULES = ("cupy", "cuda.bindings", "ucp", "ucxx", "rmm", "torch", "numba")
#: Values of CUresult, of CUdevice_attribute and of CUcomputemode.
_STUB_LIBRARY, _NO_DEVICE = 34, 100
_COMPUTE_MODE, _MPS_ENABLED = 20, 133
_MODES: dict[int | None, ComputeMode] = {2: "prohibited", 3: "exclusive-process"}
#: Values of nvmlGpuP2PCapsIndex_t, with the faster link first, and of nvmlGpuP2PStatus_t.
_P2P_CAPABILITIES: dict[Link, int] = {"nvlink": 2, "pcie": 0}
_P2P_WORKS = 0
#: The endings of libcudart's sonames from before they had the major version alone.
_OLD_RUNTIMES = ("11.0", "10.2", "10.1", "10.0", "9.2")


def probe_cuda() -> Answers:
    """Yield the installed GPU packages, then what is known of CUDA after each step."""
    yield {"modules": [name for name in _OPTIONAL_MODULES if _is_importable(name)]}
    cuda = Cuda(driver=_read_kernel_driver_version())
    try:
        driver = linker.load("libcuda.so.1")
    except OSError as error:
        remedy = "Run on a GPU node; start a container with --nv or --gpus"
        set_problem(cuda, describe_load_error(error, "NVIDIA driver", "libcuda.so.1", remedy))
        yield {"cuda": cuda}
        return
    version = ctypes.c_int()
    if driver.cuDriverGetVersion(ctypes.byref(version)) == 0:
        cuda.version = f"{version.value // 1000}.{version.value % 1000 // 10}"
    cuda.path = os.path.realpath(linker.file_of(driver, "cuInit"))
    cuda.emulated = hasattr(driver, "cuda_driver_is_emulated")
    yield {"cuda": cuda}

    count = ctypes.c_int()
    status = driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count))
    if status or not count.value:
        set_problem(cuda, _why_no_gpu(driver, status or _NO_DEVICE))
        yield {"cuda": cuda}
        return
    cuda.gpus = [_describe_gpu(driver, ordinal) for ordinal in range(count.value)]
    for ordinal, gpu in enumerate(cuda.gpus):
        gpu.peers = [peer for peer in range(count.value) if _can_access(driver, ordinal, peer)]
    cuda.mps = _uses_mps(driver)
    yield {"cuda": cuda}
    cuda.runtime_path = _find_runtime(version.value // 1000)
    yield {"cuda": cuda}
    _ask_nvml(cuda)
    yield {"cuda": cuda}


def _is_importable(name: str) -> bool:
    try:
        spec = find_spec(name)
    except (ImportError, ValueError):
        return False
    # What an uninstall leaves behind, or any directory of that name, is a namespace package.
    return spec is not None and spec.origin is not None


def _read_kernel_driver_version() -> str | None:
    with suppress(OSError):
        if found := re.search(r"\d+(\.\d+)+", Path("/proc/driver/nvidia/version").read_text()):
            return found[0]
    return None


def _why_no_gpu(driver: ctypes.CDLL, status: int) -> Problem:
    if status == _STUB_LIBRARY:
        remedy = "Take its stubs directory off LD_LIBRARY_PATH"
        return Problem("libcuda is the CUDA toolkit's stub", remedy, keeps_case=True)
    if status == _NO_DEVICE:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        hint = "" if visible is None else f" with CUDA_VISIBLE_DEVICES={visible!r}"
        remedy = "Run in a job that has one (Slurm: --gpus-per-node)"
        return Problem(f"the driver shows no GPU{hint}", remedy)
    name = ctypes.c_char_p()
    driver.cuGetErrorName(status, ctypes.byref(name))
    error = name.value.decode() if name.value else f"error {status}"
    remedy = "See whether `nvidia-smi` works here"
    return Problem(f"the CUDA driver does not start ({error})", remedy)


def _describe_gpu(driver: ctypes.CDLL, ordinal: int) -> Gpu:
    device, total = ctypes.c_int(), ctypes.c_size_t()
    name, bus_id = ctypes.create_string_buffer(256), ctypes.create_string_buffer(32)
    driver.cuDeviceGet(ctypes.byref(device), ordinal)
    driver.cuDeviceGetName(name, len(name), device)
    driver.cuDeviceGetPCIBusId(bus_id, len(bus_id), device)
    driver.cuDeviceTotalMem_v2(ctypes.byref(total), device)
    return Gpu(
        name=os.fsdecode(name.value),
        memory_total=total.value,
        uuid=read_uuid(driver, device.value),
        bus_id=os.fsdecode(bus_id.value),
        compute_mode=_MODES.get(_query_attribute(driver, _COMPUTE_MODE, device.value), "default"),
    )


def _can_access(driver: ctypes.CDLL, device: int, peer: int) -> bool:
    can = ctypes.c_int()
    return not driver.cuDeviceCanAccessPeer(ctypes.byref(can), device, peer) and bool(can.value)


def _query_attribute(driver: ctypes.CDLL, attribute: int, device: int) -> int | None:
    value = ctypes.c_int()
    failed = driver.cuDeviceGetAttribute(ctypes.byref(value), attribute, device)
    return None if failed else value.value


def _uses_mps(driver: ctypes.CDLL) -> bool:
    if (enabled := _query_attribute(driver, _MPS_ENABLED, 0)) is not None:
        return bool(enabled)
    # Drivers before CUDA 12.3 lack that attribute, so look for the MPS daemon's pipe.
    return os.path.exists(f"{os.environ.get('CUDA_MPS_PIPE_DIRECTORY', '/tmp/nvidia-mps')}/control")


def _ask_nvml(cuda: Cuda) -> None:
    """Fill in each GPU's number and links, and the free memory that CUDA tells only a context."""
    import pynvml

    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for gpu in cuda.gpus:
            for kind in ("GPU", "MIG"):
                with suppress(pynvml.NVMLError):
                    handle = pynvml.nvmlDeviceGetHandleByUUID(f"{kind}-{gpu.uuid}")
                    gpu.memory_free = pynvml.nvmlDeviceGetMemoryInfo(handle).free
                    if kind == "GPU":
                        gpu.number = pynvml.nvmlDeviceGetIndex(handle)
                        gpu.links = dict(_list_links(handle, gpu.number))
                        gpu.has_nvlink = _has_nvlink(handle)
                    break
        cuda.driver = cuda.driver or pynvml.nvmlSystemGetDriverVersion()


def _has_nvlink(handle: object) -> bool:
    import pynvml

    for link in range(pynvml.NVML_NVLINK_MAX_LINKS):
        with suppress(pynvml.NVMLError):
            if pynvml.nvmlDeviceGetNvLinkState(handle, link):
                return True
    return False


def _list_links(handle: object, number: int) -> Iterator[tuple[str, Link]]:
    """Yield the UUID of each other GPU with the link to it, except where NVML cannot tell."""
    import pynvml

    for other in range(pynvml.nvmlDeviceGetCount()):
        if other == number:
            continue
        with suppress(pynvml.NVMLError):
            peer = pynvml.nvmlDeviceGetHandleByIndex(other)
            working = (
                link
                for link, capability in _P2P_CAPABILITIES.items()
                if pynvml.nvmlDeviceGetP2PStatus(handle, peer, capability) == _P2P_WORKS
            )
            yield pynvml.nvmlDeviceGetUUID(peer).removeprefix("GPU-"), next(working, "none")


def _find_runtime(driver_major: int) -> str | None:
    """Return the path of the first libcudart that works with this driver."""
    for name in _runtime_candidates(driver_major):
        with suppress(OSError):
            runtime = linker.load(name)
            if runtime.cudaGetDeviceCount(ctypes.byref(ctypes.c_int())) == 0:
                return os.path.realpath(linker.file_of(runtime, "cudaGetDeviceCount"))
            # cuda-pathfinder would settle for a copy that is already loaded.
            linker.unload(runtime)
    return None


def _runtime_candidates(driver_major: int) -> Iterator[str]:
    majors = range(int(CudartNamedByMajor.since), driver_major + 1)
    versions = (*reversed(majors), *_OLD_RUNTIMES)
    names = [*(f"libcudart.so.{version}" for version in versions), "libcudart.so"]
    # The site's CUDA module comes before a newer runtime in the system's directories.
    for directory in library_path():
        yield from (os.path.join(directory, name) for name in names)
    yield from names
    from cuda.pathfinder import load_nvidia_dynamic_lib

    with suppress(RuntimeError, OSError):
        if path := load_nvidia_dynamic_lib("cudart").abs_path:
            yield path
