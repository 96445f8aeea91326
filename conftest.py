"""Which tests run, how many at once, and in what environment (docs/test-rig.md)."""

import fcntl
import os
import tempfile
from collections.abc import Generator
from pathlib import Path
from unittest import mock

import pytest
from rig import cuda
from rig.errors import MissingPrerequisite
from rig.user_environment import user_environment
from support import skip_outside_ci

_REAL_STACK_TESTS = Path(__file__).with_name("mpi_tests")

#: One test starts many processes, so more workers than this would only crowd each other.
_MAX_WORKERS, _MAX_WORKERS_ON_A_GPU = 8, 2

_RUN_FOLDER = pytest.StashKey[Path]()


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--all", action="store_true", help="run the slow tests too")


def _is_worker(config: pytest.Config) -> bool:
    return hasattr(config, "workerinput")


def _names_tests(config: pytest.Config) -> bool:
    return config.args_source == pytest.Config.ArgsSource.ARGS


def _runs_quick_set(config: pytest.Config) -> bool:
    """Whether the command line neither asks for all tests nor selects any."""
    choices = ("all", "keyword", "markexpr", "lf")
    return not _names_tests(config) and not any(config.getoption(name, None) for name in choices)


def _default_worker_count(config: pytest.Config) -> int:
    """Return 0, for no workers, where they would get in the way or take longer than they save."""
    names_only_files = _names_tests(config) and not any(map(os.path.isdir, config.args))
    is_interactive = config.option.usepdb or config.option.trace or config.option.capture == "no"
    if names_only_files or is_interactive:
        return 0
    cores = len(os.sched_getaffinity(0))
    # The spare worker uses the time in which the others wait for their processes.
    return min(cores + 1, _MAX_WORKERS_ON_A_GPU if cuda.has_gpu() else _MAX_WORKERS)


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    """Run in parallel unless -n says otherwise."""
    if config.pluginmanager.hasplugin("xdist") and not _is_worker(config):
        if config.option.numprocesses is None:
            config.option.numprocesses = _default_worker_count(config)
        # Tests are handed out one by one, since some take a thousand times as long as others.
        config.option.maxschedchunk = config.option.maxschedchunk or 1
    return (yield)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    """Replace the environment, once pytest has read its own settings from it."""
    if _is_worker(config):
        folder = Path(config.workerinput["run_folder"])
    else:
        temporary = tempfile.TemporaryDirectory(prefix="rig-run-")
        config.add_cleanup(temporary.cleanup)
        folder = Path(temporary.name)
    config.stash[_RUN_FOLDER] = folder
    home = Path(tempfile.mkdtemp(prefix="home-", dir=folder))
    replacement = mock.patch.dict(os.environ, user_environment(os.environ, home), clear=True)
    # The readline module exports the terminal's size without telling os.environ.
    os.unsetenv("COLUMNS")
    os.unsetenv("LINES")
    replacement.start()
    config.add_cleanup(replacement.stop)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node) -> None:
    node.workerinput["run_folder"] = str(node.config.stash[_RUN_FOLDER])


@pytest.fixture(scope="session")
def run_folder(pytestconfig: pytest.Config) -> Path:
    """A folder that all the workers of this test run share."""
    return pytestconfig.stash[_RUN_FOLDER]


def pytest_itemcollected(item: pytest.Item) -> None:
    """Mark the real-stack tests as slow, except those that are marked as quick."""
    if item.path.is_relative_to(_REAL_STACK_TESTS) and not item.get_closest_marker("quick"):
        item.add_marker("slow")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Leave out the slow tests unless they were asked for, and put those that run alone last."""
    if _runs_quick_set(config):
        config.hook.pytest_deselected(items=[item for item in items if _is_slow(item)])
        items[:] = [item for item in items if not _is_slow(item)]
    items.sort(key=_runs_alone)


def _is_slow(item: pytest.Item) -> bool:
    return item.get_closest_marker("slow") is not None


def _runs_alone(item: pytest.Item) -> bool:
    return item.get_closest_marker("alone") is not None


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, object, object]:
    """Hold a lock during each test: exclusively if it is marked `alone`, and shared otherwise."""
    folder = item.config.stash[_RUN_FOLDER]
    with open(folder / "running.lock", "w") as running:
        # While a test waits to be alone, it holds the queue, so that no other can overtake it.
        with open(folder / "queue.lock", "w") as queue:
            fcntl.flock(queue, fcntl.LOCK_EX)
            fcntl.flock(running, fcntl.LOCK_EX if _runs_alone(item) else fcntl.LOCK_SH)
        try:
            return (yield)
        finally:
            # Closing the file would not release a lock that a forked child still shares.
            fcntl.flock(running, fcntl.LOCK_UN)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Generator[None, object, object]:
    """Skip a test that this machine cannot run, except in CI, which must run them all."""
    try:
        return (yield)
    except MissingPrerequisite as error:
        return skip_outside_ci(str(error))


pytest_runtest_setup = pytest_runtest_call


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_sessionfinish(session: pytest.Session) -> Generator[None, object, object]:
    """After pytest's own summary, say how to run the tests that were left out."""
    result = yield
    config = session.config
    terminal = config.pluginmanager.get_plugin("terminalreporter")
    if terminal and _runs_quick_set(config) and not _is_worker(config):
        terminal.write_line(
            "That was the quick set. `scripts/test --all` runs every test, and\n"
            "`scripts/test --all -m slow` only the rest (see docs/test-rig.md)."
        )
    return result
