"""The `ucx_after_traffic` fixture. Every pytest run imports this file, so it imports little."""

from functools import cache

import pytest

_FIXTURE = "ucx_after_traffic"


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop(session: "pytest.Session") -> None:
    """Start MPI before the first test, since a test without the fixture might start CUDA."""
    wanted = any(_FIXTURE in getattr(item, "fixturenames", ()) for item in session.items)
    if wanted and not session.config.option.collectonly:
        _start_once()


@pytest.fixture(scope="session")
def ucx_after_traffic() -> None:
    """Start MPI, send host messages, then start CUDA: the order in which UCX misses buffers."""
    from ucxdiag.errors import Unavailable

    obstacle = _start_once()
    if isinstance(obstacle, Unavailable):
        pytest.skip(f"{_FIXTURE}: {obstacle}")
    if obstacle:
        pytest.fail(f"{_FIXTURE}: {obstacle}", pytrace=False)


@cache
def _start_once() -> Exception | None:
    """Start MPI and CUDA, and return the exception that prevented it, if any."""
    from ucxdiag.worker.start_up import start_after_traffic

    try:
        start_after_traffic()
    except Exception as error:
        # Raising it here would also stop the tests that do not use the fixture.
        return error
    return None
