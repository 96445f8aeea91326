"""For ranks on one host: a socket named after the job, which serves this user only."""

import asyncio

from ucxdiag.launch.peers import same_user
from ucxdiag.model.errors import UserError


async def spread(invitation: str | None, job: str) -> str:
    address = f"\0{job}"
    if invitation:
        await _serve(invitation, address)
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


async def _serve(invitation: str, address: str) -> None:
    def answer(_: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if same_user(writer.get_extra_info("socket")):
            writer.write(invitation.encode())
        writer.close()

    try:
        server = await asyncio.start_unix_server(answer, address)
    except OSError as error:
        raise UserError(f"cannot open the socket @{address[1:]}: {error.strerror}") from None
    await server.serve_forever()
