"""Writing a directory of generated files without losing anybody's work.

Each file ends in a checksum of itself, by which a later run knows that it may replace it.
"""

import hashlib
import re
from collections.abc import Mapping
from pathlib import Path

from ucxdiag.files.atomic import check_writable, write_atomic
from ucxdiag.model.errors import UserError

_SEAL = re.compile(rb"(?:#|<!--) ucxdiag (\w{12})(?: -->)?\n\Z")


def write_generated(directory: Path, files: Mapping[str, str], *, force: bool = False) -> None:
    """All are checked before any is written. Each must be Markdown or take # comments."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        cause = "it is a file" if isinstance(error, FileExistsError) else error.strerror
        raise UserError(f"cannot use {directory} as a directory: {cause}") from None
    for path in (directory / name for name in files):
        check_writable(path)
        if path.exists() and not force and not _untouched(path):
            raise UserError(
                f"{path} was edited, or not written by ucxdiag; name another directory with "
                "--output, or replace it with --force"
            )
    for name, text in files.items():
        data = text.encode(errors="backslashreplace") + b"\n"
        seal = "<!-- ucxdiag {} -->\n" if name.endswith(".md") else "# ucxdiag {}\n"
        write_atomic(directory / name, data + seal.format(_checksum(data)).encode())


def _untouched(path: Path) -> bool:
    data = path.read_bytes() if path.is_file() else b""
    seal = _SEAL.search(data, max(0, len(data) - 64))
    return seal is not None and seal[1].decode() == _checksum(data[: seal.start()])


def _checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:12]
