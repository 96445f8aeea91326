"""The emulated driver's streams finish late, and in a real driver's order.

Most cases hold a stream at a gate, which is a wait for a word that the CPU stores to later.
A call that must not block is made while the gate is shut, so it would hang if it did.
"""

import subprocess
import textwrap
from pathlib import Path

import pytest
from test_rig_emulator import check

PRELUDE = """
import signal, time
NOT_READY, UNSUPPORTED, INVALIDATED, IMPLICIT, CAPTURED_EVENT = 600, 900, 901, 906, 907
LEGACY, PER_THREAD, GEQ, EQ = 1, 2, 0, 1
GLOBAL, THREAD_LOCAL, RELAXED = 0, 1, 2

context = start()
blocking, apart, other = (get("cuStreamCreate", flags) for flags in (0, 1, 1))
device, device2 = get("cuMemAlloc_v2", 64), get("cuMemAlloc_v2", 64)
pinned, pinned2, gate = (get("cuMemHostAlloc", 64, 0) for _ in range(3))
event, pageable = get("cuEventCreate", 0), ctypes.create_string_buffer(64)
word = ctypes.c_uint32.from_address

def do(name, *arguments):
    assert (status := call(name, *arguments)) == 0, (name, status)

def hold(stream):
    word(gate).value = 0
    do("cuStreamWaitValue32_v2", stream, gate, 1, EQ)

def release():
    word(gate).value = 1

def waits(name, *arguments, function=do):
    "Require that a call returns only once the gate has opened."
    threading.Timer(0.05, release).start()
    function(name, *arguments)
    assert word(gate).value, name

def write(stream, address, value=7):
    do("cuStreamWriteValue32_v2", stream, address, value, 0)

def on_another_thread(function):
    results = []
    def body():
        do("cuCtxSetCurrent", context)
        results.append(function())
    thread = threading.Thread(target=body)
    thread.start(); thread.join()
    return results[0]

def load():
    global library, module
    library = ctypes.CDLL(os.environ["KERNELS"])
    module = get("cuModuleLoadData", library.image)
    return [get("cuModuleGetFunction", module, name) for name in (b"add", b"spin")]

def pointers(*values):
    return (c_void_p * len(values))(*map(ctypes.addressof, values))

def launch(function, stream, *values, suffix=""):
    values = [u64(value) for value in values]
    do("cuLaunchKernel" + suffix, function, 2, 1, 1, 1, 3, 1, 0, stream, pointers(*values), None)
    for value in values:
        value.value = 0
"""


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    kernels = tmp_path_factory.mktemp("kernels") / "kernels.so"
    source = Path(__file__).with_name("programs") / "stream_kernels.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", kernels], check=True)
    return lambda program: check(PRELUDE + textwrap.dedent(program), KERNELS=kernels)


def test_work_is_late_and_waiting_for_one_stream_leaves_the_others(case):
    case("""
        def left_undone(value):
            write(apart, pinned, value)
            write(other, pinned2, value)
            do("cuStreamSynchronize", other)
            assert word(pinned2).value == value
            return word(pinned).value != value
        assert any(left_undone(value) for value in range(1, 50))
    """)


def test_work_that_nothing_waits_for_runs_on_a_thread_that_takes_no_signals(case):
    case("""
        threads = lambda: set(os.listdir("/proc/self/task")) - {str(os.getpid())}
        read(device, 4)
        assert not threads()
        for value in (1, 2):
            write(apart, pinned, value)
            while word(pinned).value != value:
                time.sleep(0.01)
        (thread,) = threads()
        mask = open(f"/proc/self/task/{thread}/status").read().split("SigBlk:")[1].split()[0]
        assert int(mask, 16) >> signal.SIGTERM - 1 & 1
    """)


def test_a_query_runs_what_it_can_even_of_a_destroyed_stream(case):
    case("""
        write(apart, pinned)
        hold(apart)
        write(apart, pinned2)
        do("cuEventRecord", event, apart)
        assert call("cuStreamQuery", apart) == call("cuEventQuery", event) == NOT_READY
        assert call("cuEventElapsedTime", byref(u64()), event, event) == NOT_READY
        assert (word(pinned).value, word(pinned2).value) == (7, 0)
        do("cuStreamDestroy_v2", apart)
        release()
        assert call("cuEventQuery", event) == 0 and word(pinned2).value == 7
    """)


