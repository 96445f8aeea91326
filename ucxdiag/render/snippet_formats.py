"""How each shell, module system, package manager and container spells a change.

A new format is a `Format` and an entry in FORMATS.
"""

import json
import re
import shlex
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ucxdiag.model.releases import ReadsUcxConf
from ucxdiag.model.report import Report
from ucxdiag.model.settings import Variables
from ucxdiag.model.stack import ENVIRONMENT
from ucxdiag.render.fix_notes import find_setting_sources
from ucxdiag.text import printable

#: UCX's reader has a buffer of 200 bytes, which also holds the line's end and a NUL.
_MAX_UCX_CONF_LINE = 197
#: In sh and in a Dockerfile, this keeps what LD_PRELOAD already holds after the new library.
_EXISTING_PRELOADS = "${LD_PRELOAD:+:$LD_PRELOAD}"
#: Characters that a snippet must not hold raw: they act on a terminal, end a line or reorder text.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")

_FORWARD_PRELOAD = (
    "Open MPI's mpiexec gives LD_PRELOAD to other hosts only with -x LD_PRELOAD. Add that, unless "
    "they load this themselves."
)
_CHECK_IMAGE = "Check that the image has the guard at this path: `ucxdiag guard --path` prints it."
_KEEP_IMAGE_PRELOAD = (
    "This format replaces the image's LD_PRELOAD. If it has one, add that after a colon."
)
#: Matches a line that unsets a variable, in each of the formats that can.
_UNSETS = re.compile(r'unset(?:env)?\W+(\w+)|pushenv\("(\w+)", false\)|^ *- "(\w+)"$', re.MULTILINE)
_COMMENT_LINE = re.compile(r"^\s*(?:#|--).*", re.MULTILINE)


def find_names_in_snippet(text: str) -> tuple[set[str], list[str]]:
    """Return the words that may be variables which a snippet sets, and those that it unsets."""
    code = _COMMENT_LINE.sub("", text)
    unset = list(dict.fromkeys("".join(groups) for groups in _UNSETS.findall(code)))
    return set(re.findall(r"\w+", code)) - set(unset), unset


class Request(NamedTuple):
    """What a snippet has to do."""

    variables: Variables
    #: Whether unloading a module restores the user's own value; None for the format's default.
    pushenv: bool | None
    #: A library to put in front of whatever LD_PRELOAD holds.
    preload: str | None = None


class Format(NamedTuple):
    """How to write a snippet in one format, and what that format cannot do."""

    write: Callable[[Request], list[str]]
    #: Takes a variable and its value, and returns what in them the format cannot hold, or None.
    find_obstacle: Callable[[str, str], str | None]
    comment: str = "#"
    #: Lines that must come before any comment.
    preamble: Sequence[str] = ()
    #: Lines that keep a snippet valid when it sets nothing.
    empty_body: Sequence[str] = ()
    #: Whether it goes into UCX's own module or files, which every job gets.
    reaches_every_job: bool = False
    #: Takes the variables and their report, and returns what the format leaves to a person.
    list_manual_steps: Callable[[Variables, Report], list[str]] = lambda variables, report: []
    can_preload: bool = True
    #: What is left to a person when it preloads a library.
    preload_steps: Sequence[str] = (_FORWARD_PRELOAD,)


def _find_forbidden(value: str, pattern: str = "(?!)") -> str | None:
    """Name the value's first control character, or else its first match of the pattern, if any."""
    found = _CONTROL.search(value) or re.search(pattern, value)
    return f"the {found[0]!r} at position {found.start() + 1} of the value" if found else None


def format_sh_command(name: str, value: str | None) -> str:
    """Return the POSIX shell command that sets a variable, or unsets it if the value is None."""
    if value is None:
        return f"unset {shlex.quote(name)}"
    return f"export {shlex.quote(name)}={_CONTROL.sub(_escape_sh_control, shlex.quote(value))}"


def format_sh_commands(variables: Variables) -> list[str]:
    """Return the shell commands that make a change, each as one printable line."""
    return [printable(format_sh_command(name, value)) for name, value in variables.items()]


def _escape_sh_control(found: re.Match[str]) -> str:
    """Keep a control character off the terminal. A newline stays, since $(...) would drop it."""
    if found[0] == "\n":
        return "\n"
    octal = "".join(f"\\{byte:03o}" for byte in found[0].encode(errors="replace"))
    return f"'\"$(printf '{octal}')\"'"


def _quote_csh(value: str) -> str:
    if re.fullmatch(r"[\w.,:/+-]+", value, re.ASCII):
        return value
    # Single quotes do not protect these three, so each stands outside them, escaped.
    return "'" + re.sub(r"['!\\]", lambda found: f"'\\{found[0]}'", value) + "'"


def _write_sh(request: Request) -> list[str]:
    lines = [format_sh_command(name, value) for name, value in request.variables.items()]
    if request.preload:
        lines.append(format_sh_command("LD_PRELOAD", request.preload) + f'"{_EXISTING_PRELOADS}"')
    return lines


