"""The site's settings, from the environment and ucx.conf, as the loaded UCX would take them.

They are judged by UCX's own configuration tables. Sites often lack ucx_info, which in any case
prints one spelling of each setting and accepts bad values. The tables' layout is not a public
interface, but has changed only once since UCX 1.8.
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
from ucxdiag.model.releases import LastUcxConfLineWins, PersonalUcxConf, Release
from ucxdiag.model.stack import ENVIRONMENT, Setting

#: The functions that give this host's value for each of ucx_conf.FILTERS.
_HARDWARE = ("ucs_cpu_vendor_name", "ucs_cpu_model_name", "ucs_sys_dmi_product_name")
#: The tables that libucs reads as it loads, when it has no way to report an error.
_READ_AT_LOAD = ("UCS", "UCM")
_WORD = ctypes.sizeof(ctypes.c_void_p)
_DEPRECATED = ctypes.c_size_t(-1).value
_Read = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p, ctypes.c_void_p)
_Help = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_size_t, ctypes.c_void_p)


class Field(NamedTuple):
    """One row of a configuration table: UCX's ucs_config_field_t."""

    name: str
    default: str
    #: Where its value is in the table's struct. An alias has the offset of the field it stands for.
    offset: int
    #: The addresses of the parser's two functions, and the argument that they take.
    read: int
    help: int
    argument: int
    #: The name of the table that it was reached from.
    reader: str = ""

    @property
    def deprecated(self) -> bool:
        """Whether UCX lists the name only to warn of it."""
        return self.offset == _DEPRECATED

    def accepts(self, value: str) -> bool:
        """Whether UCX's own parser takes the value."""
        parsed = ctypes.create_string_buffer(1 << 16)
        return bool(_Read(self.read)(os.fsencode(value), parsed, self.argument) == 1)

    def syntax(self) -> str:
        """Return UCX's own description of the values that it takes."""
        text = ctypes.create_string_buffer(1024)
        _Help(self.help)(text, len(text) - 1, self.argument)
        return os.fsdecode(text.value)


class FoundSettings(NamedTuple):
    """The site's settings, and the ucx.conf files that were read for them."""

    settings: list[Setting]
    files: list[str]
    #: Lines in a section for other hardware.
    skipped: list[Setting]


def read_settings(
    library: ctypes.CDLL,
    release: Release,
    tables: Mapping[str, Field],
    environment: Mapping[str, str],
) -> FoundSettings:
    """Return each setting from ucx.conf and the environment, judged by UCX's `tables`."""
    libucs = linker.file_of(library, "ucs_status_string")
    installed = ucx_conf.installed_files(release, _built_in_directories(libucs, tables), libucs)
    hardware = _read_hardware(library)
    settings: dict[str, Setting] = {}
    skipped: dict[tuple[str, str], Setting] = {}
    shipped_values: dict[str, str] = {}
    files: list[str] = []
    for path in [*installed, *ucx_conf.personal_files(release, environment)]:
        if not (os.path.isfile(path) and os.access(path, os.R_OK)):
            continue
        source = os.path.join(os.path.realpath(os.path.dirname(path)), ucx_conf.NAME)
        if source in files:  # A file that is read twice has the priority of its last reading.
            files.remove(source)
        files.append(source)
        for line in ucx_conf.read_lines(path, hardware):
            setting = Setting(name=line.name, value=line.value, source=source, note=line.note)
            setting.in_file = True
            setting.shipped = line.filtered and path in installed
            if not line.applies:
                skipped[line.name, source] = setting
            elif LastUcxConfLineWins.holds_for(release) or line.name not in settings:
                if overridden := settings.get(line.name):
                    # One file can be reached by several paths, and is not underneath itself.
                    same_file = overridden.source == source
                    setting.underneath = overridden.underneath if same_file else overridden.value
                settings[line.name] = setting
                if setting.shipped:
                    shipped_values[line.name] = line.value
    for name, value in environment.items():
        if name.startswith("UCX_"):
            overridden = settings.get(name)
            settings[name] = Setting(name=name, value=value, source=ENVIRONMENT)
            if overridden:
                settings[name].in_file, settings[name].underneath = True, overridden.value
    for setting in settings.values():
        # UCX reads this variable directly, so it is in no table.
        if not (setting.name == "UCX_CONFIG_DIR" and PersonalUcxConf.holds_for(release)):
            _judge(setting, tables.get(setting.name))
        setting.shipped_value = shipped_values.get(setting.name)
    _mark_unread(settings, tables)
    return FoundSettings(
        settings=[settings[name] for name in sorted(settings)],
        files=files,
        skipped=list(skipped.values()),
    )


