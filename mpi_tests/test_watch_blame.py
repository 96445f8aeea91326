"""`watch` and `try` blame the party that is at fault, on the user's own line."""

import pytest
from matrix_support import MPIEXEC, NEW, PROGRAMS, RECENT
from rig.cache import require
from watch_support import build_ucp_program, line_of, on_both_ranks, places

DESCRIBED = PROGRAMS / "ucp_described.c"


@pytest.mark.parametrize("which", ["freed-large", "freed-small"])
def test_a_receive_buffer_that_is_freed_too_soon_is_the_programs_fault(watch, scene, which):
    result = watch(NEW, *scene(NEW, which))
    assert (result["exit"], result["ids"]) == (2, ["buffer-in-use"])
    assert (places(result), result["advice"]) == ([(1, line_of("freed"))], [])


def test_a_non_blocking_reduction_is_told_to_block(watch, scene):
    (found,) = watch(RECENT, *scene(RECENT, "iallreduce"))["findings"]
    assert found["id"] == "gpu-op-unsupported" and "MPI_Allreduce" in found["next_step"]


@pytest.mark.alone
@pytest.mark.parametrize("name", [RECENT, "mpich-ucx1.20"])
def test_a_deadlock_is_found_after_larger_receives(watch, scene, name):
    result = watch(name, *scene(name, "host-late-deadlock"), options=["--timeout", "4"])
    assert result["ids"] == ["send-deadlock"]


@pytest.fixture
def described(stack, watch, tmp_path):
    """Return the exit status of a case of ucp_described.c, and then what `watch` says of it."""

    def run(case):
        build_ucp_program(stack, "ucx1.22", DESCRIBED, tmp_path)
        status = stack("ucx1.22", "./a.out", case, cwd=tmp_path).returncode
        return status, watch("ucx1.22", "./a.out", case)

    return run


def test_a_buffer_whose_type_the_caller_gives_is_not_missed(described):
    status, result = described("handle")
    assert (status, result["exit"], result["gpu_buffers_checked"]) == (0, 0, 2)


@pytest.mark.parametrize("case", ["wrong-type", "mixed-types"])
def test_a_wrong_type_is_the_callers_fault(described, case):
    status, result = described(case)
    assert status and result["ids"] == ["wrong-memory-type"]
    assert result["findings"][0]["layer"] == "application"
    assert (places(result), result["buffers"][0]["problem"]) == (
        [(0, line_of(case, DESCRIBED))],
        case,
    )


@pytest.mark.parametrize(
    ("case", "cause", "on_gpu"),
    [("atomic", "memtype-misdetect", 1), ("scatter-gather", "bad-buffer", 2)],
)
def test_atomics_and_scatter_gather_lists_are_read(described, case, cause, on_gpu):
    _, result = described(case)
    assert (result["ids"], result["gpu_buffers_checked"]) == ([cause], on_gpu)
    assert places(result) == [(0, line_of(case, DESCRIBED))]


def test_a_line_of_the_standard_library_is_not_the_users(stack, watch, tmp_path):
    source = tmp_path / "fields.cc"
    source.write_text(
        "#include <algorithm>\n#include <functional>\n#include <mpi.h>\n#include <vector>\n"
        'extern "C" int cudaMallocAsync_ptsz(void **, size_t, void *);\n'
        "__attribute__((noinline)) void share(void *data) {\n"
        "  MPI_Bcast(data, 1024, MPI_BYTE, 0, MPI_COMM_WORLD);\n"
        "}\n"
        "int main() {\n"
        "  static char host[1024];\n"
        "  std::vector<void *> fields(1);\n"
        "  MPI_Init(0, 0), share(host), cudaMallocAsync_ptsz(&fields[0], 1024, 0);\n"
        "  std::function<void(void *)> step = [](void *field) { share(field); };\n"
        "  std::for_each(fields.begin(), fields.end(), step); /* loop */\n"
        "  return MPI_Finalize();\n"
        "}\n"
    )
    compiler = {"OMPI_CXX": require("g++", "to build a C++ program")}
    built = stack(RECENT, "mpicxx", "-g", "-O2", source, "-lcudart", env=compiler, cwd=tmp_path)
    assert built.returncode == 0, built.stderr
    result = watch(RECENT, *MPIEXEC, "./a.out")
    assert places(result) == on_both_ranks(line_of("loop", source))
