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


def _tcl_obstacle(name: str, value: str) -> str | None:
    # Modules expands a leading ~ and takes --word for an option. Lmod, which reads Tcl files too,
    # strips spaces. Both garble what is not ASCII.
    return first_of(value, r"^~|^--|^ | $|[^ -~]")


LMOD = Format(_write_lua, lambda name, value: first_of(value), comment="--")
TCL = Format(_write_tcl, _tcl_obstacle, preamble=["#%Module"])
