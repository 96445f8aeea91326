"""`ucxdiag diff`, which compares two saved reports."""

from pathlib import Path
from typing import Annotated

import typer

from ucxdiag.cli.options import TEXT_OR_JSON, OutputPath, format_option, wants_colour, write_output
from ucxdiag.names import choose


def command(
    old_path: Annotated[Path, typer.Argument(metavar="OLD", help="The baseline report.")],
    new_path: Annotated[Path, typer.Argument(metavar="NEW", help="The report after the change.")],
    format_name: Annotated[str, format_option(TEXT_OR_JSON)] = "text",
    output: OutputPath = None,
) -> int:
    """Show what an upgrade broke, fixed and changed.

    Exit status: 0 no regression, 1 a lesser one, 2 a core allocator newly fails under the site's
    settings, 3 nothing to compare.
    """
    from ucxdiag.files.report_file import encode_json, read_report
    from ucxdiag.findings.regressions import compare_reports
    from ucxdiag.model.finding import EXIT_CODES
    from ucxdiag.render.changes import render_diff_as_text

    format_name = choose("format", format_name, TEXT_OR_JSON)
    old, new = read_report(old_path), read_report(new_path)
    diff = compare_reports(old, new)
    if format_name == "json":
        text = encode_json(diff).decode()
    else:
        text = render_diff_as_text(diff, old, new, colour=wants_colour(output))
    write_output(text, output, [old_path, new_path])
    return EXIT_CODES[diff.status]
