"""Snippets for POSIX shells and for csh."""

import re
import shlex

from ucxdiag.render.document import UNPRINTABLE
from ucxdiag.render.snippets.format import Format, Request, first_of


def sh_command(name: str, value: str | None) -> str:
    if value is None:
        return f"unset {shlex.quote(name)}"
    return f"export {shlex.quote(name)}={UNPRINTABLE.sub(_sh_control, shlex.quote(value))}"


def _sh_control(found: re.Match[str]) -> str:
    """Keep control bytes off the terminal. A newline stays: $(...) would drop it."""
    if found[0] == "\n":
        return "\n"
    octal = "".join(f"\\{byte:03o}" for byte in found[0].encode(errors="replace"))
    return f"'\"$(printf '{octal}')\"'"


def _csh_word(value: str) -> str:
    if re.fullmatch(r"[\w.,:/+-]+", value, re.ASCII):
        return value
    # Single quotes do not protect these three, so each stands outside them, escaped.
    return "'" + re.sub(r"['!\\]", lambda found: f"'\\{found[0]}'", value) + "'"


def _write_sh(request: Request) -> list[str]:
    return [sh_command(name, value) for name, value in request.change.items()]


def _write_csh(request: Request) -> list[str]:
    return [
        f"unsetenv {name}" if value is None else f"setenv {name} {_csh_word(value)}"
        for name, value in request.change.items()
    ]


SH = Format(_write_sh, obstacle=lambda name, value: None)
CSH = Format(_write_csh, obstacle=lambda name, value: first_of(value))
