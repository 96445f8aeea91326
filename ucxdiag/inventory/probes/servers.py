"""The UCX variables that vLLM and SGLang set before they start NIXL.

They differ by release, so they are read from the installed source. That is never imported.
"""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from ucxdiag.model.stack import Server

_PACKAGES = {"vllm": "vLLM", "sglang": "SGLang"}
_VARIABLE = re.compile(r"UCX_\w+", re.ASCII)
#: These make a server leave a variable alone if it is set already, or if NIXL has read it by now.
_HARMLESS_TEST = re.compile(r"'[\w.]+' (not )?in (os\.environ|sys\.modules)")


def find_servers() -> list[Server]:
    """Return each inference server that is installed, with the variables that it sets."""
    servers = []
    for package, name in _PACKAGES.items():
        spec = find_spec(package)
        # A folder with no __init__.py, such as a checkout or a cache, is no installed package.
        if spec and spec.origin and spec.submodule_search_locations:
            server = Server(name=name)
            with suppress(metadata.PackageNotFoundError):
                server.version = metadata.version(package)
            _read_package(Path(spec.origin).parent, server)
            servers.append(server)
    return servers


def _read_package(folder: Path, server: Server) -> None:
    """Read the package's top-level modules, and those that have to do with NIXL."""
    modules = sorted(path.relative_to(folder) for path in folder.rglob("*.py"))
    values: dict[str, set[str | None]] = {}
    server.is_read = bool(modules)
    for module in modules:
        if len(module.parts) == 1 or ("nixl" in str(module) and module.parts[0] != "test"):
            try:
                source = (folder / module).read_bytes()
                found = list(_find_settings(ast.parse(source), True)) if b"UCX_" in source else []
            except (OSError, SyntaxError, ValueError):
                server.is_read, found = False, []
            for name, value in found:
                values.setdefault(name, set()).add(value)
    for name, (value, *others) in values.items():
        server.variables[name] = None if others else value


def _find_settings(node: ast.AST, is_certain: bool) -> Iterator[tuple[str, str | None]]:
    """Yield each variable that this code sets. Its value is None if only a run could tell."""
    for key, value in _list_assignments(node):
        if isinstance(key, ast.Constant) and _VARIABLE.fullmatch(name := str(key.value)):
            text = value.value if isinstance(value, ast.Constant) and is_certain else None
            yield name, text if isinstance(text, str) and text.isprintable() else None
    is_certain = is_certain and not _is_conditional(node)
    for child in ast.iter_child_nodes(node):
        yield from _find_settings(child, is_certain)
        if _is_conditional(child) and any(isinstance(part, ast.Return) for part in ast.walk(child)):
            is_certain = False


def _list_assignments(node: ast.AST) -> list[tuple[ast.expr | None, ast.expr]]:
    """Return the key and value of whatever this one node puts into the environment."""
    match node:
        case ast.Assign(targets=[ast.Subscript(value=mapping, slice=key)], value=value):
            return [(key, value)] if ast.unparse(mapping).endswith("environ") else []
        case ast.Call(func=function, args=[key, value]):
            sets = ast.unparse(function).endswith(("environ.setdefault", "putenv"))
            return [(key, value)] if sets else []
        case ast.Call(func=function) if ast.unparse(function).endswith("environ.update"):
            tables = (table for table in node.args if isinstance(table, ast.Dict))
            return [
                *(
                    entry
                    for table in tables
                    for entry in zip(table.keys, table.values, strict=True)
                ),
                *((ast.Constant(word.arg), word.value) for word in node.keywords),
            ]
    return []


def _is_conditional(node: ast.AST) -> bool:
    """Whether the code inside runs only on some platforms or with some options."""
    if isinstance(node, ast.If):
        tests = node.test.values if isinstance(node.test, ast.BoolOp) else [node.test]
        return not all(_HARMLESS_TEST.fullmatch(ast.unparse(test)) for test in tests)
    return isinstance(node, ast.Match | ast.ExceptHandler | ast.For | ast.While)
