"""The builds that the C tests share, also between the processes of pytest-xdist."""

import pytest
from native_support import Build, Fakes, read_records


@pytest.fixture(scope="session")
def build_folder(run_folder):
    return run_folder / "native"


@pytest.fixture(scope="session")
def fakes(build_folder):
    return Fakes(build_folder / "fakes")


@pytest.fixture(scope="session", params=["plain", "sanitized"])
def build(request, build_folder, fakes):
    return Build(build_folder / request.param, fakes, is_sanitized=request.param == "sanitized")


@pytest.fixture
def watch(build, tmp_path):
    """Run a scene under libwatch. The process that is returned has its `records` too."""

    def run(*arguments, program="watch", preload=None, env=None, **options):
        variables = {"UCXDIAG_WATCH_DIR": str(tmp_path), **(env or {})}
        preload = [build.library("watch")] if preload is None else preload
        done = build.run(program, *arguments, preload=preload, env=variables, **options)
        done.records = [
            record
            for path in tmp_path.iterdir()
            if path.suffix != ".ledger"
            for record in read_records(path)
        ]
        return done

    return run
