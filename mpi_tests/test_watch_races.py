"""The races that `ucxdiag watch` finds between the emulated GPU's work and real transfers."""

import re
from pathlib import Path

import pytest
from matrix_support import CLEAN_EXIT, MPIEXEC, PROGRAMS, RECENT, skip_without_cupy
from rig.cache import require
from watch_support import build_ucp_program, line_of, on_both_ranks, places

OMPI5, MPICH = "ompi5-ucx1.22", "mpich-ucx1.20"
SCENES = PROGRAMS / "race_scenes.c"

_WORK = re.compile(r"(/\*|#|!) work( \*/)?$")
_TRANSFER = re.compile(r"(?:/\*|#|!) ([a-z-]+), (proved|likely)(?:, rank (\d))?(?: \*/)?$")


def marked_races(source, ranks=(0, 1)):
    """Return the races that a program's comments promise, in the form of `reported_races`."""
    numbered = enumerate(source.read_text().splitlines(), 1)
    lines = {f"{source.name}:{number}": text for number, text in numbered}
    work = [place for place, text in lines.items() if _WORK.search(text)]
    transfers = [
        (place, *match.groups())
        for place, text in lines.items()
        if (match := _TRANSFER.search(text))
    ]
    assert transfers
    return sorted(
        (rank, kind, used_at, work_at, certainty == "proved")
        for work_at, (used_at, kind, certainty, only_rank) in zip(work, transfers, strict=True)
        for rank in ([int(only_rank)] if only_rank else ranks)
    )


def reported_races(result):
    """Return each race's rank, kind, line of transfer, line of work and whether it is proved."""
    return sorted(
        (race["rank"], race["kind"], *race["used_at"][:1], *race["work_at"][:1], race["proved"])
        for race in result["races"]
    )


def assert_has_the_marked_races(result, source, ranks=(0, 1)):
    process = result["process"]
    assert result["program_exit"] == 0, process.stdout + process.stderr
    assert reported_races(result) == marked_races(source, ranks)
    assert result["exit"] == 2


@pytest.mark.quick
def test_a_race_is_told_with_both_lines_and_its_cure(watch, scene):
    result = watch("pip", *scene("pip", "early", source=SCENES))
    assert_has_the_marked_races(result, SCENES)
    assert result["ids"] == ["missing-stream-sync"]
    work, send = line_of("work", SCENES), line_of("sent-early, proved", SCENES)
    text = re.sub(r", from race_cases\.h:\d+", "", " ".join(result["process"].stderr.split()))
    assert f"{send}: MPI_Send was given 1 KiB that kernel `fill` had not finished writing" in text
    assert f"{work}: kernel `fill` was queued here, on stream 1." in text
    assert f"cudaStreamSynchronize on the stream of {work} before the MPI_Send at {send}" in text


@pytest.mark.parametrize("name", [RECENT, OMPI5, MPICH])
@pytest.mark.parametrize("program", ["race_before_transfer.c", "race_in_flight.c"])
def test_races_with_sends_and_receives(watch, scene, name, program):
    result = watch(name, *scene(name, "gpu", source=PROGRAMS / program))
    assert_has_the_marked_races(result, PROGRAMS / program)


@pytest.mark.parametrize("name", [RECENT, OMPI5, MPICH])
def test_a_write_to_a_receive_in_flight_is_proved(watch, scene, name):
    source = PROGRAMS / "race_overwritten_receive.c"
    assert_has_the_marked_races(watch(name, *scene(name, "gpu", source=source)), source)


# This MPICH has no CUDA support, so it cannot reduce or copy GPU memory.
@pytest.mark.parametrize(("name", "memory"), [(RECENT, "gpu"), (OMPI5, "gpu"), (MPICH, "pinned")])
@pytest.mark.parametrize("program", ["race_collectives.c", "race_neighbours.c"])
def test_races_with_collectives(watch, scene, name, memory, program):
    source = PROGRAMS / program
    assert_has_the_marked_races(watch(name, *scene(name, memory, source=source)), source)


@pytest.mark.parametrize(
    ("name", "memory"), [(RECENT, "gpu"), (RECENT, "pinned"), (OMPI5, "gpu"), (MPICH, "managed")]
)
def test_only_the_bytes_that_a_datatype_covers_can_race(watch, scene, name, memory):
    source = PROGRAMS / "race_datatypes.c"
    assert_has_the_marked_races(watch(name, *scene(name, memory, source=source)), source)


def test_a_race_is_found_among_many_correct_transfers(watch, scene):
    source = PROGRAMS / "race_among_many.c"
    assert_has_the_marked_races(watch(RECENT, *scene(RECENT, "gpu", source=source)), source)


def test_a_race_in_one_pass_among_hundreds_is_found(watch, scene):
    result = watch(RECENT, *scene(RECENT, "rare", source=SCENES))
    assert (result["program_exit"], result["exit"]) == (0, 2)
    # The line of so frequent a launch is not always recorded.
    found = {(race["rank"], race["used_at"][0]) for race in result["races"]}
    assert sorted(found) == on_both_ranks(line_of("rarely early", SCENES))


def test_each_way_to_the_driver_is_followed(watch, scene):
    source = PROGRAMS / "race_entry_points.c"
    assert_has_the_marked_races(watch(RECENT, *scene(RECENT, "gpu", source=source)), source)


