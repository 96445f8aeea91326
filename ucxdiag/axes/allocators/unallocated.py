"""GPU memory that no allocation call in this process returned."""

import ctypes
import os
import sys
from contextlib import suppress
from ctypes import Structure, c_size_t, c_ubyte, c_void_p
from functools import lru_cache

from ucxdiag.axes.buffer import AllocationRequest, Buffer, round_up
from ucxdiag.axes.cuda import CudaError, call, call_for_result, check_status
from ucxdiag.axes.records import Allocator
from ucxdiag.errors import Unavailable

#: This is the PTX of:
#:     __device__ char data[SIZE];
#:     __global__ void locate(char **result) { *result = data; }
_PTX = """
.version 3.2
.target sm_30
.address_size 64
.visible .global .align 8 .b8 data[%d];
.visible .entry locate(.param .u64 result)
{
    .reg .u64 slot, address;
    ld.param.u64 slot, [result];
    cvta.global.u64 address, data;
    st.u64 [slot], address;
    ret;
}
"""
#: These errors mean that the driver's PTX compiler is missing, too old or switched off.
_NO_JIT = (221, 222, 223)

#: The source of the exporter, a helper process that allocates GPU memory for another to import. The
#: caller appends a call of `serve`, which reads a size from each line on a socket. It answers
#: "0 IPC_HANDLE_IN_HEX", or "ERROR_CODE FUNCTION". The exporter is killed when its parent ends.
EXPORTER = """
import contextlib, ctypes, signal, socket, sys, threading
from ctypes import byref, c_size_t

ctypes.CDLL(None).prctl(1, c_size_t(signal.SIGKILL))  # PR_SET_PDEATHSIG
signal.signal(signal.SIGINT, signal.SIG_IGN)
driver, device = ctypes.CDLL("libcuda.so.1"), int(sys.argv[1])
first_client = threading.Lock()

def serve(descriptor):
    context, handle, addresses = c_size_t(), ctypes.create_string_buffer(64), []

    def call(name, *arguments):
        status = driver[name](*arguments)
        if status:
            client.sendall(b"%d %s\\n" % (status, name.encode()))
            raise ConnectionAbortedError

    with socket.socket(fileno=descriptor) as client, contextlib.suppress(OSError):
        call("cuInit", 0)
        call("cuDevicePrimaryCtxRetain", byref(context), device)
        call("cuCtxSetCurrent", context)
        # No kernel runs here, and kernels' stacks are half of the memory that a context takes.
        if first_client.acquire(blocking=False):
            driver.cuCtxSetLimit(0, c_size_t(0))  # CU_LIMIT_STACK_SIZE
        for size in client.makefile():
            addresses.append(c_size_t())
            call("cuMemAlloc_v2", byref(addresses[-1]), c_size_t(int(size)))
            call("cuIpcGetMemHandle", handle, addresses[-1])
            client.sendall(b"0 %s\\n" % handle.raw.hex().encode())
    for address in addresses:
        driver.cuMemFree_v2(address)
"""
#: The driver shares whole blocks of this size, so smaller buffers would share a mapping.
_IPC_BLOCK = 2 << 20
#: CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS.
_LAZY_PEER_ACCESS = 1


@Allocator(
    "variable",
    "A `__device__` array whose address comes from a kernel. The driver compiles its PTX",
    programs="programs that send a __device__ array",
    label="__device__ arrays",
    edge=True,
)
def allocate_variable(request: AllocationRequest) -> Buffer:
    """Return a `__device__` array, whose address comes from a kernel and from no driver call."""
    try:
        module = call_for_result("cuModuleLoadData", (_PTX % request.size).encode())
    except (CudaError, Unavailable) as error:
        if isinstance(error, CudaError) and error.code not in _NO_JIT:
            raise
        raise Unavailable(f"it needs a kernel, and none loads: {error}") from None
    kernel = call_for_result("cuModuleGetFunction", module, b"locate")
    slot = c_size_t(call_for_result("cuMemAlloc_v2", 8))
    arguments = (c_void_p * 1)(ctypes.addressof(slot))
    call("cuLaunchKernel", kernel, 1, 1, 1, 1, 1, 1, 0, None, arguments, None)
    address = call_for_result("cuMemcpyDtoH_v2", slot, 8)
    call("cuMemFree_v2", slot)
    return Buffer(address, request.size, lambda: call("cuModuleUnload", module))


class _IpcHandle(Structure):
    """CUipcMemHandle."""

    _fields_ = (("opaque", c_ubyte * 64),)


@Allocator(
    "ipc-import",
    "`cuIpcOpenMemHandle`, of a buffer that a helper process allocates",
    programs="processes that send a buffer which another handed them by CUDA IPC",
    label="CUDA IPC",
    edge=True,
    needs_exporter=True,
)
def allocate_ipc_import(request: AllocationRequest) -> Buffer:
    """Have the exporter allocate a buffer, and import that through its CUDA IPC handle."""
    exporter, answer = request.exporter or _start_exporter(request.device), b""
    # If the exporter has failed, its last answer can still be read, and gives the reason.
    with suppress(OSError):
        os.write(exporter, b"%d\n" % round_up(request.size, _IPC_BLOCK))
    with suppress(OSError):
        answer = os.read(exporter, 4096)
    if not answer:
        raise Unavailable("the process that exports the memory has ended")
    status, text = answer.decode().split()
    try:
        check_status(text, int(status))
    except CudaError as error:
        raise Unavailable(f"a second process cannot export memory here: {error}") from None
    handle = _IpcHandle.from_buffer_copy(bytes.fromhex(text))
    address = call_for_result("cuIpcOpenMemHandle", handle, _LAZY_PEER_ACCESS)
    return Buffer(address, request.size, lambda: call("cuIpcCloseMemHandle", address))


@lru_cache
def _start_exporter(device: int) -> int:
    """Start an exporter on first use, and return the descriptor of a socket to it."""
    from socket import socketpair
    from subprocess import Popen

    ours, theirs = socketpair()
    command = [sys.executable, "-I", "-S", "-c", EXPORTER + "serve(0)", str(device)]
    with theirs:
        Popen(command, stdin=theirs.fileno())
    return ours.detach()
