"""Every setting that the loaded UCX has, read from its own configuration tables.

Sites often lack ucx_info, which in any case prints one spelling of each setting and accepts
bad values. The tables' layout is not a public interface, but has changed once since UCX 1.8.
"""

import ctypes
import os
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from ucxdiag.inventory.probes import linker

_WORD = ctypes.sizeof(ctypes.c_void_p)
_DEPRECATED = ctypes.c_size_t(-1).value
_Read = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p)
_Help = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)


class Field(NamedTuple):
    name: str
    default: str
    #: Of its value in the table's struct. An alias shares it with the field that it stands for.
    offset: int
    #: The parser: two functions and their argument.
    read: int
    help: int
    argument: int
    #: The name of the table that it was reached from.
    reader: str = ""

    @property
    def deprecated(self) -> bool:
        return self.offset == _DEPRECATED

    def accepts(self, value: str) -> bool:
        parsed = ctypes.create_string_buffer(1 << 16)
        return bool(_Read(self.read)(os.fsencode(value), parsed, self.argument) == 1)

    def syntax(self) -> str:
        text = ctypes.create_string_buffer(1024)
        _Help(self.help)(text, len(text) - 1, self.argument)
        return os.fsdecode(text.value)


def read_tables(library: ctypes.CDLL) -> dict[str, Field]:
    """Each variable that UCX would look up, in the order in which it does."""
    # UCX 1.17 gave each parser one more function.
    width = 11 if hasattr(library, "ucs_config_doc_nop") else 10
    nested = linker.address_of(library, "ucs_config_sscanf_table")

    def names(table: int, prefix: str, descend: bool) -> Iterator[tuple[str, Field]]:
        """A nested table's fields answer to its own prefix and to that of each table above."""
        for field in _fields(table, width):
            if field.read != nested:
                yield prefix + field.name, field
                continue
            if descend:
                yield from names(field.argument, field.name, True)
            overrides = dict(pair.partition("=")[::2] for pair in field.default.split(";"))
            for name, inner in names(field.argument, prefix, False):
                override = overrides.get(inner.name, overrides.get(field.name + inner.name))
                yield name, inner if override is None else inner._replace(default=override)

    found: dict[str, Field] = {}
    for reader, prefix, table in _tables(library):
        for name, field in names(table, prefix, True):
            if f"UCX_{name}" not in found or found[f"UCX_{name}"].deprecated:
                found[f"UCX_{name}"] = field._replace(reader=reader)
    return found


def _tables(library: ctypes.CDLL) -> Iterator[tuple[str, str, int]]:
    """A circular list of (name, prefix, fields, size, previous, next)."""
    head = linker.address_of(library, "ucs_config_global_list")
    link = _words(head, 2)[1]
    while link != head:
        name, prefix, table, _, _, link = _words(link - 4 * _WORD, 6)
        if table:
            yield _string(name), _string(prefix), table


@cache
def _fields(table: int, width: int) -> list[Field]:
    rows = []
    while _words(table, 1)[0]:
        rows.append(_words(table, width))
        table += width * _WORD
    defaults = {row[3]: _string(row[1]) for row in rows if row[1]}
    return [
        Field(
            _string(name),
            _string(default) if default else defaults.get(offset, ""),
            offset,
            parser[0],
            parser[4],
            parser[-1],
        )
        for name, default, _, offset, *parser in rows
    ]


def _words(address: int, count: int) -> list[int]:
    return list((ctypes.c_size_t * count).from_address(address))


def _string(address: int) -> str:
    return os.fsdecode(ctypes.string_at(address)) if address else ""
