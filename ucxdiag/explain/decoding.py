"""From a log file, plain or compressed, in UTF-8, UTF-16 or UTF-32, to blocks of UTF-8."""

import bz2
import codecs
import gzip
import io
import json
import lzma
import re
import string
import zlib
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, BinaryIO

from ucxdiag.errors import UserError

BLOCK_SIZE = 128 * 1024
_COMPRESSIONS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b\x08": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
}
_OTHER_FORMATS = {
    b"\x7fELF": "a program or a core dump; for a core dump, pipe in gdb's `bt` instead",
    b"PK\x03\x04": "a zip archive; unpack it first",
    b"\x28\xb5\x2f\xfd": "compressed with zstd; pipe it through zstdcat",
    b"\x89PNG": "an image",
    b"\xff\xd8\xff": "an image",
    b"%PDF-": "a PDF",
}
#: Five letters, however many bytes each takes. In mixed case they could be Chinese in UTF-16.
_WORD = re.compile(rb"[A-Za-z](\0{0,3})(?:(?:[a-z]\1){4}|(?:[A-Z]\1){4})")
_BLANK = codecs.BOM_UTF8 + codecs.BOM_UTF16 + string.whitespace.encode()
_NOT_TEXT = re.compile("[\x01-\x06\x0e-\x1a\x1c-\x1f\x7f\ufffd]")


class EmptyLogError(UserError):
    """There is nothing but white space to read."""


class TruncatedLogError(UserError):
    """Compressed data broke off. The blocks before the break have been delivered."""


def text_blocks(stream: BinaryIO, name: str) -> Iterator[bytes]:
    """The text in blocks of about BLOCK_SIZE, each ending with a line where the text has lines."""
    chunks = _chunks(stream, name)
    first = next(chunks, b"")
    _refuse_other_formats(first, name)
    chunks = chain([first], chunks)
    encoding = json.detect_encoding(_first_word(first))
    if encoding != "utf-8":
        chunks = (text.encode() for text in codecs.iterdecode(chunks, encoding, "replace"))
    blank = True
    for block in whole_lines(chunks):
        if blank and (content := block.replace(b"\0", b"").strip(_BLANK)):
            blank = False
            text = content.decode(errors="replace")
            if len(_NOT_TEXT.findall(text)) > 0.3 * len(text):
                raise UserError(f"{name} is binary data, not a log")
        yield block
    if blank:
        raise EmptyLogError(f"{name} is empty")


def whole_lines(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """The same bytes, cut after the last line feed of each chunk."""
    rest = b""
    try:
        for chunk in chunks:
            end = chunk.rfind(b"\n") + 1 or len(chunk)
            if block := rest + chunk[:end]:
                yield block
            rest = chunk[end:]
    except TruncatedLogError:
        if rest:
            yield rest
        raise
    if rest:
        yield rest


def _chunks(stream: BinaryIO, name: str) -> Iterator[bytes]:
    start = stream.read(BLOCK_SIZE)
    for magic, decompress in _COMPRESSIONS.items():
        if start.startswith(magic):
            yield from _decompressed(decompress(_Rejoined(start, stream)), name)
            return
    yield start
    yield from iter(lambda: stream.read(BLOCK_SIZE), b"")


def _decompressed(stream: io.BufferedIOBase, name: str) -> Iterator[bytes]:
    # read1, since read would lose what it had gathered when the data breaks off.
    chunk = b""
    try:
        while piece := stream.read1(BLOCK_SIZE - len(chunk)):
            chunk += piece
            if len(chunk) == BLOCK_SIZE:
                yield chunk
                chunk = b""
    except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
        if chunk:
            yield chunk
        raise TruncatedLogError(f"{name} is cut short or damaged ({error})") from None
    yield chunk


class _Rejoined(io.RawIOBase):
    """A stream with its first bytes put back, because a pipe cannot be rewound."""

    def __init__(self, start: bytes, rest: BinaryIO) -> None:
        self._start = io.BytesIO(start)
        self._rest = rest

    def read(self, size: int = -1) -> bytes:
        return self._start.read(size) or self._rest.read(size)


def _refuse_other_formats(start: bytes, name: str) -> None:
    for magic, what in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise UserError(f"{name} is not a log: it is {what}")
    if start[257:262] == b"ustar":
        raise UserError(f"{name} is not a log: it is a tar archive; unpack it first")
    if start.startswith(tuple(_COMPRESSIONS)):
        raise UserError(f"{name} is compressed twice; unpack it first")


def _first_word(start: bytes) -> bytes:
    """Four aligned bytes of text. The log's first bytes may be stray ones, or a hole of NULs."""
    word = _WORD.search(start)
    return start[word.start() + -word.start() % 4 :][:4] if word else b""
