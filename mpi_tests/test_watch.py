"""`ucxdiag watch` on real UCX builds and launchers."""

import os
import shlex
import shutil
import signal

import pytest
from matrix_support import CLEAN_EXIT, MPIEXEC, NEW, OLD, PROGRAMS, RECENT, SEND, processes_with
from rig.cache import require, require_compiler_support
from rig.runner import WITH_GRACE
from support import wait_for
from watch_support import SCENES, build_ucp_program, line_of, on_both_ranks, places

RELOC = {"UCX_MEM_CUDA_HOOK_MODE": "reloc"}
UCP_CALLS = PROGRAMS / "ucp_calls.c"


@pytest.mark.parametrize("name", [OLD, "ompi4-ucx1.16", "ompi5-ucx1.22", "mpich-ucx1.20"])
def test_one_run_names_every_missed_buffer_once(watch, scene, name):
    result = watch(name, *scene(name, "several"))
    assert (result["exit"], result["ids"], result["program_exit"]) == (2, ["memtype-misdetect"], 0)
    assert places(result) == on_both_ranks(*map(line_of, ("often", "beside", "afresh", "pitched")))
    often, *_, pitched = (buffer for buffer in result["buffers"] if buffer["rank"] == 1)
    assert (often["size"], often["actual"], often["call"]) == (8, "cuda", "MPI_Recv")
    assert "stream-ordered" in often["kind"] and "pitched" in pitched["kind"]
    assert often["allocated_at"] == [line_of("allocation")]
    assert result["process"].stdout.count("is done") == result["ranks_watched"] == 2


def test_it_ends_with_what_to_change(watch, scene, tmp_path):
    result = watch(RECENT, *scene(RECENT, "missed"))
    assert result["buffers"][0]["used_at"][:2] == [line_of("checked"), line_of("missed")]
    ending = " ".join(result["process"].stderr.rpartition("Verdict: CRITICAL")[2].split())
    assert f"before {line_of('checked')}" in ending and "export UCX_MEMTYPE_CACHE=n" in ending
    assert sorted(path.name for path in tmp_path.iterdir()) == ["scenes", "watch.json"]


def test_without_debug_information_it_names_the_function(watch, scene):
    result = watch(RECENT, *scene(RECENT, "missed", "-O0"))
    assert result["buffers"][0]["used_at"][0].startswith("move_and_check (scenes+0x")


@pytest.mark.parametrize("which", ["healthy", "host-roomy"])
def test_a_sound_program_is_ok(watch, scene, which):
    result = watch(RECENT, *scene(RECENT, which))
    assert (result["exit"], result["ids"], result["buffers"]) == (0, [], [])
    assert result["gpu_buffers_checked"] == (4 if which == "healthy" else 0)


def test_python_lines(watch):
    result = watch(RECENT, *MPIEXEC, "python", SEND, "driver-dlsym", env=RELOC)
    assert result["program_exit"] == 0 and {rank for rank, _ in places(result)} == {0, 1}
    for _, place in places(result):
        file, line = place.split(":")
        assert file == SEND.name and "world." in SEND.read_text().splitlines()[int(line) - 1]


def test_fortran(watch, stack, tmp_path):
    (tmp_path / "app.f90").write_text(
        "program app\n"
        "  use iso_c_binding\n"
        "  include 'mpif.h'\n"
        "  integer, pointer :: nothing\n"
        "  call MPI_Init(i)\n"
        "  call c_f_pointer(transfer(4096_c_intptr_t, c_null_ptr), nothing)\n"
        "  call MPI_Bcast(nothing, 1, MPI_INTEGER, 0, MPI_COMM_WORLD, i)\n"
        "end program\n"
    )
    compiler = {"OMPI_FC": require("gfortran", "to build a Fortran program")}
    build = stack(RECENT, "mpifort", "-g", "app.f90", env=compiler, cwd=tmp_path)
    assert build.returncode == 0, build.stderr
    result = watch(RECENT, *MPIEXEC, "./a.out")
    assert (result["ids"], places(result)[0][1]) == (["bad-buffer"], "app.f90:7")


@pytest.mark.parametrize(
    ("name", "arguments", "more"),
    [("ucx1.9", [], []), ("ucx1.22", ["all"], ["put", "get", "am_send"])],
)
def test_each_family_of_calls(watch, stack, tmp_path, name, arguments, more):
    build_ucp_program(stack, name, UCP_CALLS, tmp_path, "-w")
    result = watch(name, "./a.out", *arguments)
    calls = ["tag_recv", "tag_send", "stream_send", "stream_recv", "mem_map", *more]
    assert result["program_exit"] == 0, result["process"].stderr
    assert [buffer["used_at"][0] for buffer in result["buffers"]] == [
        line_of(call, UCP_CALLS) for call in calls
    ]


