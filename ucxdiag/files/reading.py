"""Reading a text file however an editor saved it: with a BOM, CRLF, UTF-16 or UTF-32."""

import json
import os
import sys
from pathlib import Path
from typing import BinaryIO, NamedTuple

from ucxdiag.errors import UserError

_CHUNK = 1 << 20
_UNPACKERS = {
    b"\x1f\x8b": "gunzip",
    b"\xfd7zXZ\0": "unxz",
    b"BZh": "bunzip2",
    b"\x28\xb5\x2f\xfd": "unzstd",
    b"PK\3\4": "unzip",
}


class Limit(NamedTuple):
    size: int
    #: "1 MiB, the limit for a plan"
    words: str


def read_text(path: str | Path, limit: Limit) -> str:
    """The text of a file, or of standard input for `-`, with plain newlines."""
    try:
        if str(path) == "-" and sys.stdin is None:
            raise UserError("standard input is closed")
        if str(path) == "-":
            data = _read_bounded(sys.stdin.buffer, limit.size)
        else:
            with open(path, "rb") as stream:
                data = _read_bounded(stream, limit.size)
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror or error}") from None
    if data is None:
        raise UserError(f"{path}: larger than {limit.words}")
    for magic, program in _UNPACKERS.items():
        if data.startswith(magic):
            raise UserError(f"{path}: the file is compressed; unpack it with {program} first")
    text = _decode(path, data).lstrip("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _read_bounded(stream: BinaryIO, size: int) -> bytearray | None:
    if os.fstat(stream.fileno()).st_size > size:
        return None
    data = bytearray()
    while chunk := stream.read(_CHUNK):
        data += chunk
        if len(data) > size:
            return None
    return data


def _decode(path: str | Path, data: bytearray) -> str:
    # TOML begins with ASCII, as JSON does. A legacy code page is refused, since a guess could be
    # wrong without anyone noticing.
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(encoding, "replace").count("\n") + 1
        if error.reason in ("truncated data", "unexpected end of data"):
            cause = "the file ends in the middle of a character, so it is truncated"
        else:
            byte, name = error.object[error.start], error.encoding.upper()
            cause = f"byte 0x{byte:02x} is not {name} text; save the file as UTF-8"
        raise UserError(f"{path}: line {line}: {cause}") from None