def _judge(setting: Setting, field: Field | None) -> None:
    """Fill in what UCX makes of a setting, from its row in UCX's tables."""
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
    """Mark the UCX_MEM_* settings after the first bad one as invalid, since UCX stops there."""
    first_bad = None
    for setting in (settings[name] for name in tables if name in settings):
        if setting.reader != "UCM":
            continue
        if first_bad and setting.state == "effective":
            setting.state = "invalid"
            setting.note = f"UCX stops reading the UCX_MEM_* settings at the bad {first_bad}"
        elif setting.state == "invalid":
            first_bad = first_bad or setting.name


def _read_hardware(library: ctypes.CDLL) -> dict[str, str]:
    """Return this host's value for each section filter, or nothing if UCX has no filters."""
    names = {}
    for key, symbol in zip(ucx_conf.FILTERS, _HARDWARE, strict=True):
        if function := getattr(library, symbol, None):
            function.restype = ctypes.c_char_p
            names[key] = os.fsdecode(function() or b"")
    return names if len(names) == len(_HARDWARE) else {}


def _built_in_directories(libucs: str, tables: Mapping[str, Field]) -> list[str]:
    """Find `<sysconfdir>/ucx` among the strings in libucs, since no function gives it."""
    with open(libucs, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as image:
        ends = [found.start() + 4 for found in re.finditer(rb"/ucx(?:/ucx\.conf)?\0", image)]
        strings = [os.fsdecode(image[image.rfind(b"\0", 0, end) + 1 : end]) for end in ends]
    modules = tables["UCX_MODULE_DIR"].default
    # Debug information names the source tree, which is often called ucx too.
    paths = [text for text in strings if text.startswith("/") and text != modules]
    return [path for path in paths if "/etc/" in path][:1] or paths[:1]


def read_tables(library: ctypes.CDLL) -> dict[str, Field]:
    """Return each variable that UCX would look up, in the order in which it does."""
    # A row is one word wider since the release that added this symbol and a parser function.
    width = 11 if hasattr(library, "ucs_config_doc_nop") else 10
    table_parser = linker.address_of(library, "ucs_config_sscanf_table")

    def walk_fields(table: int, prefix: str, *, descend: bool) -> Iterator[tuple[str, Field]]:
        """Yield every name that sets a field of the table, without the leading UCX_.

        A nested table's fields go by its own prefix, and also by that of each table above it.
        """
        for field in _read_fields(table, width):
            if field.read != table_parser:
                yield prefix + field.name, field
                continue
            if descend:
                yield from walk_fields(field.argument, field.name, descend=True)
            # A nested table's own default is a list of overrides, as in "A=1;B=2".
            overrides = dict(pair.partition("=")[::2] for pair in field.default.split(";"))
            for name, inner in walk_fields(field.argument, prefix, descend=False):
                override = overrides.get(inner.name, overrides.get(field.name + inner.name))
                yield name, inner if override is None else inner._replace(default=override)

    found: dict[str, Field] = {}
    for reader, prefix, table in _walk_tables(library):
        for name, field in walk_fields(table, prefix, descend=True):
            if f"UCX_{name}" not in found or found[f"UCX_{name}"].deprecated:
                found[f"UCX_{name}"] = field._replace(reader=reader)
    return found


def _walk_tables(library: ctypes.CDLL) -> Iterator[tuple[str, str, int]]:
    """Yield the name, prefix and address of each table that is registered with libucs.

    They are in a circular list of (name, prefix, fields, size, previous, next).
    """
    head = linker.address_of(library, "ucs_config_global_list")
    link = _read_words(head, 2)[1]
    while link != head:
        name, prefix, table, _, _, link = _read_words(link - 4 * _WORD, 6)
        if table:
            yield _read_string(name), _read_string(prefix), table


@cache
def _read_fields(table: int, width: int) -> list[Field]:
    rows = []
    while _read_words(table, 1)[0]:
        rows.append(_read_words(table, width))
        table += width * _WORD
    # An alias has no default of its own, and takes that of the field with the same offset.
    defaults = {offset: _read_string(default) for _, default, _, offset, *_ in rows if default}
    return [
        Field(
            name=_read_string(name),
            default=_read_string(default) if default else defaults.get(offset, ""),
            offset=offset,
            read=parser[0],
            help=parser[4],
            argument=parser[-1],
        )
        for name, default, _, offset, *parser in rows
    ]


def _read_words(address: int, count: int) -> list[int]:
    return list((ctypes.c_size_t * count).from_address(address))


def _read_string(address: int) -> str:
    return os.fsdecode(ctypes.string_at(address)) if address else ""
