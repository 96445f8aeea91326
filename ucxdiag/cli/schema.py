"""The command `ucxdiag schema`."""

from typing import Annotated

import typer

from ucxdiag.cli.options import OutputPath, write_output
from ucxdiag.names import choose

KINDS = ("report", "plan")


def command(
    kind: Annotated[
        str, typer.Argument(metavar="KIND", help="report or plan.", autocompletion=lambda: KINDS)
    ],
    output: OutputPath = None,
) -> int:
    """Print the JSON Schema of a report or a plan."""
    import json

    from ucxdiag.files.schemas import plan_schema, report_schema

    schema = {"report": report_schema, "plan": plan_schema}[choose("schema", kind, KINDS)]()
    write_output(json.dumps(schema, indent=2) + "\n", output)
    return 0
