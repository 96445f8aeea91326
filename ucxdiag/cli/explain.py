"""The command `ucxdiag explain`."""

import sys
from typing import TYPE_CHECKING, Annotated

import typer

from ucxdiag.cli.options import TEXT_OR_JSON, TextOrJson, wants_colour
from ucxdiag.errors import UserError
from ucxdiag.names import choose
from ucxdiag.text import join_names, print_message, printable

if TYPE_CHECKING:
    from ucxdiag.explain import LogReader


def command(
    logs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="LOG",
            help="Output files of one job, plain or compressed. Default, or -: standard input.",
            show_default=False,
        ),
    ] = None,
    format_name: TextOrJson = "text",
) -> int:
    """Name the cause in a failed job's output.

    Exit status: 0 no fault, 1 a warning, 2 a fault, 3 unreadable input.
    """
    from ucxdiag.explain import LogReader
    from ucxdiag.model.finding import EXIT_CODES, derive_status
    from ucxdiag.render.diagnosis import build_explanation_page
    from ucxdiag.render.findings import render_findings_as_json
    from ucxdiag.render.terminal import render_page_as_text

    as_json = choose("format", format_name, TEXT_OR_JSON) == "json"
    if not logs and (sys.stdin is None or sys.stdin.isatty()):
        raise UserError("name a log file, or pipe one in: ucxdiag explain slurm-1234.out")
    reader = LogReader()
    damage = _read_all(reader, list(dict.fromkeys(logs or ["-"])))
    findings = reader.explain().findings
    status = derive_status(findings)
    if damage and status != "critical":
        raise UserError(f"{damage[0]}, and the part that could be read shows no failure")
    if reader.read_in_part and status != "critical":
        raise UserError(
            f"{join_names(reader.read_in_part, 3)} is too long and varied to read whole, and the "
            "parts that were read show no failure. Explain it in pieces, as from `split -C 4M`"
        )
    for problem in damage:
        print_message(f"{problem}; explaining the part that could be read")
    if as_json:
        print(render_findings_as_json(findings))
    else:
        names = ["standard input" if name == "-" else name for name in logs or ["-"]]
        print(render_page_as_text(build_explanation_page(findings, names), wants_colour()), end="")
    return EXIT_CODES[status]


def _read_all(reader: "LogReader", names: list[str]) -> list[UserError]:
    """Read every log, and return the errors of those that could be read only in part."""
    from ucxdiag.explain.decoding import EmptyLogError
    from ucxdiag.files.reading import DamagedFileError, open_input

    empty: list[UserError] = []
    damage: list[UserError] = []
    for name in names:
        try:
            with open_input(name) as stream:
                reader.read(stream, "stdin" if name == "-" else printable(name))
        except EmptyLogError as error:
            # A job's standard error, or one rank's file, is often empty.
            empty.append(error)
        except DamagedFileError as error:
            damage.append(error)
    if len(empty) == len(names):
        raise empty[0] if len(names) == 1 else UserError("all the logs are empty")
    return damage