@pytest.mark.parametrize(
    ("first", "second", "ordered"),
    [
        ("0", "blocking", True),
        ("blocking", "LEGACY", True),
        ("LEGACY", "PER_THREAD", True),
        ("PER_THREAD", "0", True),
        ("0", "apart", False),
        ("apart", "0", False),
        ("blocking", "PER_THREAD", False),
        ("blocking", "get('cuCtxCreate_v2', 0, 0) and 0", False),
    ],
)
def test_the_legacy_stream_orders_with_blocking_streams(case, first, second, ordered):
    case(f"""
        hold({first})
        write(second := {second}, pinned)
        assert call("cuStreamQuery", second) == {"NOT_READY" if ordered else 0}
        assert word(pinned).value == {0 if ordered else 7}
        release()
        assert call("cuStreamQuery", second) == 0 and word(pinned).value == 7
    """)


def test_per_thread_entry_points_take_no_stream_as_the_threads_own(case):
    case("""
        hold(blocking)
        do("cuMemsetD8Async_ptsz", device, 1, 4, None)
        do("cuMemcpyDtoH_v2_ptds", pageable, device, 4)
        assert pageable.value == bytes([1] * 4) and call("cuStreamQuery_ptsz", None) == 0
        assert call("cuStreamQuery", None) == call("cuStreamQuery_ptsz", LEGACY) == NOT_READY
        do("cuStreamWaitValue32_v2_ptsz", None, gate, 1, EQ)
        assert call("cuStreamQuery", PER_THREAD) == NOT_READY
        assert on_another_thread(lambda: call("cuStreamQuery_ptsz", None)) == 0
    """)


def test_a_stream_waits_for_the_record_that_came_before(case):
    case("""
        hold(apart)
        write(apart, device)
        do("cuEventRecord", event, apart)
        do("cuStreamWaitEvent", other, event, 0)
        do("cuEventRecord", event, blocking)
        do("cuEventSynchronize", event)
        do("cuMemcpyAsync", pinned, device, 4, other)
        waits("cuStreamSynchronize", other)
        assert word(pinned).value == 7
    """)


@pytest.mark.parametrize(
    "arguments",
    [
        "'cuMemcpy', device, pinned, 4",
        "'cuMemcpy', pinned, device, 4",
        "'cuMemsetD8_v2', pinned, 1, 4",
        "'cuMemcpyAsync', pageable, device, 4, None",
        "'cuMemcpyAsync', pinned, pinned2, 4, None",
    ],
)
def test_copies_and_memsets_that_block(case, arguments):
    case(f"hold(0); waits({arguments})")


def test_copies_and_memsets_that_do_not_block(case):
    case("""
        hold(0)
        pageable.value = b"early"
        do("cuMemcpyAsync", device, pageable, 5, None)
        pageable.value = b"later"
        do("cuMemsetD8_v2", device, ord("E"), 1)
        do("cuMemcpy", device2, device, 5)
        do("cuMemsetD8Async", pinned + 5, ord("!"), 1, None)
        do("cuMemcpyAsync", pinned, device2, 5, None)
        assert call("cuMemcpyAsync", device + 62, pinned, 4, None) == INVALID_VALUE
        assert ctypes.string_at(pinned) == b""
        waits("cuCtxSynchronize")
        assert ctypes.string_at(pinned) == b"Early!"
    """)


@pytest.mark.parametrize(
    "setting", ["'cuPointerSetAttribute', byref(c_int(1)), 6, device", "'cuCtxSetFlags', 0x80"]
)
def test_sync_memops_makes_the_calls_without_async_block(case, setting):
    case(f"""
        do({setting})
        hold(0); waits("cuMemsetD32_v2", device, 1, 1)
        hold(0); waits("cuMemcpy", device, device2, 4)
        hold(0); waits("cuMemcpy", device2, device, 4)
        hold(0); do("cuMemcpyAsync", device, device2, 4, None)
    """)


