"""Whether NIXL was tested with the UCX variables that an installed vLLM or SGLang sets."""

from collections.abc import Iterator

from ucxdiag.model.report import Report
from ucxdiag.model.stack import Server


def describe_servers(report: Report) -> list[str]:
    """Return sentences on each server's variables, by what NIXL's workers were seen to have."""
    seen = (cell.environment for cell in report.cells if cell.site and cell.transport == "nixl")
    environment = next(filter(None, seen), None)
    sentences = (
        sentence
        for host in report.stack.hosts
        for server in (host.nixl.servers if host.nixl else [])
        for sentence in _describe_server(server, environment)
    )
    return list(dict.fromkeys(sentences))


def _describe_server(server: Server, environment: dict[str, str] | None) -> Iterator[str]:
    if not server.is_read:
        yield f"Some of {server}'s source could not be read, so its variables may be missing here."
    elif not server.variables and environment is not None:
        yield f"{server}'s code for NIXL sets no UCX variable."
    for name, value in server.variables.items():
        if environment is None:
            yield f"{server} sets {name}, which was not applied, since NIXL did not run."
        elif value is None:
            yield f"{server} may set {name}, which was not applied. Export it to test it."
        elif environment.get(name) == value:
            yield f"NIXL ran with {name}={value}, as {server} sets it."
        else:
            yield f"{server}'s {name}={value} was not applied, since the site sets it too."
