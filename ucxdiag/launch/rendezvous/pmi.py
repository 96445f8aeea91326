"""The PMI-1 wire protocol, which Hydra and `srun --mpi=pmi2` serve."""

import asyncio
import socket

from ucxdiag.model.errors import UserError

_KEY = "ucxdiag"


async def spread(invitation: str | None, descriptor: int) -> str:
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
