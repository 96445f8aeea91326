"""The emulated driver behaves as a driver does. Each case is a program of its own."""

import signal
import subprocess
import sys
import textwrap

import pytest
from rig import cuda
from rig.runner import environment_with

PRELUDE = """
import ctypes, mmap, os, threading
from ctypes import byref, c_int, c_void_p, c_uint64 as u64

driver = ctypes.CDLL("libcuda.so.1")
INVALID_VALUE, OUT_OF_MEMORY, NOT_INITIALIZED, NO_DEVICE = 1, 2, 3, 100
INVALID_CONTEXT, INVALID_HANDLE, DESTROYED = 201, 400, 709
NOT_FOUND, NOT_SUPPORTED = 500, 801
CONTEXT, IPC_CAPABLE, RANGE_START, RANGE_SIZE, HANDLE_TYPES, RDMA, POOL = 1, 10, 11, 12, 14, 15, 17
MAPPING_SIZE, MAPPING_BASE = 18, 19
POSIX_FD, WIN32 = 1, 2
MIB = 1 << 20

def call(name, *arguments):
    return driver[name](*[u64(a) if isinstance(a, int) else a for a in arguments])

def get(name, *arguments):
    result = u64()
    assert call(name, byref(result), *arguments) == 0, name
    return result.value

def start():
    assert call("cuInit", 0) == 0
    context = get("cuDevicePrimaryCtxRetain", 0)
    assert call("cuCtxSetCurrent", context) == 0
    return context

def read(address, size):
    data = ctypes.create_string_buffer(size)
    assert call("cuMemcpyDtoH_v2", data, address, size) == 0
    return data.raw

def ask(address, *attributes):
    return [get("cuPointerGetAttribute", attribute, address) for attribute in attributes]

def address_range(address):
    size = u64()
    return get("cuMemGetAddressRange_v2", byref(size), address), size.value

def on_device(handle_types=0, rdma=0):
    "Properties for a pool, for virtual memory or for an allocation node."
    return (c_int * 30)(1, handle_types, 1, 0, 0, 0, rdma << 8)

def graph_that_allocates(size):
    graph, node = get("cuGraphCreate", 0), (u64 * 15).from_buffer(on_device())
    node[13] = size
    get("cuGraphAddMemAllocNode", graph, None, 0, node)
    return graph, node[14]
"""


def run(program, **variables):
    return subprocess.run(
        [sys.executable, "-c", PRELUDE + textwrap.dedent(program)],
        env=environment_with(
            {"LD_LIBRARY_PATH": cuda.emulator(), "CUDA_VISIBLE_DEVICES": None, **variables}
        ),
        capture_output=True,
        text=True,
        timeout=60,
    )


def check(program, **variables):
    done = run(program, **variables)
    assert done.returncode == 0, done.stderr


def test_the_cpu_faults_on_device_memory_that_copies_can_reach():
    done = run("""
        start()
        address = get("cuMemAlloc_v2", 100)
        call("cuMemsetD8_v2", address, ord("-"), 100)
        call("cuMemcpyHtoD_v2", address + 1, b"gpu", 3)
        print(read(address, 5), call("cuMemcpyHtoD_v2", address + 98, b"gpu", 3), flush=True)
        ctypes.string_at(address, 1)
    """)
    assert (done.stdout, done.returncode) == ("b'-gpu-' 1\n", -signal.SIGSEGV)


def test_calls_need_init_and_this_threads_context():
    check("""
        allocate = lambda: call("cuMemAlloc_v2", byref(u64()), 8)
        assert allocate() == NOT_INITIALIZED
        call("cuInit", 0)
        assert allocate() == INVALID_CONTEXT
        context = start()
        results = [allocate()]
        thread = threading.Thread(target=lambda: results.append(allocate()))
        thread.start(); thread.join()
        assert results == [0, INVALID_CONTEXT]
        created = get("cuCtxCreate_v2", 0, 0)
        assert get("cuCtxPopCurrent_v2") == created != context == get("cuCtxGetCurrent")
    """)


@pytest.mark.parametrize(
    ("visible", "status"), [("", 100), ("-1", 100), ("1,0", 100), ("0,1", 0), ("GPU-656d", 0)]
)
def test_visible_devices(visible, status):
    check(f"assert call('cuInit', 0) == {status}", CUDA_VISIBLE_DEVICES=visible)