def _write_csh(request: Request) -> list[str]:
    lines = [
        f"unsetenv {name}" if value is None else f"setenv {name} {_quote_csh(value)}"
        for name, value in request.variables.items()
    ]
    if request.preload:
        # csh would expand an unset variable before it came to a test on the same line.
        lines += [
            "if ($?LD_PRELOAD) then",
            f'    setenv LD_PRELOAD {_quote_csh(request.preload + ":")}"$LD_PRELOAD"',
            "else",
            f"    setenv LD_PRELOAD {_quote_csh(request.preload)}",
            "endif",
        ]
    return lines


_SH = Format(_write_sh, find_obstacle=lambda name, value: None)
_CSH = Format(_write_csh, find_obstacle=lambda name, value: _find_forbidden(value))


def _format_lua_command(name: str, value: str | None, *, pushenv: bool) -> str:
    if value is None:
        return f'pushenv("{name}", false)' if pushenv else f'unsetenv("{name}")'
    return f'{"pushenv" if pushenv else "setenv"}("{name}", {_quote_lua(value)})'


def _quote_lua(value: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'


def _format_tcl_command(name: str, value: str | None, *, pushenv: bool) -> str:
    if value is None:
        return f"unsetenv {name}"
    return f"{'pushenv' if pushenv else 'setenv'} {name} {_quote_tcl(value)}"


def _quote_tcl(value: str) -> str:
    # Braces protect everything but braces and backslashes.
    return re.sub(r"\W", r"\\\g<0>", value) if re.search(r"[{}\\]", value) else f"{{{value}}}"


def _write_lua(request: Request) -> list[str]:
    pushenv = request.pushenv is not False
    lines = [
        _format_lua_command(name, value, pushenv=pushenv)
        for name, value in request.variables.items()
    ]
    return lines + _write_lua_preload(request)


def _write_lua_preload(request: Request) -> list[str]:
    return [f'prepend_path("LD_PRELOAD", {_quote_lua(request.preload)})'] if request.preload else []


def _write_tcl_preload(request: Request) -> list[str]:
    return [f"prepend-path LD_PRELOAD {_quote_tcl(request.preload)}"] if request.preload else []


def _write_tcl(request: Request) -> list[str]:
    pushenv = request.pushenv is True
    lines = [
        _format_tcl_command(name, value, pushenv=pushenv)
        for name, value in request.variables.items()
    ]
    if None in request.variables.values():
        lines.insert(0, "# Unloading the module does not bring back what unsetenv removes.")
    return lines + _write_tcl_preload(request)


def _find_tcl_obstacle(name: str, value: str) -> str | None:
    # Modules expands a leading ~ and takes --word for an option. Lmod, which reads Tcl files too,
    # strips spaces. Both garble what is not ASCII.
    return _find_forbidden(value, r"^~|^--|^ | $|[^ -~]")


_LMOD = Format(_write_lua, lambda name, value: _find_forbidden(value), comment="--")
_TCL = Format(_write_tcl, _find_tcl_obstacle, preamble=["#%Module"])


def _write_ucx_conf(request: Request) -> list[str]:
    lines = [
        f"{name}={value}"
        for name, value in request.variables.items()
        if value is not None and name.startswith("UCX_")
    ]
    # The file that UCX ships ends inside a section for one CPU, which would swallow these lines.
    return ["[ucxdiag]", *lines] if lines else []


def _find_ucx_conf_obstacle(name: str, value: str) -> str | None:
    if len(f"{name}={value}".encode()) > _MAX_UCX_CONF_LINE:
        return f"a line of more than {_MAX_UCX_CONF_LINE} bytes"
    # The reader strips spaces, and takes a semicolon after one for a comment.
    return _find_forbidden(value, r"^[ ;]| $| ;")


def _list_ucx_conf_steps(variables: Variables, report: Report) -> list[str]:
    ucx = report.stack.ucx
    sources = find_setting_sources(report)
    steps = []
    if ucx.release and not ReadsUcxConf.holds_for(ucx.release):
        steps.append(
            f"UCX {ucx.version} does not read ucx.conf ({ReadsUcxConf.since} and later do), so "
            "this has no effect on the stack that was tested. Use a module or shell format instead."
        )
    for name, value in variables.items():
        source = sources.get(name)
        if value is None:
            if source in (None, ENVIRONMENT):
                steps.append(f"Unset {name} where the site sets it: a ucx.conf cannot do that.")
        elif not name.startswith("UCX_"):
            steps.append(f"Set {name}={value} in the environment: a ucx.conf holds only UCX_*.")
        elif source == ENVIRONMENT:
            steps.append(f"Remove {name} from the environment, which overrides every ucx.conf.")
        elif source:
            steps.append(f"Delete {name} from {source}, which may override this file.")
    return steps


_UCX_CONF = Format(
    _write_ucx_conf,
    _find_ucx_conf_obstacle,
    reaches_every_job=True,
    list_manual_steps=_list_ucx_conf_steps,
    can_preload=False,
)


def _write_easybuild(request: Request) -> list[str]:
    lines = ["# For the UCX easyconfig. Merge each name with one that it already assigns."]
    values = {
        name: {"value": value, "pushenv": True} if request.pushenv else value
        for name, value in request.variables.items()
        if value is not None
    }
    if values:
        entries = (f"    {name!r}: {value!r}," for name, value in values.items())
        lines += ["modextravars = {", *entries, "}"]
    unset = [name for name, value in request.variables.items() if value is None]
    if unset or request.preload:
        pushenv = request.pushenv is not False
        in_lua = [_format_lua_command(name, None, pushenv=pushenv) for name in unset]
        in_tcl = [_format_tcl_command(name, None, pushenv=False) for name in unset]
        lua = "\n".join(in_lua + _write_lua_preload(request))
        tcl = "\n".join(in_tcl + _write_tcl_preload(request))
        lines += [f"modluafooter = {lua!r}", f"modtclfooter = {tcl!r}"]
    return lines


def _write_spack(request: Request) -> list[str]:
    # Every string is quoted, since YAML reads a bare no or off as false.
    values = [
        f"  {_quote_yaml(name)}: {_quote_yaml(value)}"
        for name, value in request.variables.items()
        if value is not None
    ]
    names = [
        f"  - {_quote_yaml(name)}" for name, value in request.variables.items() if value is None
    ]
    environment = ["set:", *values] if values else []
    if names:
        environment += ["unset:", *names]
    if request.preload:
        environment += ["prepend_path:", f'  "LD_PRELOAD": {_quote_yaml(request.preload)}']
    lines = [
        "# Merge into modules.yaml, then run: spack module lmod refresh (or tcl).",
        "modules:",
        "  default:",
    ]
    for system in ("lmod", "tcl"):
        lines += [f"    {system}:", "      ucx:", "        environment:"]
        lines += [f"          {line}" for line in environment]
    return lines


def _quote_yaml(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


_EASYBUILD = Format(
    _write_easybuild,
    lambda name, value: _find_forbidden(value, r'["\\$\[]|%\(|^[ .]|[ .]$| \.\. '),
    reaches_every_job=True,
)
_SPACK = Format(
    _write_spack,
    lambda name, value: _find_forbidden(value, r'["\\$\[{}]'),
    empty_body=["modules: {}"],
    reaches_every_job=True,
)


def _collect_assignments(request: Request) -> dict[str, str]:
    """Return the values to set, LD_PRELOAD included, for a format that cannot unset any."""
    values = {name: value for name, value in request.variables.items() if value is not None}
    if request.preload:
        values["LD_PRELOAD"] = ":".join(filter(None, [request.preload, values.get("LD_PRELOAD")]))
    return values


def _write_dockerfile(request: Request) -> list[str]:
    escaped = {
        name: re.sub(r'["\\$]', r"\\\g<0>", value)
        for name, value in _collect_assignments(request).items()
    }
    if request.preload and "LD_PRELOAD" not in request.variables:
        escaped["LD_PRELOAD"] += _EXISTING_PRELOADS
    return [f'ENV {name}="{value}"' for name, value in escaped.items()]


def _write_kubernetes(request: Request) -> list[str]:
    lines = [
        "# Merge into the container's spec.",
        "env:" if _collect_assignments(request) else "env: []",
    ]
    for name, value in _collect_assignments(request).items():
        # Kubernetes would expand $(NAME), and reads $$ as one $.
        lines += [
            f"- name: {_quote_yaml(name)}",
            f"  value: {_quote_yaml(value.replace('$', '$$'))}",
        ]
    return lines


def _list_unset_steps(variables: Variables, report: Report) -> list[str]:
    sources = find_setting_sources(report)
    return [
        f"Remove {name} from the image or spec that sets it, or unset it in the entrypoint. This "
        "format cannot unset it, and an empty value is not the same."
        for name, value in variables.items()
        if value is None and sources.get(name, ENVIRONMENT) == ENVIRONMENT
    ]


_DOCKERFILE = Format(
    _write_dockerfile,
    lambda name, value: _find_forbidden(value),
    list_manual_steps=_list_unset_steps,
    preload_steps=[_CHECK_IMAGE],
)
_ENV_FILE = Format(
    lambda request: [f"{name}={value}" for name, value in _collect_assignments(request).items()],
    # Docker takes these characters literally, but Compose and systemd read the file otherwise.
    lambda name, value: _find_forbidden(value, r"""["'\\$]|^\s|\s$|\s#"""),
    list_manual_steps=_list_unset_steps,
    preload_steps=[_CHECK_IMAGE, _KEEP_IMAGE_PRELOAD],
)
_KUBERNETES = Format(
    _write_kubernetes,
    lambda name, value: _find_forbidden(value),
    empty_body=["env: []"],
    list_manual_steps=_list_unset_steps,
    preload_steps=[_CHECK_IMAGE, _KEEP_IMAGE_PRELOAD],
)

FORMATS: dict[str, Format] = {
    "sh": _SH,
    "csh": _CSH,
    "lmod": _LMOD,
    "tcl": _TCL,
    "ucx-conf": _UCX_CONF,
    "easybuild": _EASYBUILD,
    "spack": _SPACK,
    "dockerfile": _DOCKERFILE,
    "env-file": _ENV_FILE,
    "kubernetes": _KUBERNETES,
}
