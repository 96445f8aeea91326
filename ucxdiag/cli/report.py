"""`ucxdiag report`, which shows saved reports in any format."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ucxdiag.cli.options import (
    OutputPath,
    Redact,
    format_option,
    name_source,
    wants_colour,
    write_output,
)
from ucxdiag.names import choose
from ucxdiag.text import print_message

if TYPE_CHECKING:
    from ucxdiag.render.fleet import Fleet

FORMATS = ("text", "markdown", "html", "junit", "prometheus", "json", "hosts")


def command(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(
            metavar="[REPORT]...",
            help="Files from `matrix --json`, or - for stdin. Several make a table of stacks. "
            "Default: the last run's report.",
            show_default=False,
        ),
    ] = None,
    format_name: Annotated[str, format_option(FORMATS)] = "text",
    redact: Redact = False,
    output: OutputPath = None,
) -> int:
    """Show saved reports, for people, CI or monitoring; or list the hosts to drain.

    Exits with 0 once the output is written, whatever the verdict.
    """
    from ucxdiag.files.last_report import find_last_report
    from ucxdiag.files.report_file import read_report
    from ucxdiag.findings.action import ensure_next_step
    from ucxdiag.render.redact import redact_report

    format_name = choose("format", format_name, FORMATS)
    paths = list(dict.fromkeys(paths or [find_last_report()]))
    reports = [read_report(path) for path in paths]
    labels = [path.stem for path in paths]
    if redact:
        reports = list(map(redact_report, reports))
        # A file is often named after a host.
        labels = [f"report{number}" for number in range(1, len(paths) + 1)]
    elif len(set(labels)) < len(labels):
        labels = list(map(str, paths))
    fleet = dict(zip(labels, map(ensure_next_step, reports), strict=True))
    sources = {
        label: None if redact else name_source(path)
        for label, path in zip(labels, paths, strict=True)
    }
    text = _render(fleet, sources, format_name, wants_colour(output))
    is_report = format_name == "json" and len(reports) == 1
    write_output(text, output, paths, started=reports[0].started if is_report else "")
    return 0


def _render(fleet: "Fleet", paths: dict[str, Path | None], format_name: str, colour: bool) -> str:
    from ucxdiag.files.report_file import encode_json
    from ucxdiag.render import html, junit, markdown, prometheus, terminal
    from ucxdiag.render.fleet import build_fleet_page, build_overview, format_hosts_to_drain

    first, *others = fleet.values()
    path, *_ = paths.values()
    match format_name:
        case "hosts":
            hosts, cautions = format_hosts_to_drain(fleet.values())
            for caution in cautions:
                print_message(caution)
            return hosts
        case "json":
            return encode_json(build_overview(fleet) if others else first).decode()
        case "junit":
            return (
                junit.render_fleet_as_junit(fleet)
                if others
                else junit.render_report_as_junit(first)
            )
        case "prometheus":
            if others:
                return prometheus.render_fleet_as_prometheus(fleet)
            return prometheus.render_report_as_prometheus(first)
        case "html":
            if others:
                return html.render_page_as_html(build_fleet_page(fleet, paths))
            return html.render_report_as_html(first, path)
        case "markdown":
            if others:
                return markdown.render_page_as_markdown(build_fleet_page(fleet, paths))
            return markdown.render_report_as_markdown(first, path)
    if others:
        return terminal.render_page_as_text(build_fleet_page(fleet, paths), colour)
    return terminal.render_report_as_text(first, path, colour=colour)
