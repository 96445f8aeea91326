"""Turning a file that a user names into text, whether it is a log, a plan or a report.

A file may be compressed with gzip, bzip2 or xz. It is UTF-8, or UTF-16 with a byte order mark.
The libraries that tell these apart are imported on first use, as most commands read no file.
"""

import bz2
import gzip
import io
import lzma
import os
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, cast

from ucxdiag.errors import UserError
from ucxdiag.text import printable

UNPACKING_ADVICE = "Unpack an archive first; for a core dump, pipe in gdb's `bt` instead"
_CHUNK_SIZE = 128 * 1024
_DECOMPRESSORS: dict[str, Callable[..., Any]] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open}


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

    if kind := filetype.archive_match(stream.peek()):
        if kind.extension not in _DECOMPRESSORS:
            raise UserError(f"{name} is not text, but {kind.mime}. {UNPACKING_ADVICE}")
        stream = _DECOMPRESSORS[kind.extension](stream)
    try:
        # `read` would lose what it had gathered when the data breaks off.
        yield from iter(lambda: stream.read1(_CHUNK_SIZE), b"")
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        raise DamagedFileError(f"{name} is cut short or damaged ({error})") from None
