"""`ucxdiag diff`, which compares two saved reports."""

from pathlib import Path
from typing import Annotated

import typer

from ucxdiag.cli.options import (
    TEXT_OR_JSON,
    OutputPath,
    Verbose,
    format_option,
    name_source,
    wants_colour,
    write_output,
)
from ucxdiag.names import choose


def command(
    old_path: Annotated[Path, typer.Argument(metavar="OLD", help="The baseline report.")],
    new_path: Annotated[Path, typer.Argument(metavar="NEW", help="The report after the change.")],
    format_name: Annotated[str, format_option(TEXT_OR_JSON)] = "text",
    output: OutputPath = None,
    verbose: Verbose = False,
) -> int:
    """Show what an upgrade broke, fixed and changed.

    Exit status: 0 no regression, 1 a lesser one, 2 a new critical failure with the site's
    settings, 3 nothing to compare.
    """
    from ucxdiag.files.report_file import encode_json, read_report
    from ucxdiag.findings.action import ensure_next_step
    from ucxdiag.findings.differences import compare_reports
    from ucxdiag.model.finding import EXIT_CODES
    from ucxdiag.render.changes import build_diff_page
    from ucxdiag.render.terminal import fit_on_screen

    format_name = choose("format", format_name, TEXT_OR_JSON)
    old, new = read_report(old_path), read_report(new_path)
    diff = compare_reports(old, new)
    if format_name == "json":
        text = encode_json(diff).decode()
    else:
        new, paths = ensure_next_step(new), (name_source(old_path), name_source(new_path))
        text = fit_on_screen(
            lambda detail: build_diff_page(diff, old, new, paths, detail=detail, verbose=verbose),
            wants_colour(output),
        )
    write_output(text, output, [old_path, new_path])
    return EXIT_CODES[diff.status]
