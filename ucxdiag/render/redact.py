"""A copy of a report without host names, user names, home paths and secrets, wherever they occur.

Each name gets a numbered stand-in, so that the reader can still tell two hosts apart.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any
from urllib.parse import quote

import msgspec

from ucxdiag.model.report import Report
from ucxdiag.model.secrets import HIDDEN, hide_secrets, is_secret_name
from ucxdiag.model.stack import Gpu

#: These fields hold our own words or versions, which stay as they are. Otherwise a user called
#: "driver" would rename an allocator.
_OUR_FIELDS = re.compile(
    "status|outcome|verdict|detected|actual|purpose|severity|standing|state|stage|layer|confidence|signal|"
    "transports?|(peer_)?allocators?|orders?|operations?|preset|finding|modules|unset|started|"
    r"origin|kind|via|scope|protocol|package|plugin|compute_mode|(unused_)?link|model|vendor|driver|(\w+_)?version"
)
#: A value in one of those fields that does not look like this is redacted all the same.
_OUR_WORD = re.compile(r"[\w :+-]+|[\d.]+")
#: Fields that hold ids or names of columns. Only the values of their settings can be private.
_ID_FIELDS = frozenset(
    ["id", "column", "cell", "cells", "fixes", "remaining", "sped_up", "still_slow"]
)
_KEYED_BY_ID = frozenset(["known_failures", "failures"])
#: Matches an id or a column's name up to the first value of a setting.
_ID_START = re.compile(r"(?:[\w+-]+/){4}[\w+-]+(?:=|$)|[\w+-]+(?:=|$)|")

#: A name starts where no letter or digit comes before it, unless that one ends an escape: a
#: URL-quoted character in a cell id, a spelt-out newline, or a colour code in a log.
_START = r"(?:(?<![^\W_])|(?<=%[0-9A-F]{2})|(?<=\\[nt]|\[m)|(?<=[\[;]\dm)|(?<=[\[;]\d\dm))"
_END = r"(?![^\W_])"
_SLASH = "(?:/|%2F)"
#: Matches someone's home directory, as sites commonly lay those out.
_HOME = re.compile(
    rf"{_SLASH}(?:home\d?|homes|[Uu]sers){_SLASH}(?:[a-z]{_SLASH}(?=\w))?([\w-]+(?:\.[\w-]+)*)"
)
#: Matches the `[host:pid]` with which UCX and Open MPI begin a line. They write a place in their
#: source, `[file.c:line]`, in much the same way.
_LOGGED_HOST = re.compile(r"\[([A-Za-z][\w.-]{0,252}):\d+[:\] ]")
_SOURCE_FILE = re.compile(r"\.(c|h|cc|cpp|cu|py|inl)$")
_ADDRESS = re.compile(r"(?<![\w.-])(?!127\.|0\.)(?:\d{1,3}\.){3}\d{1,3}(?![\w-]|\.\d)")
_GPU_UUID = re.compile(r"\b(?:GPU|MIG)-[0-9a-fA-F]{4,}(?:-[0-9a-fA-F]+)*\b")
#: In a record of one variable, these fields hold its values.
_VALUE_FIELDS = ("value", "underneath")
#: A shorter secret is hidden only beside its name. Elsewhere it may be any word or number.
_SHORTEST_SECRET = 5
#: Matches a number in a host's name, or a range of them as `format_hostlist` writes it.
_NUMBER = r"(?:\d{1,64}|\[[\d,-]+\])"


def redact_report(report: Report) -> Report:
    """Return a copy of the report with stand-ins for its private names."""
    secrets = _compile_secrets(report)
    # Names that are stand-ins already keep their numbers.
    replace_names = str if report.redacted else _Redactor(report).redact

    @cache
    def redact(text: str) -> str:
        return replace_names(hide_secrets(secrets.sub(HIDDEN, text)))

    copy: Report = _rewrite(report, "", redact)
    copy.redacted = True
    return copy


def _rewrite(value: Any, field: str, redact: Callable[[str], str]) -> Any:
    """Return a copy of any part of a report, with `redact` applied to each string that needs it."""
    if isinstance(value, str):
        if field in _ID_FIELDS:
            start = _ID_START.match(value)[0]  # type: ignore[index]
            return start + redact(value.removeprefix(start))
        return value if _is_our_field(field) and _OUR_WORD.fullmatch(value) else redact(value)
    if isinstance(value, list | tuple):
        return type(value)(_rewrite(item, field, redact) for item in value)
    if isinstance(value, dict):
        keys = (_rewrite(key, "id", redact) if field in _KEYED_BY_ID else key for key in value)
        if field == "python_ucx":
            keys = (redact(key) for key in value)
        inner = "verdict" if field == "failures" else ""
        values = [_hide(item) if _is_secret_variable(key) else item for key, item in value.items()]
        return dict(zip(keys, _rewrite(values, inner, redact), strict=True))
    if isinstance(value, Gpu):  # Its name is the vendor's, even where a host is called after it.
        return msgspec.structs.replace(value, uuid="", links={})
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.asdict(value)
        if isinstance(name := fields.get("name"), str) and _is_secret_variable(name):
            fields |= {part: _hide(fields[part]) for part in _VALUE_FIELDS if part in fields}
        return type(value)(**{name: _rewrite(item, name, redact) for name, item in fields.items()})
    return value


def _hide(value: Any) -> Any:
    """Return what stands for a secret variable's value, or for each in a list of them."""
    if isinstance(value, list | tuple):
        return type(value)(map(_hide, value))
    return HIDDEN if value and isinstance(value, str) else value


