"""The rig's fixtures (docs/test-rig.md)."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
from rig.hosts import Hosts
from rig.runner import Runner
from rig.slurm import require_slurm, start_slurm
from watch_support import scene, watch  # noqa: F401


@pytest.fixture(scope="session")
def stack() -> Iterator[Runner]:
    """`stack(name, *command)` runs a command through scripts/stack."""
    with closing(Runner()) as runner:
        yield runner


@pytest.fixture
def hosts() -> Iterator[Callable[..., Hosts]]:
    """`hosts(count, stack_name, ucx={host: other})` makes hosts that last for this test."""
    with ExitStack() as made:

        def make(count: int, name: str, ucx: Mapping[str, str | Path] | None = None) -> Hosts:
            return made.enter_context(closing(Hosts(count, name, ucx)))

        yield make


@pytest.fixture
def slurm(hosts: Callable[..., Hosts]) -> Callable[..., Hosts]:
    """`slurm(count, stack_name)` makes hosts as `hosts` does, and starts Slurm on them."""

    def make(count: int, name: str, ucx: Mapping[str, str | Path] | None = None) -> Hosts:
        require_slurm()
        cluster = hosts(count, name, ucx)
        start_slurm(cluster)
        return cluster

    return make
