"""The last resort, for `srun --mpi=none` or a broken MPI: a private file in a shared home."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path

from ucxdiag.model.errors import UserError


async def spread(invitation: str | None, job: str) -> str:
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
