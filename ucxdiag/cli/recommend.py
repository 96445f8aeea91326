"""`ucxdiag recommend`, which writes the verified fix of a saved report as a snippet."""

import sys
from typing import Annotated

import typer

from ucxdiag.cli.options import OutputPath, ReportPath, format_option, write_output
from ucxdiag.errors import UserError
from ucxdiag.names import choose

FORMATS = (
    "sh",
    "csh",
    "lmod",
    "tcl",
    "ucx-conf",
    "easybuild",
    "spack",
    "dockerfile",
    "env-file",
    "kubernetes",
)


def command(
    path: ReportPath,
    format_name: Annotated[str, format_option(FORMATS)] = "sh",
    pushenv: Annotated[
        bool | None,
        typer.Option(
            "--pushenv/--setenv",
            help="Whether unloading the module restores a user's own value. The default is "
            "--pushenv for lmod, and --setenv for tcl and easybuild.",
        ),
    ] = None,
    guard: Annotated[
        bool, typer.Option("--guard", help="Write the guard instead, if the report proved it.")
    ] = False,
    output: OutputPath = None,
) -> int:
    """Print a report's verified fix for a shell, a module file or a container.

    With nothing to change, or nothing that works, the snippet says so and sets nothing.
    """
    from ucxdiag.files.report_file import read_report
    from ucxdiag.render.snippets import list_cautions, render_snippet
    from ucxdiag.text import printable

    format_name = choose("format", format_name, FORMATS)
    if pushenv is not None and format_name not in ("lmod", "tcl", "easybuild"):
        raise UserError("--pushenv and --setenv apply only to the formats lmod, tcl and easybuild")
    report = read_report(path)
    try:
        text = render_snippet(report, format_name, pushenv=pushenv, guard=guard)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    write_output(text, output, [path], backup=True)
    # On a terminal the snippet's own comments have just given these cautions.
    if output or not sys.stdout.isatty():
        for caution in list_cautions(report, format_name, guard=guard):
            print(f"ucxdiag: {printable(caution)}", file=sys.stderr)
    return 0
