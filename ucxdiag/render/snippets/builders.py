"""Fragments for EasyBuild and Spack, which write a site's module files for it.

Both paste a value into Lua or Tcl with little escaping, so their obstacles are many.
"""

import json

from ucxdiag.render.snippets.format import Format, Request, first_of
from ucxdiag.render.snippets.modules import lua_command, tcl_command


def _write_easybuild(request: Request) -> list[str]:
    lines = ["# For the UCX easyconfig. Merge each name with one that it already assigns."]
    values = {
        name: {"value": value, "pushenv": True} if request.pushenv else value
        for name, value in request.change.items()
        if value is not None
    }
    if values:
        entries = (f"    {name!r}: {value!r}," for name, value in values.items())
        lines += ["modextravars = {", *entries, "}"]
    if unset := [name for name, value in request.change.items() if value is None]:
        lua = "\n".join(
            lua_command(name, None, pushenv=request.pushenv is not False) for name in unset
        )
        tcl = "\n".join(tcl_command(name, None, pushenv=False) for name in unset)
        lines += [f"modluafooter = {lua!r}", f"modtclfooter = {tcl!r}"]
    return lines


def _write_spack(request: Request) -> list[str]:
    # Every string is quoted, since YAML reads a bare no or off as false.
    values = [
        f"  {_yaml(name)}: {_yaml(value)}"
        for name, value in request.change.items()
        if value is not None
    ]
    names = [f"  - {_yaml(name)}" for name, value in request.change.items() if value is None]
    environment = (["set:", *values] if values else []) + (["unset:", *names] if names else [])
    lines = [
        "# Merge into modules.yaml, then run: spack module lmod refresh (or tcl).",
        "modules:",
        "  default:",
    ]
    for system in ("lmod", "tcl"):
        lines += [f"    {system}:", "      ucx:", "        environment:"]
        lines += [f"          {line}" for line in environment]
    return lines


def _yaml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


EASYBUILD = Format(
    _write_easybuild, lambda name, value: first_of(value, r'["\\$\[]|%\(|^[ .]|[ .]$| \.\. ')
)
SPACK = Format(
    _write_spack,
    lambda name, value: first_of(value, r'["\\$\[{}]'),
    nothing=["modules: {}"],
)
