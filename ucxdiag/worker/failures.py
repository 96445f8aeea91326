"""The ways in which a worker can end a cell without crashing."""

from ucxdiag.model.cell import Verdict


class Unavailable(Exception):
    """The cell cannot run here, which says nothing about UCX."""


class Corrupt(Exception):
    """Wrong bytes arrived."""


def verdict_for(error: Exception) -> tuple[Verdict, str]:
    text = " ".join(str(error).split())[:500].encode(errors="replace").decode()
    if isinstance(error, Unavailable):
        return "skipped", text
    if isinstance(error, Corrupt):
        return "corrupt", text
    reason = f"{type(error).__name__}: {text}"
    if isinstance(error, MemoryError) or "outofmemory" in "".join(
        filter(str.isalpha, reason.lower())
    ):
        return "out-of-memory", reason
    return "error", reason
