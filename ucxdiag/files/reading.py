"""Turning a file that a user names into text, whether it is a log, a plan or a report.

A file may be compressed with gzip, bzip2 or xz. It is UTF-8, or UTF-16 with a byte order mark.
The libraries for this are imported on first use, since most commands read no such file.
"""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import cast

from ucxdiag.errors import UserError
from ucxdiag.text import printable

UNPACKING_ADVICE = (
    "Unpack an archive or a file that is compressed twice; for a core dump, pipe in gdb's `bt`"
)
_CHUNK_SIZE = 128 * 1024
#: The module for each compressed file type. A Python that a site built may lack one.
_DECOMPRESSORS = {"gz": "gzip", "bz2": "bz2", "xz": "lzma"}


class DamagedFileError(UserError):
    """A file could be read only up to some point, as when compressed data breaks off."""


@contextmanager
def open_input(path: str | Path) -> Iterator[io.BufferedReader]:
    """Open a file for reading bytes, or standard input for `-`. Raises UserError."""
    try:
        if str(path) != "-":
            with open(path, "rb") as stream:
                yield stream
        elif sys.stdin is None:
            raise UserError("standard input is closed")
        else:
            yield cast(io.BufferedReader, sys.stdin.buffer)
    except OSError as error:
        raise UserError(f"cannot read {printable(str(path))}: {error.strerror or error}") from None


def decode_stream(stream: io.BufferedReader, name: str, errors: str) -> Iterator[str]:
    """Yield a stream's text in pieces, handling undecodable bytes as `bytes.decode` does.

    Raises UserError for an archive or a program. If compressed data breaks off, the text up to
    there comes before the DamagedFileError.
    """
    import webencodings

    pieces, _ = webencodings.iter_decode(_decompress(stream, name), "utf-8", errors)
    yield from pieces


def read_text(path: str | Path, limit: int, limit_name: str) -> str:
    """Return the whole text of a plan or a report. Raises UserError.

    `limit` is the most characters to accept, and `limit_name` is how a message states that.
    Bytes that are not text are refused, since a guess could be wrong without anyone noticing.
    """
    pieces: list[str] = []
    length = 0
    too_large = UserError(f"{path}: larger than {limit_name}")
    with open_input(path) as stream:
        if os.fstat(stream.fileno()).st_size > limit:
            raise too_large
        try:
            for piece in decode_stream(stream, str(path), "strict"):
                if "\0" in piece:
                    raise UserError(
                        f"{path}: it has NUL bytes, so it is damaged, binary, UTF-32, or UTF-16 "
                        "with no byte order mark; save it as UTF-8"
                    )
                pieces.append(piece)
                length += len(piece)
                if length > limit:
                    raise too_large
        except UnicodeDecodeError as error:
            before = "".join(pieces) + error.object[: error.start].decode(error.encoding)
            line = before.count("\n") + 1
            raise UserError(
                f"{path}: line {line}: byte {error.object[error.start]:#04x} is not "
                f"{error.encoding.upper()} text; the file is truncated, or else save it as UTF-8"
            ) from None
    return "".join(pieces)


def _decompress(stream: io.BufferedReader, name: str) -> Iterator[bytes]:
    import filetype

    kind = filetype.archive_match(stream.peek())
    try:
        if kind and kind.extension in _DECOMPRESSORS:
            stream = import_module(_DECOMPRESSORS[kind.extension]).open(stream)
            kind = filetype.archive_match(stream.peek(_CHUNK_SIZE))
        if not kind:
            # `read` would lose what it had gathered when the data breaks off.
            yield from iter(lambda: stream.read1(_CHUNK_SIZE), b"")
    except Exception as error:  # Each decompressor has exceptions of its own.
        raise DamagedFileError(f"{name} is cut short or damaged ({error})") from None
    if kind:
        raise UserError(f"{name} is not text, but {kind.mime}. {UNPACKING_ADVICE}")
