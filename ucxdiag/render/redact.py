"""A copy of a report without host names, user names and home paths, wherever they occur.

Each name gets a numbered stand-in, so that the reader can still tell two hosts apart.
"""

import re
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any
from urllib.parse import quote

import msgspec

from ucxdiag.model.report import Report

#: Fields that hold only our own names. A user called "driver" must not rename an allocator.
_OURS = frozenset(
    [
        "status",
        "verdict",
        "detected",
        "actual",
        "purpose",
        "severity",
        "standing",
        "state",
        "stage",
        "layer",
        "confidence",
        "signal",
        "transport",
        "allocator",
        "peer_allocator",
        "order",
        "operation",
        "transports",
        "allocators",
        "orders",
        "operations",
        "preset",
        "finding",
        "vendor",
        "version",
        "ucx_version",
        "ucxdiag_version",
        "driver",
        "started",
        "modules",
        "unset",
    ]
)
#: Fields that hold cell ids, or names of columns, as values or keys. Only their settings change.
_IDS = frozenset(["id", "column", "cell", "cells", "fixes", "remaining"])
_KEYED_BY_ID = frozenset(["known_failures", "failures"])
#: In a cell id, a path is URL-quoted.
_START, _END, _SLASH = r"(?:(?<![^\W_])|(?<=%[0-9A-F]{2}))", r"(?![^\W_])", "(?:/|%2F)"
#: Someone's home, as sites commonly lay them out.
_HOME = re.compile(
    rf"{_SLASH}(?:home\d{{0,2}}|homes|[Uu]sers){_SLASH}(?:[a-z]{_SLASH}(?=\w))?([\w-]+(?:\.[\w-]+)*)"
)
#: How UCX and Open MPI begin a line, and how a shell prompt or a launcher names a host.
_LOGGED_HOST = re.compile(r"\[([A-Za-z][\w.-]{0,252}):\d+[:\] ]")
_ADDRESS = re.compile(r"(?<![\w.-])(?!127\.|0\.)(?:\d{1,3}\.){3}\d{1,3}(?![\w-]|\.\d)")
#: A number in a host's name, or a range of them as `hostlist.collapse` writes it.
_NUMBER = r"(?:\d{1,20}|\[[\d,-]+\])"


def redacted(report: Report) -> Report:
    if report.redacted:
        return report
    redactor = _Redactor(report)
    copy = _rewritten(report, "", cache(redactor.text))
    copy.redacted = True
    assert isinstance(copy, Report)
    return copy


def _rewritten(value: Any, field: str, text: Callable[[str], str]) -> Any:
    if field in _OURS or not value:
        return value
    if isinstance(value, str):
        return _rewritten_id(value, text) if field in _IDS else text(value)
    if isinstance(value, list | tuple):
        # A GPU's name is the vendor's, even where a host is called after it.
        return value if field == "gpus" else type(value)(_rewritten(v, field, text) for v in value)
    if isinstance(value, dict):
        keys = (_rewritten_id(key, text) if field in _KEYED_BY_ID else key for key in value)
        return dict(zip(keys, (_rewritten(one, "", text) for one in value.values()), strict=True))
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value)
        return type(value)(**{name: _rewritten(one, name, text) for name, one in fields.items()})
    return value


def _rewritten_id(name: str, text: Callable[[str], str]) -> str:
    axes, equals, settings = name.partition("=")
    return axes + equals + text(settings)


class _Redactor:
    def __init__(self, report: Report) -> None:
        texts: set[str] = set()

        def collect(text: str) -> str:
            texts.add(text)
            return text

        _rewritten(report, "", collect)
        hosts = {host.name for host in report.stack.hosts}
        hosts.update(host.name for host in report.host_results)
        hosts.update(name for pair in report.pairs for name in pair.hosts)
        logged = {name for text in texts for name in _LOGGED_HOST.findall(text)}
        hosts.update(name for name in logged if not re.search(r"\.(c|h|cc|cpp|cu|py|inl)$", name))
        hosts -= {"", "localhost"}
        others = {name for text in texts for name in _HOME.findall(text)}

        self._stand_ins: dict[str, str] = {}
        self._counts = {"host": 0, "user": 0}
        for name in sorted(hosts):
            self._host(name)
        users = [name for name in [report.user, *sorted(others)] if name]
        self._own_home = "~" + self._stand_in("user", report.user)
        for name in users:
            self._stand_in("user", name)

        home = report.home.rstrip("/")
        self._home = _any_of(map(re.escape, {home, quote(home, safe="")} - {""}), start="")
        self._users = _any_of(map(re.escape, users))
        short = {name.partition(".")[0] for name in hosts if not _ADDRESS.fullmatch(name)}
        domains = {name.partition(".")[2] for name in hosts if not _ADDRESS.fullmatch(name)} - {""}
        # One pattern for gpu001 to gpu999 keeps a thousand hosts as quick as one.
        self._hosts = _any_of({_family(name) for name in short if name})
        self._domains = _any_of(map(re.escape, domains), start=r"(?:\.|(?<![^\W_]))")

    def text(self, text: str) -> str:
        text = self._home.sub(lambda _: self._own_home, text)
        text = _HOME.sub(lambda found: "~" + self._stand_in("user", found[1]), text)
        text = _ADDRESS.sub(lambda found: self._host(found[0]), text)
        text = self._domains.sub("", text)
        text = self._hosts.sub(lambda found: self._host(found[0]), text)
        return self._users.sub(lambda found: self._stand_in("user", found[0]), text)

    def _host(self, name: str) -> str:
        if "[" in name:
            return "host[...]"
        return self._stand_in("host", name if _ADDRESS.fullmatch(name) else name.partition(".")[0])

    def _stand_in(self, kind: str, name: str) -> str:
        key = f"{kind} {name.lower()}"
        if key not in self._stand_ins:
            self._counts[kind] += 1
            self._stand_ins[key] = f"{kind}{self._counts[kind]}"
        return self._stand_ins[key]


def _family(name: str) -> str:
    if name[0].isdigit():
        return re.escape(name)
    return _NUMBER.join(map(re.escape, re.split(r"\d+", name)))


def _any_of(patterns: Iterable[str], start: str = _START) -> re.Pattern[str]:
    choices = "|".join(sorted(patterns, key=len, reverse=True)) or "(?!)"
    return re.compile(f"{start}(?:{choices}){_END}", re.IGNORECASE)
