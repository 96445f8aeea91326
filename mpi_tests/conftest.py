"""The rig's fixtures (docs/test-rig.md)."""

import os
from collections.abc import Generator, Iterator
from contextlib import closing

import pytest
from rig.errors import MissingPrerequisite
from rig.runner import Runner


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Generator[None, object, object]:
    """Skip a test that this machine cannot run, except in CI, which must run them all."""
    try:
        return (yield)
    except MissingPrerequisite as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(str(error))


pytest_runtest_setup = pytest_runtest_call


@pytest.fixture(scope="session")
def stack() -> Iterator[Runner]:
    """`stack(name, *command)` runs a command through scripts/stack."""
    with closing(Runner()) as runner:
        yield runner
