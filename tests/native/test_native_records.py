"""The form of the records that libwatch writes."""

import os
import time
from functools import partial

import pytest
from native_support import read_records

COUNTS = "buffers 1\non_gpu 2\nopaque 3\nmpi_buffers 4\nmpi_on_gpu 6\nrace_checks 7\nsending 5\n"


@pytest.fixture
def write(watch):
    return partial(watch, program="records", preload=[])


def test_only_the_first_record_identifies_the_process(write, tmp_path):
    variables = {"PMI_RANK": "1", "SLURM_PROCID": "2", "PMI_SIZE": "3", "SLURM_NUM_TASKS": "4"}
    before = time.time_ns()
    first, _ = write("write_two_records", "a b", env=variables | {"RANKING": "secret"}).records
    assert before <= int(first["started"]) <= time.time_ns()
    (path,) = tmp_path.iterdir()
    assert path.stat().st_mode & 0o777 == 0o600
    assert path.read_text() == (
        f"type one\n{COUNTS}host {os.uname().nodename}\nstarted {first['started']}\n"
        + "".join(f"variable {name}={value}\n" for name, value in variables.items())
        + f"text a b\n\ntype two\n{COUNTS}text \n\n"
    )


@pytest.mark.parametrize(
    ("text", "written"),
    [("a\n\ntype b\n", "a  type b "), ("x" * 5000, "x" * 1017), ("%s%n", "%s%n")],
    ids=["newlines", "long", "format"],
)
def test_a_value_stays_on_one_line(write, text, written):
    first, second = write("write_two_records", text).records
    assert (first["text"], second["type"]) == (written, "two")


def test_a_forked_child_has_its_own_file_and_identity(write, tmp_path):
    write("write_from_parent_and_child")
    files = [read_records(path) for path in tmp_path.iterdir()]
    summaries = [[(record["type"], "host" in record) for record in file] for file in files]
    assert sorted(summaries) == [[("child", True)], [("parent", True), ("parent", False)]]


def test_records_from_several_threads_are_not_mixed(write):
    records = write("write_from_threads").records
    assert len({record["first"] for record in records}) == len(records) == 200
    assert all(record["first"] == record["second"] for record in records)


def test_a_lack_of_descriptors_loses_records_and_leaks_none(write):
    records = write("write_with_few_descriptors").records
    assert [record["type"] for record in records] == ["enough", "enough"]


def test_a_missing_folder_does_not_disturb_the_program(write, tmp_path):
    done = write("write_two_records", "", env={"UCXDIAG_WATCH_DIR": f"{tmp_path}/{'x' * 5000}"})
    assert (done.records, done.stderr) == ([], "")
