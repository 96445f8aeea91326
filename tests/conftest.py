"""Running a command line inside the test's own process."""

from typing import NamedTuple

import pytest

from ucxdiag.cli.main import run
from ucxdiag.files.report_file import encode_json
from ucxdiag.model.report import Report


class Result(NamedTuple):
    """The exit status and the output of a command line."""

    status: int
    out: str
    err: str

    @property
    def words(self):
        """The output without its line wrapping."""
        return " ".join(self.out.split())


@pytest.fixture
def cli(tmp_path, capsys):
    """Run a command line. A Report among the arguments is saved, and stands for its file."""

    def saved(index, argument):
        if not isinstance(argument, Report):
            return str(argument)
        path = tmp_path / f"report{index}.json"
        path.write_bytes(encode_json(argument))
        return str(path)

    def call(*arguments):
        status = run([saved(index, argument) for index, argument in enumerate(arguments)])
        return Result(status, *capsys.readouterr())

    return call
