"""`ucxdiag recommend`, which writes the verified fix of a saved report as a snippet."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from ucxdiag.cli.options import OutputPath, format_option, write_output
from ucxdiag.errors import UserError
from ucxdiag.names import choose
from ucxdiag.text import print_message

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
    path: Annotated[
        Path | None,
        typer.Argument(
            metavar="[REPORT]",
            help="A file from `matrix --json`, or - for stdin. Default: the last run's report.",
            show_default=False,
        ),
    ] = None,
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
    """Write the settings that the site needs, for a shell, a module file or a container.

    Those are the report's verified fix, and the settings of the run that are still needed. If the
    run tested nothing, nothing is written and the exit status is 3.
    """
    from ucxdiag.files.last_report import find_last_report
    from ucxdiag.files.report_file import read_report
    from ucxdiag.findings.coverage import has_tested_anything
    from ucxdiag.fix.kept_settings import find_kept_settings
    from ucxdiag.render.snippet_formats import find_names_in_snippet
    from ucxdiag.render.snippets import list_cautions, render_snippet
    from ucxdiag.text import printable

    format_name = choose("format", format_name, FORMATS)
    if pushenv is not None and format_name not in ("lmod", "tcl", "easybuild"):
        raise UserError("--pushenv and --setenv apply only to the formats lmod, tcl and easybuild")
    path = path or find_last_report()
    report = read_report(path)
    replaced = _read_replaced(output)
    if not (report.verified_variables or report.verified_guard):
        refusal = f"nothing was written, because the run in {path}"
        if not has_tested_anything(report):
            cause = report.guard.summary if guard and report.guard else report.summary
            raise UserError(printable(f"{refusal} tested no GPU transfer. {cause}"))
        if replaced and not report.complete:
            raise UserError(
                printable(f"{refusal} did not finish, and {output} may still be needed")
            )
    kept = find_kept_settings(report, *find_names_in_snippet(replaced))
    try:
        text = render_snippet(report, format_name, pushenv=pushenv, guard=guard, kept=kept)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    write_output(text, output, [path], backup=True)
    # On a terminal the snippet's own comments have just given these cautions.
    if output or not sys.stdout.isatty():
        for caution in list_cautions(report, format_name, guard=guard):
            print_message(caution)
    return 0


def _read_replaced(output: Path | None) -> str:
    """Return what the file that is about to be replaced holds, if there is one."""
    from ucxdiag.files.writing import is_stream

    if output is None or str(output) == "-" or is_stream(output) or not output.is_file():
        return ""
    return output.read_text(errors="replace")
