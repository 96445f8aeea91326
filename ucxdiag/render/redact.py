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

#: Fields for our own words and for versions. A user called "driver" must not rename an allocator.
_OURS = re.compile(
    "status|outcome|verdict|detected|actual|purpose|severity|standing|state|stage|layer|confidence|signal|"
    "transports?|(peer_)?allocators?|orders?|operations?|preset|finding|modules|unset|started|"
    r"origin|kind|protocol|package|plugin|compute_mode|vendor|driver|(\w+_)?version"
)
_OUR_WORD = re.compile(r"[\w :+-]+|[\d.]+")
#: Fields that hold ids or names of columns. Only the values of their settings can be private.
_IDS = frozenset(["id", "column", "cell", "cells", "fixes", "remaining", "sped_up", "still_slow"])
_KEYED_BY_ID = frozenset(["known_failures", "failures"])
_ID_START = re.compile(r"(?:[\w+-]+/){4}[\w+-]+(?:=|$)|[\w+-]+(?:=|$)|")

#: A name starts where no letter or digit comes before it, unless that one ends an escape: a
#: URL-quoted character in a cell id, a spelt-out newline, or a colour code in a log.
_START = r"(?:(?<![^\W_])|(?<=%[0-9A-F]{2})|(?<=\\[nt]|\[m)|(?<=[\[;]\dm)|(?<=[\[;]\d\dm))"
_END = r"(?![^\W_])"
_SLASH = "(?:/|%2F)"
#: Someone's home, as sites commonly lay them out.
_HOME = re.compile(
    rf"{_SLASH}(?:home\d?|homes|[Uu]sers){_SLASH}(?:[a-z]{_SLASH}(?=\w))?([\w-]+(?:\.[\w-]+)*)"
)
#: How UCX and Open MPI begin a line. They write places in their source in much the same way.
_LOGGED_HOST = re.compile(r"\[([A-Za-z][\w.-]{0,252}):\d+[:\] ]")
_SOURCE_FILE = re.compile(r"\.(c|h|cc|cpp|cu|py|inl)$")
_ADDRESS = re.compile(r"(?<![\w.-])(?!127\.|0\.)(?:\d{1,3}\.){3}\d{1,3}(?![\w-]|\.\d)")
#: A number in a host's name, or a range of them as `text.collapse` writes it.
_NUMBER = r"(?:\d{1,64}|\[[\d,-]+\])"


def redacted(report: Report) -> Report:
    if report.redacted:
        return report
    copy: Report = _rewritten(report, "", cache(_Redactor(report).text))
    copy.redacted = True
    return copy


def _rewritten(value: Any, field: str, text: Callable[[str], str]) -> Any:
    """A copy of any part of a report, with `text` applied to each string that may be private."""
    if isinstance(value, str):
        if field in _IDS:
            start = _ID_START.match(value)[0]  # type: ignore[index]
            return start + text(value.removeprefix(start))
        return value if _is_ours(field) and _OUR_WORD.fullmatch(value) else text(value)
    if isinstance(value, list | tuple):
        if field == "gpus":  # A GPU's name is the vendor's, even where a host is called after it.
            return [msgspec.structs.replace(gpu, uuid="") for gpu in value]
        return type(value)(_rewritten(one, field, text) for one in value)
    if isinstance(value, dict):
        keys = (_rewritten(key, "id", text) if field in _KEYED_BY_ID else key for key in value)
        if field == "python_ucx":
            keys = (text(key) for key in value)
        inner = "verdict" if field == "failures" else ""
        return dict(zip(keys, _rewritten(list(value.values()), inner, text), strict=True))
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value)
        return type(value)(**{name: _rewritten(one, name, text) for name, one in fields.items()})
    return value


@cache
def _is_ours(field: str) -> bool:
    return bool(_OURS.fullmatch(field))


class _Redactor:
    def __init__(self, report: Report) -> None:
        texts: dict[str, str] = {}
        _rewritten(report, "", lambda text: texts.setdefault(text, text))
        hosts = _host_names(report, texts)
        others = {name for text in texts for name in _HOME.findall(text)}
        users = [name for name in [report.user, *sorted(others)] if name]

        self._stand_ins: dict[str, dict[str, str]] = {"host": {}, "user": {}}
        self._stems = {"host": _stem(hosts, "host", "node"), "user": _stem(users, "user", "person")}
        self._own_home = "~" + self._stand_in("user", report.user)
        for name in users:
            self._stand_in("user", name)
        for name in sorted(hosts):
            self._host(name)

        home = report.home.rstrip("/")
        homes = {home, quote(home, safe="", errors="replace")}
        self._home = re.compile(_any_of(map(re.escape, homes)) + _END)
        self._users = re.compile(_START + _any_of(map(re.escape, users)) + _END)
        parts = [name.partition(".") for name in hosts if not _ADDRESS.fullmatch(name)]
        families = _any_of({_family(short) for short, _, _ in parts})
        domains = {re.escape(domain) for _, _, domain in parts}
        self._hosts = re.compile(rf"{_START}{families}(?:\.{_any_of(domains)})?{_END}")
        # A domain of one word, such as "local", is private only as part of a host's name.
        self._domains = re.compile(_START + _any_of(one for one in domains if "." in one) + _END)

    def text(self, text: str) -> str:
        text = self._home.sub(self._own_home, text)
        text = _HOME.sub(lambda found: "~" + self._stand_in("user", found[1]), text)
        text = self._hosts.sub(lambda found: self._host(found[0]), text)
        text = _ADDRESS.sub(lambda found: self._host(found[0]), text)
        text = self._domains.sub("domain", text)
        return self._users.sub(lambda found: self._stand_in("user", found[0]), text)

    def _host(self, name: str) -> str:
        if "[" in name:
            return "host[...]"
        return self._stand_in("host", name if _ADDRESS.fullmatch(name) else name.partition(".")[0])

    def _stand_in(self, kind: str, name: str) -> str:
        known = self._stand_ins[kind]
        return known.setdefault(name.lower(), f"{self._stems[kind]}{len(known) + 1}")


def _host_names(report: Report, texts: Iterable[str]) -> set[str]:
    logged = {name for text in texts for name in _LOGGED_HOST.findall(text)}
    return {
        *(host.name for host in report.stack.hosts),
        *(host.name for host in report.host_results),
        *(name for pair in report.pairs for name in pair.hosts),
        *(name for name in logged if not _SOURCE_FILE.search(name)),
    } - {"", "localhost"}


def _stem(names: Iterable[str], usual: str, other: str) -> str:
    """Where the real hosts are host1 and host2, their stand-ins must look different."""
    return other if any(name.lower().startswith(usual) for name in names) else usual


def _family(name: str) -> str:
    """One pattern for gpu001 to gpu999, which keeps a thousand hosts as quick as one."""
    if not re.match(r"\D+\d", name):
        return re.escape(name)
    return "(?i:" + _NUMBER.join(map(re.escape, re.split(r"\d+", name))) + ")"


def _any_of(patterns: Iterable[str]) -> str:
    return f"(?:{'|'.join(sorted(filter(None, patterns), key=len, reverse=True)) or '(?!)'})"
