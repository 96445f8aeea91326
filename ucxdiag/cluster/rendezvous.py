"""Telling the other ranks how to reach rank 0, without loading MPI into a supervisor."""

import asyncio
import hashlib
import os
import socket
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ucxdiag.cluster.link import is_same_user
from ucxdiag.cluster.ranks import RankInfo
from ucxdiag.errors import UserError
from ucxdiag.process.children import CHANNEL, PYTHON, Child

#: How long the slowest rank may take to start.
JOIN_SECONDS = 60
_PMI_KEY = "ucxdiag"
_SECONDS_TO_BROADCAST, _SECONDS_TO_FINALISE = 25, 2
#: These keep the broadcast off the GPU and off the parts of the stack that may be broken.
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
_BROADCAST_PROGRAM = """
import os, sys
from ucxdiag.inventory.probes.libmpi import import_mpi
MPI = import_mpi()
size, descriptor = map(int, sys.argv[1:])
if MPI.COMM_WORLD.size == size:
    os.write(descriptor, MPI.COMM_WORLD.bcast(os.read(descriptor, 4096)))
"""


async def broadcast_address(
    message: str | None, rank_info: RankInfo, environment: Mapping[str, str]
) -> str:
    """Broadcast a line of text from rank 0, and return it. The other ranks pass None.

    It uses the first of these that the job has: the launcher's PMI service, a Unix socket for ranks
    on one host, MPI in a child process, and a file in the home directory. On rank 0 it may go on
    until it is cancelled, which the caller does once all ranks have connected.
    """
    if rank_info.master and message:  # The other ranks have MASTER_ADDR and MASTER_PORT.
        return message
    if "PMI_FD" in environment:
        return await _share_by_pmi(message, int(environment["PMI_FD"]))
    job = _make_job_name(environment)
    if rank_info.one_host:
        return await _share_by_local_socket(message, job)
    if "PMIX_RANK" in environment and (text := await _share_by_mpi(message, rank_info.size)):
        return text
    return await _share_by_home_file(message, job)


def _make_job_name(environment: Mapping[str, str]) -> str:
    """Return a name that all ranks of this job arrive at, and no other job's."""
    if "OMPI_COMM_WORLD_RANK" in environment:
        names = ("PMIX_NAMESPACE", "OMPI_MCA_orte_precondition_transports")
    else:
        names = ("SLURM_JOB_ID", "SLURM_STEP_ID")
    identity = ascii([os.getuid(), *(environment.get(name) for name in names)])
    return "ucxdiag-" + hashlib.sha256(identity.encode()).hexdigest()[:24]


async def _share_by_pmi(message: str | None, descriptor: int) -> str:
    try:
        reader, writer = await asyncio.open_connection(sock=socket.socket(fileno=descriptor))

        async def ask(command: str) -> dict[str, str]:
            writer.write(f"cmd={command}\n".encode())
            words = (await reader.readuntil()).decode().split()
            return dict(word.split("=", 1) for word in words if "=" in word)

        await ask("init pmi_version=1 pmi_subversion=1")
        store = (await ask("get_my_kvsname"))["kvsname"]
        if message:
            await ask(f"put kvsname={store} key={_PMI_KEY} value={message}")
        await ask("barrier_in")
        value = (await ask(f"get kvsname={store} key={_PMI_KEY}"))["value"]
        await ask("finalize")
    except (OSError, EOFError, KeyError) as error:
        raise UserError(f"the launcher's PMI service does not answer ({error!r})") from None
    writer.close()
    return value


async def _share_by_local_socket(message: str | None, job: str) -> str:
    address = f"\0{job}"
    if message:
        await _serve_locally(message, address)
    while True:
        try:
            reader, writer = await asyncio.open_unix_connection(address)
        except OSError:
            await asyncio.sleep(0.02)
            continue
        text = await reader.read(4096) if is_same_user(writer.get_extra_info("socket")) else b""
        writer.close()
        if not text:
            raise UserError(f"another user holds the socket @{job}")
        return text.decode()


async def _serve_locally(message: str, address: str) -> None:
    def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if is_same_user(writer.get_extra_info("socket")):
            writer.write(message.encode())
        writer.close()

    try:
        server = await asyncio.start_unix_server(answer, address)
    except OSError as error:
        raise UserError(f"cannot open the socket @{address[1:]}: {error.strerror}") from None
    await server.serve_forever()


async def _share_by_mpi(message: str | None, size: int) -> str | None:
    """Return nothing if MPI does not start, or does not see the whole job."""
    answer = bytearray()
    child = Child(
        [*PYTHON, "-c", _BROADCAST_PROGRAM, str(size), CHANNEL],
        {**os.environ, **_WITHOUT_UCX},
        on_message=answer.extend,
        attached=True,
    )
    child.channel.send((message or "?").encode())
    try:
        status = await child.wait(_SECONDS_TO_BROADCAST + size / 50)
    finally:
        # The child must finalise MPI, or the launcher takes this rank for failed.
        child.join(_SECONDS_TO_FINALISE)
        child.kill()
    return None if status is None else answer.decode()


async def _share_by_home_file(message: str | None, job: str) -> str:
    path = Path.home() / f".{job}"
    if message:
        await _publish(message, path)
    while True:
        with suppress(OSError):
            # Listing the directory makes NFS forget that the file was missing.
            if path.name in os.listdir(path.parent) and path.stat().st_uid == os.getuid():
                text = path.read_text()
                if text.endswith("\n"):
                    return text.strip()
        await asyncio.sleep(0.2)


async def _publish(message: str, path: Path) -> None:
    """Write the file, and keep it until cancelled."""
    try:
        path.unlink(missing_ok=True)
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(f"{message}\n")
        await asyncio.Future()
    except OSError as error:
        raise UserError(
            f"the ranks cannot find each other: MPI did not start, and {path.parent} cannot be "
            f"written ({error.strerror}); under Slurm, use srun --mpi=pmix or --mpi=pmi2"
        ) from None
    finally:
        with suppress(OSError):
            path.unlink()
