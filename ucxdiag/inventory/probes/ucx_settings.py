"""The site's settings, from the environment and ucx.conf, as the loaded UCX would take them.

They are judged by UCX's own configuration tables. Sites often lack ucx_info, which in any case
prints one spelling of each setting and accepts bad values. The tables' layout is not a public
interface, but has changed once since UCX 1.8.
"""

import ctypes
import mmap
import os
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import NamedTuple

from ucxdiag.inventory import ucx_conf
from ucxdiag.inventory.probes import linker
from ucxdiag.model.stack import Setting

_HARDWARE = ("ucs_cpu_vendor_name", "ucs_cpu_model_name", "ucs_sys_dmi_product_name")
#: The tables that libucs reads as it loads, when it has no way to report an error.
_READ_AT_LOAD = ("UCS", "UCM")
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


class FoundSettings(NamedTuple):
    settings: list[Setting]
    files: list[str]
    skipped: list[Setting]


def read_settings(
    library: ctypes.CDLL,
    release: tuple[int, ...],
    tables: Mapping[str, Field],
    environment: Mapping[str, str],
) -> FoundSettings:
    libucs = linker.file_of(library, "ucs_status_string")
    installed = ucx_conf.installed_files(release, _built_in_directories(libucs, tables), libucs)
    hardware = _hardware(library)
    settings: dict[str, Setting] = {}
    files, skipped = [], []
    for path in [*installed, *ucx_conf.personal_files(release, environment)]:
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            continue
        source = os.path.join(os.path.realpath(os.path.dirname(path)), ucx_conf.NAME)
        files.append(source)
        for line in ucx_conf.read_lines(path, hardware):
            setting = Setting(name=line.name, value=line.value, source=source, note=line.note)
            setting.in_file, setting.shipped = True, line.filtered and path in installed
            if not line.applies:
                skipped.append(setting)
            elif release >= (1, 12) or line.name not in settings:
                weaker = settings.get(line.name)
                if weaker:  # One file can be reached by several paths.
                    same = weaker.source == source
                    setting.underneath = weaker.underneath if same else weaker.value
                settings[line.name] = setting
    for name, value in environment.items():
        if name.startswith("UCX_"):
            weaker = settings.get(name)
            settings[name] = Setting(name=name, value=value, source="environment")
            if weaker:
                settings[name].in_file, settings[name].underneath = True, weaker.value
    for setting in settings.values():
        if setting.name != "UCX_CONFIG_DIR" or release < (1, 12):
            _judge(setting, tables.get(setting.name))
    _mark_unread(settings, tables)
    once_each = {(setting.name, setting.source): setting for setting in skipped}
    in_order = [settings[name] for name in sorted(settings)]
    return FoundSettings(
        in_order, list(dict.fromkeys(reversed(files)))[::-1], list(once_each.values())
    )


def _judge(setting: Setting, field: Field | None) -> None:
    if field is None:
        setting.state = "unknown"
    elif field.deprecated:
        setting.state, setting.reader = "unknown", field.reader
        setting.note = "it is deprecated"
    else:
        setting.default, setting.reader = field.default, field.reader
        if not field.accepts(setting.value):
            setting.state = "invalid" if field.reader.startswith(_READ_AT_LOAD) else "fatal"
            setting.expected = field.syntax()


def _mark_unread(settings: Mapping[str, Setting], tables: Mapping[str, Field]) -> None:
    """UCX gives up on the UCX_MEM_* settings at the first bad one."""
    culprit = None
    for setting in (settings[name] for name in tables if name in settings):
        if setting.reader != "UCM":
            continue
        if culprit and setting.state == "effective":
            setting.state = "invalid"
            setting.note = f"UCX stops reading the UCX_MEM_* settings at the bad {culprit}"
        elif setting.state == "invalid":
            culprit = culprit or setting.name


def _hardware(library: ctypes.CDLL) -> dict[str, str]:
    """What UCX calls this machine. Empty for the releases that have no section filters."""
    names = {}
    for key, symbol in zip(ucx_conf.FILTERS, _HARDWARE, strict=True):
        if function := getattr(library, symbol, None):
            function.restype = ctypes.c_char_p
            names[key] = os.fsdecode(function() or b"")
    return names if len(names) == len(_HARDWARE) else {}


def _built_in_directories(libucs: str, tables: Mapping[str, Field]) -> list[str]:
    """`<sysconfdir>/ucx`. No function gives it, so it is picked from the library's strings."""
    with open(libucs, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
        ends = [found.start() + 4 for found in re.finditer(rb"/ucx(?:/ucx\.conf)?\0", image)]
        strings = [os.fsdecode(image[image.rfind(b"\0", 0, end) + 1 : end]) for end in ends]
    modules = tables["UCX_MODULE_DIR"].default
    # Debug information names the source tree, which is often called ucx too.
    paths = [text for text in strings if text.startswith("/") and text != modules]
    return [path for path in paths if "/etc/" in path][:1] or paths[:1]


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