@pytest.mark.parametrize("name", ["nixl", "nixl0.9"])
def test_nixls_renamed_copy(watch, name):
    result = watch(name, "python", PROGRAMS / "register_with_nixl.py", env=CLEAN_EXIT)
    (buffer,) = result["buffers"]
    assert (result["program_exit"], buffer["call"]) == (0, "ucp_mem_map")
    assert buffer["used_at"][0].startswith("register_with_nixl.py:")


@pytest.mark.parametrize(
    ("which", "rank", "problem"),
    [
        ("host-const", 1, "read-only"),
        ("host-overrun", 0, "overrun"),
        ("host-freed", 0, "unmapped"),
        ("gpu-freed", 0, "unmapped"),
        ("gpu-overrun", 0, "overrun"),
    ],
)
def test_a_bad_buffer_is_the_programs_fault(watch, scene, which, rank, problem):
    result = watch(RECENT, *scene(RECENT, which))
    assert (result["exit"], result["ids"]) == (2, ["bad-buffer"])
    assert (places(result), result["buffers"][0]["problem"]) == ([(rank, line_of(which))], problem)


def test_a_crash_in_the_program_is_not_ucx(watch, scene):
    result = watch(RECENT, *scene(RECENT, "touch"))
    assert (result["exit"], result["ids"], result["buffers"]) == (2, ["not-ucx"], [])
    assert f"on GPU memory at {line_of('touch')}" in result["findings"][0]["evidence"][0]


def test_a_stale_entry_is_named_and_its_own_cure_leaves_none(watch, scene):
    result = watch(RECENT, *scene(RECENT, "reuse"))
    stale = {
        buffer["used_at"][1] for buffer in result["buffers"] if buffer["problem"] == "taken-for-gpu"
    }
    assert (result["program_exit"], stale) == (0, {line_of("stale")})


@pytest.mark.parametrize(("name", "status"), [("ompi4-ucx1.16", 2), (NEW, 0)])
def test_a_thread_with_no_context(watch, scene, name, status):
    result = watch(name, *scene(name, "no-context"))
    assert (result["exit"], result["ids"]) == (status, ["no-cuda-context"])
    assert line_of("contextless") in result["findings"][0]["evidence"][0]


@pytest.mark.parametrize("name", [OLD, RECENT])
def test_a_ucx_that_cannot_see_gpu_memory(watch, scene, stack, name, tmp_path):
    result = watch(name, *scene(name, "healthy"), env={"UCX_TLS": "sm,self"})
    assert (result["ids"], result["advice"]) == (["cuda-copy-missing"], [])
    copy = shutil.copytree(stack.ucx_prefix(name), tmp_path / "ucx", symlinks=True)
    for module in copy.glob("lib/ucx/*cuda*"):
        module.unlink()
    result = watch(name, *scene(name, "healthy"), env={"UCXDIAG_RIG_UCX": copy})
    assert (result["ids"], places(result)[0]) == (["ucx-no-cuda"], (0, line_of("checked")))


