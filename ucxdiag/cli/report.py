"""`ucxdiag report`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ucxdiag.cli.options import OutputPath, Redact, emit, format_option, wants_colour
from ucxdiag.names import choose
from ucxdiag.text import printable

if TYPE_CHECKING:
    from ucxdiag.render.fleet import Fleet

FORMATS = ("text", "markdown", "html", "junit", "prometheus", "json", "hosts")


def command(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="REPORT...",
            help="Files from `matrix --json`, or - for stdin. Several make a table of stacks.",
        ),
    ],
    format_name: Annotated[str, format_option(FORMATS)] = "text",
    redact: Redact = False,
    output: OutputPath = None,
) -> int:
    """Show saved reports, for people, CI or monitoring; or list the hosts to drain.

    Exits with 0 once the output is written, whatever the verdict.
    """
    from ucxdiag.files.report_file import read_report
    from ucxdiag.render.redact import redacted

    name, paths = choose("format", format_name, FORMATS), list(dict.fromkeys(paths))
    reports = [read_report(path) for path in paths]
    labels = [path.stem for path in paths]
    if redact:  # A file is often named after a host.
        reports = list(map(redacted, reports))
        labels = [f"report{number}" for number in range(1, len(paths) + 1)]
    elif len(set(labels)) < len(labels):
        labels = list(map(str, paths))
    text = _render(dict(zip(labels, reports, strict=True)), name, wants_colour(output))
    is_report = name == "json" and len(reports) == 1
    emit(text, output, paths, started=reports[0].started if is_report else "")
    return 0


def _render(fleet: "Fleet", name: str, colour: bool) -> str:
    from ucxdiag.files.report_file import encode_json
    from ucxdiag.render import html, junit, markdown, prometheus, terminal
    from ucxdiag.render.fleet import fleet_page, host_list, overview

    first, *others = fleet.values()
    match name:
        case "hosts":
            hosts, cautions = host_list(fleet.values())
            for caution in cautions:
                print(f"ucxdiag: {printable(caution)}", file=sys.stderr)
            return hosts
        case "json":
            return encode_json(overview(fleet) if others else first).decode()
        case "junit":
            return junit.fleet_junit(fleet) if others else junit.report_junit(first)
        case "prometheus":
            return prometheus.fleet_prometheus(fleet if others else {"": first})
        case "html":
            return html.page_html(fleet_page(fleet)) if others else html.report_html(first)
        case "markdown":
            return (
                markdown.page_markdown(fleet_page(fleet))
                if others
                else markdown.report_markdown(first)
            )
    if others:
        return terminal.page_text(fleet_page(fleet), colour)
    return terminal.report_text(first, colour=colour)