def test_the_runtime_blocks_as_the_driver_does(case):
    case("""
        runtime = ctypes.CDLL("libcudart.so.12")
        def ask_runtime(name, *arguments):
            assert runtime[name](*map(u64, arguments)) == 0
        hold(apart); waits("cudaDeviceSynchronize", function=ask_runtime)
        hold(0); waits("cudaMemcpy", pinned, device, 4, 4, function=ask_runtime)
        hold(0); waits("cudaMemcpy2D", pinned, 4, device, 4, 2, 2, 4, function=ask_runtime)
        hold(0); waits("cudaMemset", pinned, 1, 4, function=ask_runtime)
    """)


def test_freeing_waits_for_all_of_the_contexts_work(case):
    case("""
        do("cuMemHostRegister_v2", pageable, 64, 0)
        hold(apart); waits("cuMemFree_v2", device)
        hold(apart); waits("cuMemFreeHost", pinned)
        hold(apart); waits("cuMemHostUnregister", pageable)
        gate = ctypes.addressof(pageable)
        do("cuMemHostRegister_v2", gate, 64, 0)
        hold(apart); waits("cuDevicePrimaryCtxReset_v2", 0)
    """)


def test_memory_freed_in_a_stream_lasts_for_the_work_before(case):
    case("""
        address = get("cuMemAllocAsync", 4, apart)
        hold(apart)
        write(apart, address)
        do("cuMemcpyAsync", pinned, address, 4, apart)
        do("cuMemFreeAsync", address, apart)
        assert call("cuMemFreeAsync", address, apart) == INVALID_VALUE
        waits("cuStreamSynchronize", apart)
        assert word(pinned).value == 7
        assert call("cuPointerGetAttribute", byref(u64()), CONTEXT, address) == INVALID_VALUE
    """)


@pytest.mark.parametrize(
    ("flags", "wanted", "short", "enough"),
    [("GEQ", 5, 4, 6), ("GEQ", 2**32 - 1, 2**32 - 2, 1), ("GEQ", 1, 2**32 - 1, 1), ("EQ", 5, 6, 5)],
)
def test_a_wait_for_a_value_compares_cyclically(case, flags, wanted, short, enough):
    case(f"""
        assert call("cuStreamWaitValue32_v2", apart, pageable, 0, 0) == INVALID_VALUE
        do("cuMemHostRegister_v2", pageable, 64, 0)
        for address in (device, get("cuMemHostGetDevicePointer_v2", pageable, 0)):
            write(apart, address, {short})
            do("cuStreamWaitValue32_v2", apart, address, {wanted}, {flags})
            assert call("cuStreamQuery", apart) == NOT_READY
            write(other, address, {enough})
            do("cuStreamSynchronize", apart)
    """)


def test_a_module_describes_its_kernels(case):
    case("""
        add, spin = load()
        assert ctypes.string_at(get("cuFuncGetName", add)) == b"add"
        offset, size = u64(), u64()
        describe = lambda index: call("cuFuncGetParamInfo", add, index, byref(offset), byref(size))
        assert (describe(1), offset.value, size.value, describe(2)) == (0, 8, 8, INVALID_VALUE)
        assert call("cuModuleGetFunction", byref(u64()), module, b"absent") == NOT_FOUND
        do("cuModuleUnload", module)
        assert describe(0) == INVALID_HANDLE
    """)


@pytest.mark.parametrize(("suffix", "query"), [("", "NOT_READY"), ("_ptsz", "0")])
def test_a_kernel_runs_in_order_with_copies_of_its_parameters(case, suffix, query):
    case(f"""
        add, spin = load()
        hold(PER_THREAD)
        launch(add, None, 3, device, suffix="{suffix}")
        values = u64(4), u64(device)
        shape = (c_int * 14)(1, 1, 1, 2, 1, 1)
        do("cuLaunchKernelEx{suffix}", shape, add, pointers(*values), None)
        write(blocking, pinned)
        assert call("cuStreamQuery", blocking) == {query}
        waits("cuCtxSynchronize")
        assert list(memoryview(read(device, 28)).cast("I")) == [7, 7, 3, 3, 3, 3, 0]
    """)


