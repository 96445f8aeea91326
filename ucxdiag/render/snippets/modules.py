"""Module files for Lmod, in Lua, and for Environment Modules, in Tcl."""

import re

from ucxdiag.render.snippets.format import Format, Request, first_of


def lua_command(name: str, value: str | None, *, pushenv: bool) -> str:
    if value is None:
        return f'pushenv("{name}", false)' if pushenv else f'unsetenv("{name}")'
    escaped = re.sub(r'["\\]', r"\\\g<0>", value)
    return f'{"pushenv" if pushenv else "setenv"}("{name}", "{escaped}")'


def tcl_command(name: str, value: str | None, *, pushenv: bool) -> str:
    if value is None:
        return f"unsetenv {name}"
    # Braces protect everything but braces and backslashes.
    word = re.sub(r"\W", r"\\\g<0>", value) if re.search(r"[{}\\]", value) else f"{{{value}}}"
    return f"{'pushenv' if pushenv else 'setenv'} {name} {word}"


def _write_lua(request: Request) -> list[str]:
    pushenv = request.pushenv is not False
    return [lua_command(name, value, pushenv=pushenv) for name, value in request.change.items()]


def _write_tcl(request: Request) -> list[str]:
    pushenv = request.pushenv is True
    lines = [tcl_command(name, value, pushenv=pushenv) for name, value in request.change.items()]
    if None in request.change.values():
        lines.insert(0, "# Unloading the module does not bring back what unsetenv removes.")
    return lines


def _lmod_obstacle(name: str, value: str) -> str | None:
    return first_of(value)


def _tcl_obstacle(name: str, value: str) -> str | None:
    return first_of(value)


LMOD = Format(_write_lua, _lmod_obstacle, comment="--")
TCL = Format(_write_tcl, _tcl_obstacle, preamble=["#%Module"])
