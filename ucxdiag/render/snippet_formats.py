"""How each shell, module system, package manager and container spells a change.

A new format is a `Format` and an entry in FORMATS.
"""

import json
import re
import shlex
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ucxdiag.model.report import Report
from ucxdiag.model.settings import Variables
from ucxdiag.render.wording import setting_sources

#: UCX's reader has a buffer of 200 bytes, which also holds the line's end and a NUL.
_LONGEST_LINE = 197
_FIRST_UCX = (1, 11)
_AND_THE_REST = "${LD_PRELOAD:+:$LD_PRELOAD}"
#: What a snippet must not hold as it is: it would act on a terminal, end a line or reorder text.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")

_OTHER_HOSTS = (
    "Open MPI's mpiexec gives LD_PRELOAD to other hosts only with -x LD_PRELOAD. Add that, unless "
    "they load this themselves."
)
_IN_IMAGE = "Check that the image has the guard at this path: `ucxdiag guard --path` prints it."
_REPLACES = "This format replaces the image's LD_PRELOAD. If it has one, add that after a colon."


class Request(NamedTuple):
    change: Variables
    #: Whether unloading a module restores the user's own value; None for the format's default.
    pushenv: bool | None
    #: A library to put in front of whatever LD_PRELOAD holds.
    preload: str | None = None


class Format(NamedTuple):
    write: Callable[[Request], list[str]]
    #: Given a variable and its value: what in them the format cannot hold, or None.
    obstacle: Callable[[str, str], str | None]
    comment: str = "#"
    #: Lines that must come before any comment.
    preamble: Sequence[str] = ()
    #: Lines that keep a snippet valid when it sets nothing.
    nothing: Sequence[str] = ()
    #: Whether it goes into UCX's own module or files, which every job gets.
    for_every_job: bool = False
    #: What the format cannot do, and so leaves to a person.
    steps_left: Callable[[Report], list[str]] = lambda _: []
    #: Whether it can preload a library, and what that leaves to a person.
    preloads: bool = True
    preload_steps: Sequence[str] = (_OTHER_HOSTS,)


def _first_of(value: str, pattern: str = "(?!)") -> str | None:
    """In words, the first control character in a value, or else the first match of a pattern."""
    found = _CONTROL.search(value) or re.search(pattern, value)
    return f"the {found[0]!r} at position {found.start() + 1} of the value" if found else None


def sh_command(name: str, value: str | None) -> str:
    if value is None:
        return f"unset {shlex.quote(name)}"
    return f"export {shlex.quote(name)}={_CONTROL.sub(_sh_control, shlex.quote(value))}"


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
    lines = [sh_command(name, value) for name, value in request.change.items()]
    if request.preload:
        lines.append(sh_command("LD_PRELOAD", request.preload) + f'"{_AND_THE_REST}"')
    return lines


def _write_csh(request: Request) -> list[str]:
    lines = [
        f"unsetenv {name}" if value is None else f"setenv {name} {_csh_word(value)}"
        for name, value in request.change.items()
    ]
    if request.preload:
        # csh would expand an unset variable before it came to a test on the same line.
        lines += [
            "if ($?LD_PRELOAD) then",
            f'    setenv LD_PRELOAD {_csh_word(request.preload + ":")}"$LD_PRELOAD"',
            "else",
            f"    setenv LD_PRELOAD {_csh_word(request.preload)}",
            "endif",
        ]
    return lines


_SH = Format(_write_sh, obstacle=lambda name, value: None)
_CSH = Format(_write_csh, obstacle=lambda name, value: _first_of(value))


def _lua_command(name: str, value: str | None, *, pushenv: bool) -> str:
    if value is None:
        return f'pushenv("{name}", false)' if pushenv else f'unsetenv("{name}")'
    return f'{"pushenv" if pushenv else "setenv"}("{name}", {_lua_word(value)})'


def _lua_word(value: str) -> str:
    return '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'


def _tcl_command(name: str, value: str | None, *, pushenv: bool) -> str:
    if value is None:
        return f"unsetenv {name}"
    return f"{'pushenv' if pushenv else 'setenv'} {name} {_tcl_word(value)}"


def _tcl_word(value: str) -> str:
    # Braces protect everything but braces and backslashes.
    return re.sub(r"\W", r"\\\g<0>", value) if re.search(r"[{}\\]", value) else f"{{{value}}}"


def _write_lua(request: Request) -> list[str]:
    pushenv = request.pushenv is not False
    lines = [_lua_command(name, value, pushenv=pushenv) for name, value in request.change.items()]
    return lines + _lua_preload(request)


def _lua_preload(request: Request) -> list[str]:
    return [f'prepend_path("LD_PRELOAD", {_lua_word(request.preload)})'] if request.preload else []


def _tcl_preload(request: Request) -> list[str]:
    return [f"prepend-path LD_PRELOAD {_tcl_word(request.preload)}"] if request.preload else []


def _write_tcl(request: Request) -> list[str]:
    pushenv = request.pushenv is True
    lines = [_tcl_command(name, value, pushenv=pushenv) for name, value in request.change.items()]
    if None in request.change.values():
        lines.insert(0, "# Unloading the module does not bring back what unsetenv removes.")
    return lines + _tcl_preload(request)


