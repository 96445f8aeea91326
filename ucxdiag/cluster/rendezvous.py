"""Getting rank 0's invitation to the other ranks, without loading MPI into a supervisor."""

import asyncio
import hashlib
import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ucxdiag.cluster.link import same_user
from ucxdiag.cluster.ranks import Place
from ucxdiag.errors import UserError
from ucxdiag.process.children import CHANNEL, PYTHON, Child

#: How long the slowest rank may take to start.
PATIENCE_SECONDS = 60
_KEY = "ucxdiag"
_SECONDS_TO_BROADCAST, _SECONDS_TO_FINALISE = 25, 2
_WITHOUT_UCX = {
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
    "OMPI_MCA_osc": "^ucx",
    "OMPI_MCA_coll": "^ucc,hcoll",
    "MPIR_CVAR_ENABLE_GPU": "0",
    "FI_PROVIDER": "tcp",
    "UCX_TLS": "tcp,self",
    "CUDA_VISIBLE_DEVICES": "",
}
_BROADCAST = """
import os, sys
from ucxdiag.inventory.probes.libmpi import import_mpi
MPI = import_mpi()
size, descriptor = map(int, sys.argv[1:])
if MPI.COMM_WORLD.size == size:
    os.write(descriptor, MPI.COMM_WORLD.bcast(os.read(descriptor, 4096)))
"""


async def spread(invitation: str | None, place: Place, environment: Mapping[str, str]) -> str:
    """Rank 0 passes the text and the others None; all get the text.

    On rank 0 it may go on until it is cancelled, which the caller does once all have joined.
    """
    if place.master and invitation:  # The others have been told already.
        return invitation
    if "PMI_FD" in environment:
        return await _by_pmi(invitation, int(environment["PMI_FD"]))
    job = _job_name(environment)
    if place.one_host:
        return await _by_local_socket(invitation, job)
    if "PMIX_RANK" in environment and (text := await _by_mpi_broadcast(invitation, place.size)):
        return text
    return await _by_home_file(invitation, job)


def _job_name(environment: Mapping[str, str]) -> str:
    if "OMPI_COMM_WORLD_RANK" in environment:
        names = ("PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports")
    else:
        names = ("SLURM_JOB_ID", "SLURM_STEP_ID")
    identity = ascii([os.getuid(), *(environment.get(name) for name in names)])
    return "ucxdiag-" + hashlib.sha256(identity.encode()).hexdigest()[:24]


async def _by_pmi(invitation: str | None, descriptor: int) -> str:
    try:
        reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=descriptor))

        async def ask(command: str) -> dict[str, str]:
            writer.write(f"cmd={command}\n".encode())
            words = (await reader.readuntil()).decode().split()
            return dict(word.split("=", 1) for word in words if "=" in word)

        await ask("init pmi_version=1 pmi_subversion=1")
        store = (await ask("get_my_kvsname"))["kvsname"]
        if invitation:
            await ask(f"put kvsname={store} key={_KEY} value={invitation}")
        await ask("barrier_in")
        value = (await ask(f"get kvsname={store} key={_KEY}"))["value"]
        await ask("finalize")
    except (OSError, EOFError, KeyError) as error:
        raise UserError(f"the launcher's PMI service does not answer ({error!r})") from None
    writer.close()
    return value


async def _by_local_socket(invitation: str | None, job: str) -> str:
    address = f"\0{job}"
    if invitation:
        await _serve_locally(invitation, address)
    while True:
        try:
            reader, writer = await asyncio.open_unix_connection(address)
        except OSError:
            await asyncio.sleep(0.02)
            continue
        text = await reader.read(4096) if same_user(writer.get_extra_info("socket")) else b""
        writer.close()
        if not text:
            raise UserError(f"another user holds the socket @{job}")
        return text.decode()


async def _serve_locally(invitation: str, address: str) -> None:
    def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if same_user(writer.get_extra_info("socket")):
            writer.write(invitation.encode())
        writer.close()

    try:
        server = await asyncio.start_unix_server(answer, address)
    except OSError as error:
        raise UserError(f"cannot open the socket @{address[1:]}: {error.strerror}") from None
    await server.serve_forever()


async def _by_mpi_broadcast(invitation: str | None, size: int) -> str | None:
    """None where MPI does not start, or does not see the whole job."""
    answer = bytearray()
    child = Child(
        [*PYTHON, "-c", _BROADCAST, str(size), CHANNEL],
        {**os.environ, **_WITHOUT_UCX},
        on_message=answer.extend,
        attached=True,
    )
    child.channel.send((invitation or "?").encode())
    try:
        status = await child.wait(_SECONDS_TO_BROADCAST + size / 50)
    finally:
        # It must finalise MPI, or the launcher takes this rank for failed.
        child.join(_SECONDS_TO_FINALISE)
        child.kill()
    return None if status is None else answer.decode()


async def _by_home_file(invitation: str | None, job: str) -> str:
    path = Path.home() / f".{job}"
    if invitation:
        await _publish(invitation, path)
    while True:
        with suppress(OSError):
            # Listing the directory makes NFS forget that the file was missing.
            if path.name in os.listdir(path.parent) and path.stat().st_uid == os.getuid():
                text = path.read_text()
                if text.endswith("\n"):
                    return text.strip()
        await asyncio.sleep(0.2)


async def _publish(invitation: str, path: Path) -> None:
    try:
        path.unlink(missing_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(f"{invitation}\n")
        await asyncio.Future()
    except OSError as error:
        raise UserError(
            f"the ranks cannot find each other: MPI did not start, and {path.parent} cannot be "
            f"written ({error.strerror}); under Slurm, use srun --mpi=pmix or --mpi=pmi2"
        ) from None
    finally:
        with suppress(OSError):
            path.unlink()