@pytest.mark.parametrize("ending", ["cuDevicePrimaryCtxReset_v2", "cuDevicePrimaryCtxRelease_v2"])
def test_ending_the_primary_context_ends_what_it_owned(ending):
    check(f"""
        start()
        address, stream = get("cuMemAlloc_v2", 8), get("cuStreamCreate", 0)
        assert call("{ending}", 0) == 0
        assert call("cuMemAlloc_v2", byref(u64()), 8) == DESTROYED
        start()
        assert call("cuMemFree_v2", address) == INVALID_VALUE
        assert call("cuStreamSynchronize", stream) == INVALID_HANDLE
    """)


def test_pointers_are_described_by_kind():
    check("""
        context = start()
        def describe(address):
            values = [u64(), u64(), u64()]
            type_managed_context = (c_int * 3)(2, 8, 1)
            results = (c_void_p * 3)(*map(ctypes.addressof, values))
            assert call("cuPointerGetAttributes", 3, type_managed_context, results, address) == 0
            return [value.value for value in values]
        managed = get("cuMemAllocManaged", 8, 1)
        assert describe(get("cuMemAlloc_v2", 8) + 7) == [2, 0, context]
        assert describe(get("cuMemAllocAsync_ptsz", 8, None)) == [2, 0, 0]
        assert describe(managed) == [2, 1, context] and ctypes.string_at(managed, 1) == bytes(1)
        assert describe(get("cuMemHostAlloc", 8, 0)) == [1, 0, context]
        assert describe(id(context)) == [0, 0, 0]
        assert call("cuPointerGetAttribute", byref(u64()), 2, id(context)) == INVALID_VALUE
    """)


def test_host_memory_can_take_a_freed_address():
    check("""
        start()
        libc = ctypes.CDLL(None)
        libc.mmap.restype = u64
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        take = lambda at: libc.mmap(u64(at), u64(4096), mmap.PROT_READ, flags, -1, u64(0))
        address = get("cuMemAlloc_v2", 4096)
        assert take(address) != address
        call("cuMemFree_v2", address)
        assert take(address) == address != get("cuMemAlloc_v2", 4096)
    """)


def test_memory_runs_out_and_comes_back():
    check("""
        start()
        everything = get("cuMemAlloc_v2", get("cuMemGetInfo_v2", byref(u64())))
        assert call("cuMemAlloc_v2", byref(u64()), 1) == OUT_OF_MEMORY
        call("cuMemFree_v2", everything)
        assert call("cuMemAlloc_v2", byref(u64()), 1) == 0
        assert call("cuMemAlloc_v2", byref(u64()), 2**64 - 1) == OUT_OF_MEMORY
    """)


def test_virtual_memory_needs_access_and_joins_up():
    check("""
        start()
        base = get("cuMemAddressReserve", 4 * MIB, 0, 0, 0)
        for half in (base, base + 2 * MIB):
            handle = get("cuMemCreate", 2 * MIB, (c_int * 8)(1, 0, 1, 0), 0)
            assert call("cuMemMap", half, 2 * MIB, 0, handle, 0) == 0
            assert call("cuMemRelease", handle) == 0
        seam = base + 2 * MIB - 2
        assert call("cuMemcpyHtoD_v2", seam, b"seam", 4) == INVALID_VALUE
        assert call("cuMemSetAccess", base, 4 * MIB, (c_int * 3)(1, 0, 3), 1) == 0
        assert call("cuMemcpyHtoD_v2", seam, b"seam", 4) == 0 and read(seam + 2, 2) == b"am"
        assert call("cuMemAddressFree", base, 4 * MIB) == INVALID_VALUE
        assert call("cuMemUnmap", base, 4 * MIB) == call("cuMemAddressFree", base, 4 * MIB) == 0
        total = u64()
        assert get("cuMemGetInfo_v2", byref(total)) == total.value
    """)


def test_virtual_memory_in_pieces_has_one_range_and_many_mappings():
    check("""
        start()
        base = get("cuMemAddressReserve", 8 * MIB, 0, 0, 0)
        second = base + 2 * MIB
        for piece in (base, second):
            handle = get("cuMemCreate", 2 * MIB, on_device(), 0)
            assert call("cuMemMap", piece, 2 * MIB, 0, handle, 0) == 0
        assert ask(second + 1, RANGE_START, RANGE_SIZE) == [base, 8 * MIB]
        assert ask(second + 1, MAPPING_BASE, MAPPING_SIZE) == [second, 2 * MIB]
        assert call("cuMemGetAddressRange_v2", None, None, second) == NOT_FOUND
        call("cuMemSetAccess", base, 4 * MIB, (c_int * 3)(1, 0, 3), 1)
        assert address_range(second + 1) == (second, 2 * MIB)
    """)