def test_messages_that_go_another_way_are_unknown(watch, scene):
    site = {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader"}
    result = watch(RECENT, *scene(RECENT, "host-roomy"), env=site)
    assert (result["exit"], result["status"], result["program_exit"]) == (3, "unknown", 0)


def test_a_rank_that_is_not_watched_is_unknown(watch, scene):
    drop = ["sh", "-c", '[ $OMPI_COMM_WORLD_RANK = 0 ] || unset LD_PRELOAD; exec "$@"', "sh"]
    result = watch(RECENT, *scene(RECENT, "healthy", launcher=[*MPIEXEC, *drop]))
    assert (result["exit"], result["ranks_watched"]) == (3, 1)
    assert result["findings"][0]["summary"] == "Nothing was heard from rank 1."


@pytest.mark.alone
def test_a_hang_that_is_no_deadlock_shows_each_rank(watch, scene):
    result = watch(RECENT, *scene(RECENT, "host-stall"), options=["--timeout", "4"])
    assert (result["exit"], result["ids"]) == (2, ["unrecognised-failure"])
    assert [(trace["call"], trace["at"][0]) for trace in result["stacks"]] == [
        (call, line_of("host-stall")) for call in (None, "MPI_Recv")
    ]


def count_ranks_that_communicated(folder):
    records = (path for path in folder.glob(".*/*/*") if path.is_file())
    return sum(b"first" in path.read_bytes() for path in records)


def test_a_run_that_is_stopped_is_reported_but_not_ok(stack, scene, tmp_path):
    command = ["ucxdiag", "watch", "--", *scene(RECENT, "host-stall")]
    process = stack.popen(RECENT, *command, env={**WITH_GRACE, "STOPPED": tmp_path}, cwd=tmp_path)
    wait_for(lambda: count_ranks_that_communicated(tmp_path) == 2, 30)
    process.send_signal(signal.SIGTERM)
    assert "UNKNOWN: The program was stopped" in process.communicate(timeout=30)[1]
    assert process.returncode == 3
    running = processes_with(f"STOPPED={tmp_path}").values()
    assert not [command for command in running if str(tmp_path / "scenes") in command]


def test_threads_and_fork_and_the_sanitizer(watch, scene):
    require_compiler_support("AddressSanitizer", "-fsanitize=address")
    command = scene(RECENT, "threads", "-g", "-fsanitize=address")
    result = watch(RECENT, *command, env={"ASAN_OPTIONS": "detect_leaks=0"})
    assert (result["ids"], result["program_exit"]) == (["memtype-misdetect"], 0)
    assert set(places(result)) == set(on_both_ranks(line_of("checked")))


def test_memory_stays_flat(watch, stack, tmp_path):
    stack(RECENT, "mpicc", "-O2", PROGRAMS / "host_latency.c", "-ldl", cwd=tmp_path)
    result = watch(RECENT, *MPIEXEC, "./a.out", "20000", "25", "16384")
    assert result["buffers_checked"] > 2_000_000
    assert int(result["process"].stdout.split()[-1]) < 1000


@pytest.mark.parametrize("name", [RECENT, "ompi5-ucx1.22", "mpich-ucx1.20"])
def test_two_hosts_through_a_script(watch, scene, hosts, name, tmp_path):
    cluster = hosts(2, name)
    line = shlex.join(scene(name, "missed", launcher=cluster.mpiexec()))
    result = watch(name, "sh", "-c", f"{line} >out 2>&1", runner=cluster.run)
    assert [(buffer["rank"], buffer["host"]) for buffer in result["buffers"]] == list(
        enumerate(cluster.names)
    )


def test_under_srun(watch, scene, slurm):
    name, launcher = "mpich-ucx1.20", ["srun", "--mpi=pmi2", "-N2"]
    result = watch(name, *scene(name, "missed", launcher=launcher), runner=slurm(2, name).run)
    assert (result["program_exit"], places(result)) == (0, on_both_ranks(line_of("checked")))


@pytest.mark.parametrize("inlining", ["noinline", "always_inline"])
def test_a_wrapper_in_cudas_header_is_not_the_allocating_line(watch, scene, tmp_path, inlining):
    # As cudaMallocAsync is, for every pointer type but void.
    (tmp_path / "cuda_runtime.h").write_text(
        "int cuMemAllocAsync_ptsz(char **, unsigned long, void *);\n"
        f"__attribute__(({inlining})) static inline int typed(char **to, unsigned long size) {{\n"
        "    return cuMemAllocAsync_ptsz(to, size, 0);\n"
        "}\n"
    )
    source = tmp_path / "typed.c"
    call = "cuMemAllocAsync_ptsz(&buffer, size, NULL)"
    source.write_text(SCENES.read_text().replace(call, "typed(&buffer, size)"))
    # Given DWARF 5, addr2line 2.40 names the wrong file for a header's function that comes first.
    flags = ["-gdwarf-4", "-include", tmp_path / "cuda_runtime.h"]
    result = watch(RECENT, *scene(RECENT, "missed", *flags, source=source))
    assert result["buffers"][0]["allocated_at"] == [line_of("allocation", source)]


def test_a_child_that_is_meant_to_abort_is_no_crash_of_the_rank(watch, scene):
    assert watch(RECENT, *scene(RECENT, "host-death-test"))["exit"] == 0


def test_a_small_signal_stack_is_not_overrun(watch, scene):
    command = scene(RECENT, "host-small-signal-stack")
    result = watch(RECENT, *command, env={"OMPI_MCA_opal_signal": ""})
    assert result["program_exit"] == 128 + signal.SIGABRT
    assert line_of("host-small-signal-stack") in str(result["findings"])


def test_a_disk_that_fills_up_is_never_ok(watch, scene, hosts, tmp_path):
    (small := tmp_path / "small").mkdir()
    cluster = hosts(1, RECENT)
    # Each rank gets one page, which holds its first records and no more.
    cluster.host("gpu001").shell(f"mount -t tmpfs -o size=8k small {small}")
    command = scene(RECENT, "several")
    result = watch(RECENT, *command, env={"UCXDIAG_SHARED_DIR": small}, runner=cluster.run)
    assert result["exit"] and "could not be written down" in result["findings"][-1]["summary"]


def test_ctrl_c_lets_open_mpi_clean_up(stack, scene, tmp_path):
    (scratch := tmp_path / "tmp").mkdir()
    command = ["ucxdiag", "watch", "--", *scene(RECENT, "host-stall")]
    env = {**WITH_GRACE, "TMPDIR": scratch}
    process = stack.popen(RECENT, *command, env=env, cwd=tmp_path, start_new_session=True)
    wait_for(lambda: count_ranks_that_communicated(tmp_path) == 2, 30)
    os.killpg(process.pid, signal.SIGINT)
    assert "UNKNOWN: The program was stopped" in process.communicate(timeout=30)[1]
    assert list(scratch.iterdir()) == []