@pytest.mark.parametrize("name", [RECENT, MPICH])
def test_races_in_fortran(watch, stack, tmp_path, name):
    source = PROGRAMS / "race_fortran.f90"
    compiler = require("gfortran", "to build a Fortran program")
    env = {"OMPI_FC": compiler, "MPICH_FC": compiler}
    built = stack(name, "mpifort", "-g", source, "-lcuda", env=env, cwd=tmp_path)
    assert built.returncode == 0, built.stderr
    assert_has_the_marked_races(watch(name, *MPIEXEC, "./a.out"), source)


def test_races_in_python(watch, stack, tmp_path):
    skip_without_cupy()
    # The folder's name is what tells an installed package from the user's own code.
    found = stack(RECENT, "python", "-c", "import cupy; print(cupy.__path__[0])")
    (packages := tmp_path / "site-packages").symlink_to(Path(found.stdout.strip()).parent)
    source = PROGRAMS / "race_cupy.py"
    result = watch(RECENT, *MPIEXEC, "python", source, env={"PYTHONPATH": packages})
    assert_has_the_marked_races(result, source)
    assert "Call synchronize() on the stream of" in result["findings"][0]["next_step"]


def test_races_with_ucp_itself(watch, stack, tmp_path):
    source = PROGRAMS / "race_ucp.c"
    build_ucp_program(stack, "ucx1.22", source, tmp_path)
    assert_has_the_marked_races(watch("ucx1.22", "./a.out"), source, ranks=[0])


@pytest.mark.parametrize("name", ["nixl", "nixl0.9"])
def test_a_race_with_nixl(watch, name):
    source = PROGRAMS / "race_nixl.py"
    assert_has_the_marked_races(watch(name, "python", source, env=CLEAN_EXIT), source, ranks=[0])


@pytest.mark.parametrize("name", [RECENT, OMPI5, MPICH, "ompi4-ucx1.12"])
def test_a_correct_program_is_ok_and_gets_its_data(watch, scene, name):
    result = watch(name, *scene(name, "gpu", source=PROGRAMS / "race_none.c"))
    process = result["process"]
    assert (result["program_exit"], reported_races(result)) == (0, []), process.stdout
    assert (result["exit"], result["ids"]) == (0, []), process.stderr
    assert result["race_checks"] > 0 and "in which none was found" in result["summary"]


def test_a_wait_counts_in_a_library_that_is_named_like_mpi(watch, scene, stack, tmp_path):
    source, library = PROGRAMS / "race_wait_in_library.c", tmp_path / "libmpi_utils.so"
    built = stack(RECENT, "cc", "-DLIBRARY", "-shared", "-fPIC", source, "-o", library, "-lcuda")
    assert built.returncode == 0, built.stderr
    result = watch(RECENT, *scene(RECENT, "pinned", "-g", library, source=source))
    assert (result["program_exit"], result["exit"], result["races"]) == (0, 0, [])


def test_a_persistent_kernel_is_not_waited_for_and_is_not_ok(watch, scene):
    # There are 80 sends, so a full wait for the kernel at each would run out of time.
    result = watch(RECENT, *scene(RECENT, "persistent", source=SCENES), options=["--timeout", "30"])
    assert (result["program_exit"], result["exit"], result["ids"]) == (0, 3, ["races-not-checked"])
    (evidence,) = result["findings"][0]["evidence"]
    assert line_of("beside the kernel", SCENES) in evidence
    assert "kernel `spin` was still running" in evidence


def test_too_many_requests_are_not_ok(watch, scene):
    result = watch(RECENT, *scene(RECENT, "requests", source=SCENES))
    assert (result["program_exit"], result["exit"], result["ids"]) == (0, 3, ["races-not-checked"])
    (evidence,) = result["findings"][0]["evidence"]
    assert line_of("one too many", SCENES) in evidence
    assert "more than 4,096 buffers in flight" in evidence


def test_a_driver_that_cannot_be_followed_is_not_ok(watch, scene):
    result = watch(RECENT, *scene(RECENT, "gpu", source=PROGRAMS / "race_unseen_driver.c"))
    assert (result["program_exit"], result["exit"], result["ids"]) == (0, 3, ["races-not-checked"])
    assert "calls to the CUDA driver could not be followed" in result["findings"][0]["evidence"][0]


def test_the_check_can_be_turned_off(watch, scene):
    result = watch(RECENT, *scene(RECENT, "early", source=SCENES), options=["--no-races"])
    assert (result["exit"], result["races"], result["race_checks"]) == (0, [], 0)
    assert "Races were not checked, because of --no-races." in result["summary"]


@pytest.mark.parametrize(("which", "buffers_per_call"), [("reduction", 2), ("vector", 1)])
def test_gpu_buffers_that_only_mpi_reads_are_counted(watch, scene, which, buffers_per_call):
    ranks, rounds = 2, 4
    result = watch(RECENT, *scene(RECENT, which, source=SCENES))
    assert result["exit"] == 0
    # As it starts, each rank's UCX may register one more of its own.
    assert 0 <= result["gpu_buffers_checked"] - ranks * rounds * buffers_per_call <= ranks


def test_a_vector_that_overruns_its_allocation_is_named(watch, scene):
    result = watch(RECENT, *scene(RECENT, "overrun", source=SCENES))
    assert (result["exit"], result["ids"]) == (2, ["bad-buffer"])
    assert places(result) == on_both_ranks(line_of("overrun", SCENES))
    assert {buffer["problem"] for buffer in result["buffers"]} == {"overrun"}
