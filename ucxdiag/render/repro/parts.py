"""The templates as named parts, of which a script takes only those that it uses."""

import ast
from functools import cache
from importlib.resources import files
from typing import NamedTuple

_TEMPLATES = ("buffers", "allocators", "transports", "operations")


class _Part(NamedTuple):
    text: str
    uses: frozenset[str]


def has_part(name: str) -> bool:
    return name in _parts()


def assemble(constants: dict[str, str], main: str) -> str:
    """Imports, constants and definitions that `main` needs, in the templates' order, then it."""
    parts = {name: _Part(f"{name} = {value}", frozenset()) for name, value in constants.items()}
    parts |= _parts()
    needed: set[str] = set()
    wanted = set(_names(ast.parse(main)))
    while wanted := (wanted & parts.keys()) - needed:
        needed |= wanted
        wanted = {name for user in wanted for name in parts[user].uses}
    texts = {name: part.text for name, part in parts.items() if name in needed}
    imports = [texts.pop(name) for name in list(texts) if texts[name].startswith("import ")]
    values = [texts.pop(name) for name in constants if name in texts]
    head = "\n".join([*imports, "", *values])
    return "\n\n\n".join([head, *texts.values(), main])


@cache
def _parts() -> dict[str, _Part]:
    parts = {}
    for template in _TEMPLATES:
        source = (files(__package__) / f"templates/{template}.py.tmpl").read_text("utf-8")
        lines = source.splitlines()
        for node in ast.parse(source).body:
            first = min(one.lineno for one in [node, *getattr(node, "decorator_list", [])])
            parts[_defined_by(node)] = _Part(
                "\n".join(lines[first - 1 : node.end_lineno]), _names(node)
            )
    return parts


def _defined_by(node: ast.stmt) -> str:
    match node:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return name
        case ast.Import(names=[ast.alias(name=name)]) | ast.Assign(targets=[ast.Name(id=name)]):
            return name
    raise ValueError(f"line {node.lineno} of a template does not define exactly one name")


def _names(tree: ast.AST) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))