def _tcl_obstacle(name: str, value: str) -> str | None:
    # Modules expands a leading ~ and takes --word for an option. Lmod, which reads Tcl files too,
    # strips spaces. Both garble what is not ASCII.
    return _first_of(value, r"^~|^--|^ | $|[^ -~]")


_LMOD = Format(_write_lua, lambda name, value: _first_of(value), comment="--")
_TCL = Format(_write_tcl, _tcl_obstacle, preamble=["#%Module"])


def _write_ucx_conf(request: Request) -> list[str]:
    lines = [
        f"{name}={value}"
        for name, value in request.change.items()
        if value is not None and name.startswith("UCX_")
    ]
    # The file that UCX ships ends inside a section for one CPU, which would swallow these lines.
    return ["[ucxdiag]", *lines] if lines else []


def _ucx_conf_obstacle(name: str, value: str) -> str | None:
    if len(f"{name}={value}".encode()) > _LONGEST_LINE:
        return f"a line of more than {_LONGEST_LINE} bytes"
    # The reader strips spaces, and takes a semicolon after one for a comment.
    return _first_of(value, r"^[ ;]| $| ;")


def _ucx_conf_steps(report: Report) -> list[str]:
    ucx = report.stack.ucx
    sources = setting_sources(report)
    steps = []
    if ucx.release and ucx.release < _FIRST_UCX:
        steps.append(
            f"UCX {ucx.version} does not read ucx.conf (1.11 and later do), so this has no effect "
            "on the stack that was tested. Use a module or shell format instead."
        )
    for name, value in report.verified_variables.items():
        source = sources.get(name)
        if value is None:
            if source in (None, "environment"):
                steps.append(f"Unset {name} where the site sets it: a ucx.conf cannot do that.")
        elif not name.startswith("UCX_"):
            steps.append(f"Set {name}={value} in the environment: a ucx.conf holds only UCX_*.")
        elif source == "environment":
            steps.append(f"Remove {name} from the environment, which overrides every ucx.conf.")
        elif source:
            steps.append(f"Delete {name} from {source}, which may override this file.")
    return steps


_UCX_CONF = Format(
    _write_ucx_conf,
    _ucx_conf_obstacle,
    for_every_job=True,
    steps_left=_ucx_conf_steps,
    preloads=False,
)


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
    unset = [name for name, value in request.change.items() if value is None]
    if unset or request.preload:
        pushenv = request.pushenv is not False
        in_lua = [_lua_command(name, None, pushenv=pushenv) for name in unset]
        in_tcl = [_tcl_command(name, None, pushenv=False) for name in unset]
        lua, tcl = (
            "\n".join(in_lua + _lua_preload(request)),
            "\n".join(in_tcl + _tcl_preload(request)),
        )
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
    if request.preload:
        environment += ["prepend_path:", f'  "LD_PRELOAD": {_yaml(request.preload)}']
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


_EASYBUILD = Format(
    _write_easybuild,
    lambda name, value: _first_of(value, r'["\\$\[]|%\(|^[ .]|[ .]$| \.\. '),
    for_every_job=True,
)
_SPACK = Format(
    _write_spack,
    lambda name, value: _first_of(value, r'["\\$\[{}]'),
    nothing=["modules: {}"],
    for_every_job=True,
)


def _settings(request: Request) -> dict[str, str]:
    values = {name: value for name, value in request.change.items() if value is not None}
    if request.preload:
        values["LD_PRELOAD"] = ":".join(filter(None, [request.preload, values.get("LD_PRELOAD")]))
    return values


def _write_dockerfile(request: Request) -> list[str]:
    escaped = {name: re.sub(r'["\\$]', r"\\\g<0>", one) for name, one in _settings(request).items()}
    if request.preload and "LD_PRELOAD" not in request.change:
        escaped["LD_PRELOAD"] += _AND_THE_REST
    return [f'ENV {name}="{value}"' for name, value in escaped.items()]


def _write_kubernetes(request: Request) -> list[str]:
    lines = ["# Merge into the container's spec.", "env:" if _settings(request) else "env: []"]
    for name, value in _settings(request).items():
        # Kubernetes would expand $(NAME), and reads $$ as one $.
        lines += [f"- name: {_yaml(name)}", f"  value: {_yaml(value.replace('$', '$$'))}"]
    return lines


def _unset_steps(report: Report) -> list[str]:
    return [
        f"Remove {name} from the image or spec that sets it, or unset it in the entrypoint. This "
        "format cannot unset it, and an empty value is not the same."
        for name, value in report.verified_variables.items()
        if value is None and setting_sources(report).get(name, "environment") == "environment"
    ]


_DOCKERFILE = Format(
    _write_dockerfile,
    lambda name, value: _first_of(value),
    steps_left=_unset_steps,
    preload_steps=[_IN_IMAGE],
)
_ENV_FILE = Format(
    lambda request: [f"{name}={value}" for name, value in _settings(request).items()],
    # Docker takes these as they are, but Compose and systemd, which read the same file, do not.
    lambda name, value: _first_of(value, r"""["'\\$]|^\s|\s$|\s#"""),
    steps_left=_unset_steps,
    preload_steps=[_IN_IMAGE, _REPLACES],
)
_KUBERNETES = Format(
    _write_kubernetes,
    lambda name, value: _first_of(value),
    nothing=["env: []"],
    steps_left=_unset_steps,
    preload_steps=[_IN_IMAGE, _REPLACES],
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
