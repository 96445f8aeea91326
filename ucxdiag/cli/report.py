"""`ucxdiag report`"""

from typing import Annotated

from ucxdiag.cli.options import OutputPath, Redact, ReportPath, emit, format_option, wants_colour
from ucxdiag.names import choose

FORMATS = ("text", "markdown", "html", "junit", "prometheus", "json")


def command(
    path: ReportPath,
    format_name: Annotated[str, format_option(FORMATS)] = "text",
    redact: Redact = False,
    output: OutputPath = None,
) -> int:
    """Show a saved report, for people, CI or monitoring.

    Exits with 0 once the output is written, whatever the report's verdict.
    """
    from ucxdiag.files.report_file import encode_report, read_report
    from ucxdiag.model.report import Report
    from ucxdiag.render.html import report_html
    from ucxdiag.render.junit import report_junit
    from ucxdiag.render.markdown import report_markdown
    from ucxdiag.render.prometheus import report_prometheus
    from ucxdiag.render.redact import redacted
    from ucxdiag.render.terminal import report_text

    def text(report: Report) -> str:
        return report_text(report, colour=wants_colour(output))

    def json(report: Report) -> str:
        return encode_report(report).decode()

    render = {
        "text": text,
        "markdown": report_markdown,
        "html": report_html,
        "junit": report_junit,
        "prometheus": report_prometheus,
        "json": json,
    }[choose("format", format_name, FORMATS)]
    report = read_report(path)
    started = report.started if format_name == "json" else ""
    emit(render(redacted(report) if redact else report), output, [path], started=started)
    return 0
