"""Where a result goes: to standard output, or to the file that `--output` names."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from ucxdiag.model.errors import UserError


def wants_colour(output: Path | None) -> bool:
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return output is None and sys.stdout.isatty() and not plain


def emit(text: str, output: Path | None, sources: Sequence[Path] = ()) -> None:
    """Write UTF-8 whatever the locale, since the formats declare it. Never replace a source."""
    from ucxdiag.files.atomic import write_atomic

    data = text.encode(errors="backslashreplace")
    if output is None or str(output) == "-":
        sys.stdout.flush()
        sys.stdout.buffer.write(data)
    elif output.exists() and any(one.exists() and one.samefile(output) for one in sources):
        raise UserError(f"cannot write {output}: it is the report being read; name another file")
    else:
        write_atomic(output, data)