@pytest.mark.parametrize(
    "spinner",
    ["launch(spin, apart, gate)", "do('cuLaunchHostFunc', apart, library.spin_on, gate)"],
)
def test_code_that_spins_stops_only_its_own_stream(case, spinner):
    case(f"""
        add, spin = load()
        {spinner}
        write(apart, pinned2)
        assert call("cuStreamQuery", apart) == NOT_READY
        launch(add, other, 1, pinned)
        do("cuStreamSynchronize", other)
        assert (word(pinned).value, word(pinned2).value) == (1, 0)
        write(other, gate)
        do("cuStreamSynchronize", apart)
        assert word(pinned2).value == 7
    """)


def test_a_callback_follows_earlier_work(case):
    case("""
        seen = []
        @ctypes.CFUNCTYPE(None, u64, c_int, u64)
        def callback(*arguments):
            seen.append((*arguments, word(gate).value))
        hold(apart)
        do("cuStreamAddCallback", apart, callback, 5, 0)
        waits("cuStreamSynchronize", apart)
        assert seen == [(apart, 0, 5, 1)]
    """)


def test_captured_work_runs_at_each_launch(case):
    case("""
        add, spin = load()
        status, graph = c_int(), u64()
        capturing = lambda s: do("cuStreamIsCapturing", s, byref(status)) or status.value
        do("cuStreamBeginCapture_v2", apart, GLOBAL)
        launch(add, apart, 2, device)
        do("cuEventRecord", event, apart)
        do("cuStreamWaitEvent", other, event, 0)
        do("cuMemcpyAsync", pinned, device, 4, other)
        do("cuEventRecord", event, other)
        do("cuStreamWaitEvent", apart, event, 0)
        assert [capturing(stream) for stream in (apart, other, blocking)] == [1, 1, 0]
        do("cuStreamEndCapture", apart, byref(graph))
        assert not capturing(apart) and not capturing(other)
        executable = get("cuGraphInstantiateWithFlags", graph, 0)
        for total in (0, 2, 4):
            do("cuCtxSynchronize")
            assert word(pinned).value == total
            do("cuGraphLaunch", executable, blocking)
    """)


@pytest.mark.parametrize(
    ("mode", "action", "status"),
    [
        ("RELAXED", "call('cuStreamQuery', blocking)", "UNSUPPORTED"),
        ("RELAXED", "call('cuStreamSynchronize', blocking)", "UNSUPPORTED"),
        ("RELAXED", "call('cuCtxSynchronize')", "UNSUPPORTED"),
        ("RELAXED", "call('cuMemsetD8Async', device, 0, 1, None)", "IMPLICIT"),
        (
            "RELAXED",
            "do('cuEventRecord', event, blocking) or call('cuEventQuery', event)",
            "CAPTURED_EVENT",
        ),
        ("RELAXED", "query()", "0"),
        ("GLOBAL", "call('cuMemHostRegister_v2', pageable, 64, 0)", "UNSUPPORTED"),
        ("GLOBAL", "call('cuStreamSynchronize', apart)", "UNSUPPORTED"),
        ("GLOBAL", "call('cuEventQuery', event)", "UNSUPPORTED"),
        ("GLOBAL", "call('cuEventSynchronize', event)", "UNSUPPORTED"),
        ("GLOBAL", "on_another_thread(query)", "UNSUPPORTED"),
        ("GLOBAL", "do('cuThreadExchangeStreamCaptureMode', byref(c_int(2))) or query()", "0"),
        ("THREAD_LOCAL", "query()", "UNSUPPORTED"),
        ("THREAD_LOCAL", "on_another_thread(query)", "0"),
    ],
)
def test_a_forbidden_call_invalidates_a_capture(case, mode, action, status):
    case(f"""
        query = lambda: call("cuStreamQuery", apart)
        do("cuStreamBeginCapture_v2", blocking, {mode})
        assert ({action}) == {status}
        assert call("cuStreamEndCapture", blocking, byref(u64())) == ({status} and INVALIDATED)
        do("cuStreamSynchronize", blocking)
    """)
