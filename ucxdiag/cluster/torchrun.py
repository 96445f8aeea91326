"""Joining pods or hosts that no MPI launcher started, by torchrun's variables and a token."""

import asyncio
from collections.abc import Iterable, Mapping
from contextlib import suppress
from itertools import islice

from ucxdiag.cluster.link import HubAddress, Link, WrongToken, connect
from ucxdiag.cluster.ranks import Master, RankInfo, read_rank_info
from ucxdiag.cluster.rendezvous import JOIN_SECONDS
from ucxdiag.errors import UserError
from ucxdiag.text import quote_value

_TOKEN, _TIME_LIMIT = "UCXDIAG_TOKEN", "UCXDIAG_JOIN_SECONDS"
_LOOPBACK = ("localhost", "127.0.0.1")
_SECONDS_BETWEEN_TRIES = 0.5


def read_rank_info_with_torchrun(environment: Mapping[str, str]) -> RankInfo:
    """Return this process's rank, by torchrun's variables or else by those of mpiexec or srun.

    Both kinds may be set, and the innermost launcher counts: mpiexec's ranks inherit a pod's RANK,
    and torchrun's inherit srun's variables.
    """
    from_launcher = read_rank_info(environment)
    by_mpi = any(name in environment for name in ("OMPI_COMM_WORLD_RANK", "PMI_RANK"))
    launcher_counts = from_launcher.size > 1 and (by_mpi or _TOKEN not in environment)
    if launcher_counts and "TORCHELASTIC_RUN_ID" not in environment:
        return from_launcher
    if not ("WORLD_SIZE" in environment and (_TOKEN in environment or "RANK" in environment)):
        return from_launcher
    size = _read_number(environment, "WORLD_SIZE", 1, 1 << 20)
    if size == 1:
        return RankInfo()
    if missing := [name for name in (_TOKEN, "MASTER_ADDR") if not environment.get(name)]:
        raise UserError(
            f"WORLD_SIZE is {size}, but {missing[0]} is not set. To join the ranks, give them all "
            f"the same {_TOKEN}, MASTER_ADDR and MASTER_PORT; to test this host alone, unset "
            "WORLD_SIZE"
        )
    # torchrun keeps MASTER_PORT for its own store, so the next port is used.
    offset = 1 if environment.get("TORCHELASTIC_USE_AGENT_STORE") == "True" else 0
    port = _read_number(environment, "MASTER_PORT", 1, 65535 - offset) + offset
    one_host = environment.get("LOCAL_WORLD_SIZE") == str(size)
    one_host |= environment["MASTER_ADDR"] in _LOOPBACK
    address = "127.0.0.1" if one_host else environment["MASTER_ADDR"]
    seconds = JOIN_SECONDS
    if _TIME_LIMIT in environment:
        seconds = _read_number(environment, _TIME_LIMIT, 1, 86400)
    master = Master(address, port, environment[_TOKEN], seconds)
    return RankInfo(_read_number(environment, "RANK", 0, size - 1), size, one_host, master)


def _read_number(environment: Mapping[str, str], name: str, least: int, most: int) -> int:
    with suppress(KeyError, ValueError):
        if least <= (number := int(environment[name])) <= most:
            return number
    given = quote_value(environment[name]) if name in environment else "not set"
    raise UserError(f"{name} is {given}; it must be a whole number from {least} to {most}")


async def join_master(master: Master) -> Link:
    """Connect to rank 0, and keep trying: it may start later, and have no DNS name until then."""
    where = f"{master.address}, TCP port {master.port}"
    hub_address = HubAddress(master.token, master.port, (master.address,))
    with suppress(TimeoutError):
        async with asyncio.timeout(master.join_seconds):
            while True:
                try:
                    return await connect(hub_address, same_host=False)
                except WrongToken:
                    raise UserError(
                        f"what answers at {where} does not have this {_TOKEN}. Give every rank the "
                        "same one, and a MASTER_PORT that nothing else uses"
                    ) from None
                except UserError:
                    await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
    raise UserError(
        f"rank 0 did not answer at {where} within {master.join_seconds} s. Check MASTER_ADDR and "
        f"the network policy, or raise {_TIME_LIMIT}"
    )


def describe_absence(master: Master, refusals: Iterable[str], *, wrong_token: bool) -> str:
    """Return the reason to report for a rank that never connected to rank 0."""
    why = (
        f"it did not join on TCP port {master.port} within {master.join_seconds} s ({_TIME_LIMIT})"
    )
    if wrong_token:
        why += f", and a peer came with another {_TOKEN}"
    return "; ".join([why, *islice(refusals, 3)])