@cache
def _is_our_field(field: str) -> bool:
    return bool(_OUR_FIELDS.fullmatch(field))


class _Redactor:
    """Knows the private names of one report, and gives each the same stand-in everywhere."""

    def __init__(self, report: Report) -> None:
        # A rewrite that changes nothing collects every string that may be private.
        texts: dict[str, str] = {}
        _rewrite(report, "", lambda text: texts.setdefault(text, text))
        hosts = _collect_host_names(report, texts)
        others = {name for text in texts for name in _HOME.findall(text)}
        users = [name for name in [report.user, *sorted(others)] if name]

        self._stand_ins: dict[str, dict[str, str]] = {"host": {}, "user": {}, "gpu": {}}
        self._stems = {
            "host": _choose_stem(hosts, "host", "node"),
            "user": _choose_stem(users, "user", "person"),
            "gpu": "GPU-",
        }
        self._own_home = "~" + self._assign_stand_in("user", report.user)
        for name in users:
            self._assign_stand_in("user", name)
        for name in sorted(hosts):
            self._replace_host(name)

        home = report.home.rstrip("/")
        homes = {home, quote(home, safe="", errors="replace")}
        self._home = re.compile(_join_alternatives(map(re.escape, homes)) + _END)
        self._users = re.compile(_START + _join_alternatives(map(re.escape, users)) + _END)
        parts = [name.partition(".") for name in hosts if not _ADDRESS.fullmatch(name)]
        families = _join_alternatives({_build_family_pattern(short) for short, _, _ in parts})
        domains = {re.escape(domain) for _, _, domain in parts}
        self._hosts = re.compile(rf"{_START}{families}(?:\.{_join_alternatives(domains)})?{_END}")
        # A domain of one word, such as "local", is private only as part of a host's name.
        self._domains = re.compile(
            _START + _join_alternatives(name for name in domains if "." in name) + _END
        )

    def redact(self, text: str) -> str:
        """Return the text with a stand-in for each private name."""
        text = _GPU_UUID.sub(lambda found: self._assign_stand_in("gpu", found[0]), text)
        text = self._home.sub(self._own_home, text)
        text = _HOME.sub(lambda found: "~" + self._assign_stand_in("user", found[1]), text)
        text = self._hosts.sub(lambda found: self._replace_host(found[0]), text)
        text = _ADDRESS.sub(lambda found: self._replace_host(found[0]), text)
        text = self._domains.sub("domain", text)
        return self._users.sub(lambda found: self._assign_stand_in("user", found[0]), text)

    def _replace_host(self, name: str) -> str:
        if "[" in name:
            return "host[...]"
        return self._assign_stand_in(
            "host", name if _ADDRESS.fullmatch(name) else name.partition(".")[0]
        )

    def _assign_stand_in(self, kind: str, name: str) -> str:
        known = self._stand_ins[kind]
        return known.setdefault(name.lower(), f"{self._stems[kind]}{len(known) + 1}")


def _compile_secrets(report: Report) -> re.Pattern[str]:
    """Return a pattern for the values of the secret variables, as they stand or are quoted."""
    spellings = {
        spelling
        for secret in set(_find_secrets(msgspec.to_builtins(report)))
        if len(secret) >= _SHORTEST_SECRET
        for spelling in (secret, quote(secret, safe="", errors="replace"), ascii(secret)[1:-1])
    }
    return re.compile(_join_alternatives(map(re.escape, spellings)))


def _find_secrets(part: Any) -> Iterator[str]:
    """Yield the values of the secret variables in any part of a report that is plain JSON."""
    if isinstance(part, dict):
        values = [value for name, value in part.items() if _is_secret_variable(name)]
        if isinstance(name := part.get("name"), str) and _is_secret_variable(name):
            values += map(part.get, _VALUE_FIELDS)
        for value in values:
            yield from filter(None, value if isinstance(value, list) else [value])
        part = list(part.values())
    if isinstance(part, list | tuple):
        for item in part:
            yield from _find_secrets(item)


_is_secret_variable = cache(is_secret_name)


def _collect_host_names(report: Report, texts: Iterable[str]) -> set[str]:
    logged = {name for text in texts for name in _LOGGED_HOST.findall(text)}
    return {
        *(host.name for host in report.stack.hosts),
        *(host.name for host in report.host_results),
        *(name for pair in report.pairs for name in pair.hosts),
        *(report.next_step.hosts if report.next_step else ()),
        *(name for name in logged if not _SOURCE_FILE.search(name)),
    } - {"", "localhost"}


def _choose_stem(names: Iterable[str], usual: str, other: str) -> str:
    """Return the word that stand-ins begin with, which differs from how the real names begin."""
    return other if any(name.lower().startswith(usual) for name in names) else usual


def _build_family_pattern(name: str) -> str:
    """Return one pattern for gpu001 to gpu999, which makes a thousand hosts as quick as one."""
    if not re.match(r"\D+\d", name):
        return re.escape(name)
    return "(?i:" + _NUMBER.join(map(re.escape, re.split(r"\d+", name))) + ")"


def _join_alternatives(patterns: Iterable[str]) -> str:
    """Return a pattern that tries these, the longest first. With none, it never matches."""
    return f"(?:{'|'.join(sorted(filter(None, patterns), key=len, reverse=True)) or '(?!)'})"
