"""A section for UCX's own configuration file."""

from ucxdiag.model.report import Report
from ucxdiag.render.snippets.format import Format, Request, first_of
from ucxdiag.render.wording import setting_sources, verified_change

#: UCX's reader has a buffer of 200 bytes, which also holds the line's end and a NUL.
_LONGEST_LINE = 197
_FIRST_UCX = (1, 11)


def _write(request: Request) -> list[str]:
    lines = [
        f"{name}={value}"
        for name, value in request.change.items()
        if value is not None and name.startswith("UCX_")
    ]
    # The file that UCX ships ends inside a section for one CPU, which would swallow these lines.
    return ["[ucxdiag]", *lines] if lines else []


def _obstacle(name: str, value: str) -> str | None:
    if len(f"{name}={value}".encode()) > _LONGEST_LINE:
        return f"a line of more than {_LONGEST_LINE} bytes"
    # The reader strips spaces, and takes a semicolon after one for a comment.
    return first_of(value, r"^[ ;]| $| ;")


def _steps_left(report: Report) -> list[str]:
    ucx = report.stack.ucx
    sources = setting_sources(report)
    steps = []
    if ucx.release and ucx.release < _FIRST_UCX:
        steps.append(
            f"UCX {ucx.version} does not read ucx.conf (1.11 and later do), so this has no effect "
            "on the stack that was tested. Use a module or shell format instead."
        )
    for name, value in verified_change(report).items():
        source = sources.get(name)
        if value is None:
            if source in (None, "environment"):
                steps.append(f"Unset {name} where the site sets it: a ucx.conf cannot do that.")
        elif not name.startswith("UCX_"):
            steps.append(f"Set {name}={value} in the environment: a ucx.conf holds only UCX_*.")
        elif source == "environment":
            steps.append(f"Remove {name} from the environment, which overrides every ucx.conf.")
        elif source:
            steps.append(f"Delete {name} from {source}, which may override this file.")
    return steps


UCX_CONF = Format(_write, _obstacle, steps_left=_steps_left)