@pytest.mark.parametrize(("handle_types", "rdma"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_virtual_memory_keeps_its_handle_types_and_rdma_flag(handle_types, rdma):
    check(f"""
        start()
        assert get("cuDeviceGetAttribute", 103, 0) == get("cuDeviceGetAttribute", 110, 0) == 1
        base = get("cuMemAddressReserve", 2 * MIB, 0, 0, 0)
        handle = get("cuMemCreate", 2 * MIB, on_device({handle_types}, {rdma}), 0)
        call("cuMemMap", base, 2 * MIB, 0, handle, 0)
        assert ask(base, HANDLE_TYPES, RDMA) == [{handle_types}, {rdma}]
        assert call("cuMemCreate", byref(u64()), 2 * MIB, on_device(WIN32), 0) == INVALID_VALUE
    """)


@pytest.mark.parametrize("suffix", ["", "_ptsz"])
def test_memory_from_an_exportable_pool_names_its_pool(suffix):
    check(f"""
        start()
        assert get("cuDeviceGetAttribute", 119, 0) & POSIX_FD
        pool = get("cuMemPoolCreate", on_device(POSIX_FD))
        address = get("cuMemAllocFromPoolAsync{suffix}", 100, pool, None)
        assert ask(address, CONTEXT, POOL, HANDLE_TYPES, RDMA) == [0, pool, POSIX_FD, 0]
        assert address_range(address + 99) == (address, 100)
        assert call("cuMemFreeAsync{suffix}", address, None) == 0
        assert call("cuMemPoolCreate", byref(u64()), on_device(WIN32)) == INVALID_VALUE
    """)


def test_a_graphs_memory_lasts_from_a_launch_until_it_is_freed():
    check("""
        start()
        graph, address = graph_that_allocates(100)
        exists = lambda: call("cuPointerGetAttribute", byref(u64()), CONTEXT, address) == 0
        executable = get("cuGraphInstantiateWithFlags", graph, 0)
        assert call("cuGraphInstantiateWithFlags", byref(u64()), graph, 0) == NOT_SUPPORTED
        assert address and not exists()
        assert call("cuGraphLaunch", executable, None) == 0
        assert ask(address, CONTEXT, POOL, IPC_CAPABLE, RANGE_SIZE) == [0, 0, 0, 100]
        assert call("cuGraphLaunch", executable, None) == INVALID_VALUE
        assert call("cuMemFree_v2", address) == 0 and not exists()
        assert get("cuMemAlloc_v2", 100) != address
        assert call("cuGraphLaunch_ptsz", executable, None) == 0
        assert call("cuGraphExecDestroy", executable) == call("cuGraphDestroy", graph) == 0
        assert call("cuMemcpyHtoD_v2", address, b"node", 4) == 0 and read(address, 4) == b"node"
    """)


def test_a_graph_can_free_its_memory_at_the_next_launch():
    check("""
        start()
        executable = get("cuGraphInstantiateWithFlags", graph_that_allocates(100)[0], 1)
        assert call("cuGraphLaunch", executable, None) == 0
        available = get("cuMemGetInfo_v2", byref(u64()))
        assert call("cuGraphLaunch", executable, None) == 0
        assert get("cuMemGetInfo_v2", byref(u64())) == available
    """)


def test_code_for_a_real_gpu_is_not_supported():
    check("""
        start()
        assert call("cuModuleLoadData", byref(u64()), b".version 7.0") == NOT_SUPPORTED
        assert call("cuModuleLoad", byref(u64()), b"kernels.cubin") == NOT_SUPPORTED
        assert call("cuGraphAddKernelNode") == NOT_SUPPORTED
    """)


def test_lookup_gives_the_exported_entry_points():
    check("""
        exported = lambda name: ctypes.cast(driver[name], c_void_p).value
        def look_up(name, flags):
            function = c_void_p()
            call("cuGetProcAddress_v2", name, byref(function), 12000, flags, None)
            return function.value
        assert look_up(b"cuMemAlloc", 0) == look_up(b"cuMemAlloc", 2) == exported("cuMemAlloc_v2")
        assert look_up(b"cuMemAllocAsync", 0) == exported("cuMemAllocAsync")
        assert look_up(b"cuMemAllocAsync", 2) == exported("cuMemAllocAsync_ptsz")
        assert exported("cuMemAllocAsync") != exported("cuMemAllocAsync_ptsz")
        assert look_up(b"cuNoSuchCall", 0) is None
    """)


def test_another_process_can_write_exported_memory():
    check("""
        class Handle(ctypes.Structure):
            _fields_ = [("opaque", ctypes.c_ubyte * 64)]
        incoming, outgoing = os.pipe()
        if not os.fork():
            start()
            handle = Handle.from_buffer_copy(os.read(incoming, 64))
            os._exit(call("cuMemcpyHtoD_v2", get("cuIpcOpenMemHandle_v2", handle, 1), b"peer", 4))
        start()
        address, handle = get("cuMemAlloc_v2", 4), Handle()
        call("cuIpcGetMemHandle", byref(handle), address)
        os.write(outgoing, handle)
        assert os.wait()[1] == 0 and read(address, 4) == b"peer"
    """)


def test_imported_memory_is_device_memory_that_cannot_be_exported_again():
    check("""
        class Handle(ctypes.Structure):
            _fields_ = [("opaque", ctypes.c_ubyte * 64)]
        (incoming, outgoing), (ended, alive), handle = os.pipe(), os.pipe(), Handle()
        if not os.fork():
            os.close(alive)
            start()
            call("cuIpcGetMemHandle", byref(handle), get("cuMemAlloc_v2", 2 * MIB))
            os.write(outgoing, handle)
            os._exit(len(os.read(ended, 1)))
        context = start()
        address = get("cuIpcOpenMemHandle", Handle.from_buffer_copy(os.read(incoming, 64)), 1)
        assert ask(address, CONTEXT, IPC_CAPABLE, RDMA) == [context, 0, 0]
        assert address_range(address + 1) == (address, 2 * MIB)
        assert call("cuIpcGetMemHandle", byref(handle), address) == INVALID_VALUE
        assert call("cuIpcCloseMemHandle", address) == 0
    """)


def test_a_limit_is_set_on_a_context():
    check("""
        call("cuInit", 0)
        assert call("cuCtxSetLimit", 0, 0) == INVALID_CONTEXT
        start()
        assert call("cuCtxSetLimit", 0, 0) == 0
    """)


@pytest.mark.parametrize("version", ["9.2", "11.0", "12", "13"])
def test_the_runtime_makes_its_own_context_and_copies_rows(version):
    check(f"""
        runtime = ctypes.CDLL("libcudart.so.{version}")
        address, pitch = u64(), u64()
        assert runtime.cudaMallocPitch(byref(address), byref(pitch), u64(2), u64(3)) == 0
        assert runtime.cudaMemcpy2D(address, pitch, b"aabbcc", u64(2), u64(2), u64(3), 1) == 0
        assert pitch.value == 512 and read(address.value + 1024, 3) == b"cc" + bytes(1)
        assert runtime.cudaFree(u64(8)) == runtime.cudaGetLastError() == INVALID_VALUE
        assert runtime.cudaGetLastError() == 0
    """)


def test_nvml_and_the_driver_describe_the_same_card():
    check("""
        import pynvml
        pynvml.nvmlInit()
        card, name = pynvml.nvmlDeviceGetHandleByIndex(0), ctypes.create_string_buffer(64)
        start()
        call("cuDeviceGetName", name, 64, 0)
        assert pynvml.nvmlDeviceGetName(card) == name.value.decode()
        total = get("cuDeviceTotalMem_v2", 0)
        assert pynvml.nvmlDeviceGetMemoryInfo(card).total == total
        assert pynvml.nvmlDeviceGetBAR1MemoryInfo(card).bar1Total >= total
        assert c_int.in_dll(driver, "cuda_driver_is_emulated").value
    """)


def test_nvml_shows_the_links_of_hidden_cards_but_not_cards_outside_the_cgroup():
    program = """
        import pynvml
        pynvml.nvmlInit()
        cards = list(map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount())))
        assert [pynvml.nvmlDeviceGetUUID(card)[-1] for card in cards] == list("1245")
        READ, NVLINK = 0, 2
        def works(kind):
            return [not pynvml.nvmlDeviceGetP2PStatus(cards[0], peer, kind) for peer in cards[1:]]
        assert (works(NVLINK), works(READ)) == ([True, False, False], [True, True, False])
        start()
        assert get("cuDeviceGetCount") == 3
        assert [get("cuDeviceCanAccessPeer", 0, peer) for peer in (1, 2)] == [0, 1]
    """
    check(
        program,
        EMULATED_CUDA_CARDS="8",
        EMULATED_CUDA_CGROUP="1,2,4,5",
        EMULATED_CUDA_LINKS="nvlink,4=pcie,1-5=none",
        CUDA_VISIBLE_DEVICES="0,3,2",
    )
