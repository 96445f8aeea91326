"""The site's settings, from the environment and ucx.conf, as the loaded UCX would take them."""

import ctypes
import mmap
import os
import re
from collections.abc import Mapping
from typing import NamedTuple

from ucxdiag.inventory import ucx_conf
from ucxdiag.inventory.probes import linker
from ucxdiag.inventory.probes.ucx_tables import Field
from ucxdiag.model.stack import Setting

_HARDWARE = ("ucs_cpu_vendor_name", "ucs_cpu_model_name", "ucs_sys_dmi_product_name")
#: The tables that libucs reads as it loads, when it has no way to report an error.
_READ_AT_LOAD = ("UCS", "UCM")


class Found(NamedTuple):
    settings: list[Setting]
    files: list[str]
    skipped: list[Setting]


def read_settings(
    library: ctypes.CDLL,
    release: tuple[int, ...],
    tables: Mapping[str, Field],
    environment: Mapping[str, str],
) -> Found:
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
                settings[line.name] = setting
    for name, value in environment.items():
        if name.startswith("UCX_"):
            in_file = name in settings
            settings[name] = Setting(name=name, value=value, source="environment", in_file=in_file)
    for setting in settings.values():
        if setting.name != "UCX_CONFIG_DIR" or release < (1, 12):
            _judge(setting, tables.get(setting.name))
    _mark_unread(settings, tables)
    once_each = {(setting.name, setting.source): setting for setting in skipped}
    in_order = [settings[name] for name in sorted(settings)]
    return Found(in_order, list(dict.fromkeys(reversed(files)))[::-1], list(once_each.values()))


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
