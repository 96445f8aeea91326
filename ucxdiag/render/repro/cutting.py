"""Cutting what some code needs out of ucxdiag's source, as one file that stands alone.

It follows names through imports, and leaves out records, annotations and methods that nothing
calls. The source is read as text and never imported.
"""

import ast
import copy
from functools import cache
from pathlib import Path

_ROOT = Path(__file__).parents[3]
#: This module's definitions take the place of any others of the same name.
_STANDALONE = "ucxdiag.worker.standalone"


class ScriptDefinitions:
    """The definitions that one script needs, collected with `add_global` and `use`."""

    def __init__(self) -> None:
        #: Each name that the script defines or imports, with its statement.
        self._statements: dict[str, ast.stmt] = {}
        #: The module that each of those names came from.
        self._modules: dict[str, str] = {}
        #: Every attribute that the code mentions. A method is needed if its name is here.
        self.attributes: set[str] = set()
        #: Every string constant in the code.
        self.strings: set[str] = set()
        #: The methods that nothing is known to call yet, and the module of each.
        self._unused: dict[ast.FunctionDef, str] = {}

    def add_global(self, module: str, name: str) -> str:
        """Add a module's global to the script, with all that it uses, and return its name."""
        replacement = _parse_globals(_STANDALONE).get(name)
        if replacement and not _is_import(replacement):
            module = _STANDALONE
        statement = _parse_globals(module).get(name)
        if isinstance(statement, ast.ImportFrom) and str(statement.module).startswith("ucxdiag"):
            return self.add_global(str(statement.module), name)
        if statement is None:
            return name
        if name in self._modules:
            same = self._modules[name] == module or _is_import(statement)
            assert same, f"{module} and {self._modules[name]} both define {name}"
            return name
        self._modules[name] = module
        self._follow(module, statement)
        # It is added after what it uses, so that a base class or a constant comes first.
        self._statements[name] = statement
        return name

    def use(self, code: str) -> None:
        """Add what this code uses of worker/standalone.py, and note the methods that it calls."""
        self._follow(_STANDALONE, ast.parse(code))

    def finish(self) -> None:
        """Add the methods that are called, and what they use in turn."""
        while called := [method for method in self._unused if method.name in self.attributes]:
            for method in called:
                self._follow(self._unused.pop(method), method)

    def text(self) -> str:
        """Return the source of all that was added: imports, then constants, then definitions."""
        self.finish()
        statements = dict.fromkeys(self._statements.values())
        rest = [self._drop_unused_methods(node) for node in statements if not _is_import(node)]
        constants = [node for node in rest if isinstance(node, ast.Assign)]
        blocks = [
            _format_imports([node for node in statements if _is_import(node)]),
            "\n".join(map(_format_constant, constants)),
            *(ast.unparse(node).replace(":\n\n", ":\n") for node in rest if node not in constants),
        ]
        return "\n\n".join(blocks)

    def _follow(self, module: str, node: ast.AST) -> None:
        match node:
            case ast.Name(id=name, ctx=ast.Load()):
                self.add_global(module, name)
            case ast.Attribute(attr=name):
                self.attributes.add(name)
            case ast.Constant(value=str(text)):
                self.strings.add(text)
        for child in ast.iter_child_nodes(node):
            if isinstance(node, ast.ClassDef) and _is_optional_method(child):
                assert isinstance(child, ast.FunctionDef)
                self._unused[child] = module
            else:
                self._follow(module, child)

    def _drop_unused_methods(self, statement: ast.stmt) -> ast.stmt:
        if isinstance(statement, ast.ClassDef):
            statement = copy.copy(statement)
            statement.body = [node for node in statement.body if node not in self._unused]
            statement.body = statement.body or [ast.Pass()]
        return statement


class _Simplifier(ast.NodeTransformer):
    """Removes what only ucxdiag and type checkers need."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST | None:
        if "abstractmethod" in map(ast.unparse, node.decorator_list):
            return None
        node.returns = None
        # A decorator with arguments is a record, such as @Allocator(...).
        node.decorator_list = [
            decorator for decorator in node.decorator_list if not isinstance(decorator, ast.Call)
        ]
        return self.generic_visit(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        node.decorator_list = []
        node.bases = [base for base in node.bases if ast.unparse(base) != "ABC"]
        if "NamedTuple" not in map(ast.unparse, node.bases):
            return self.generic_visit(node)
        for field in node.body:
            if isinstance(field, ast.AnnAssign):  # A field needs some annotation.
                field.annotation = ast.Name("object", ast.Load())
            else:
                self.visit(field)
        return node

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        return node.value and ast.Assign([node.target], node.value, lineno=node.lineno)


@cache
def _parse_globals(module: str) -> dict[str, ast.stmt]:
    """Return the statement behind each of a module's names. An import is split, name by name."""
    path = _ROOT.joinpath(*module.split("."))
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    statements: dict[str, ast.stmt] = {}
    for node in _Simplifier().visit(ast.parse(path.read_bytes())).body:
        match node:
            case ast.FunctionDef() | ast.ClassDef():
                statements[node.name] = node
            case ast.Assign():
                names = (part for part in ast.walk(node.targets[0]) if isinstance(part, ast.Name))
                statements |= {name.id: node for name in names}
            case ast.Import():
                statements |= {alias.name: ast.Import([alias]) for alias in node.names}
            case ast.ImportFrom():
                statements |= {
                    alias.name: ast.ImportFrom(node.module, [alias], 0) for alias in node.names
                }
    return statements


def _is_import(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Import | ast.ImportFrom)


def _is_optional_method(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef) and not node.name.startswith("__")


def _format_constant(statement: ast.Assign) -> str:
    """Return an assignment's source, in which an embedded program keeps its lines."""
    match statement.value:
        case ast.Constant(value=str(text)) if "\n" in text:
            return f"{ast.unparse(statement.targets[0])} = r'''{text}'''"
    return ast.unparse(statement)


def _format_imports(imports: list[ast.stmt]) -> str:
    modules = sorted(node.names[0].name for node in imports if isinstance(node, ast.Import))
    parts: dict[str, list[str]] = {}
    for node in imports:
        if isinstance(node, ast.ImportFrom):
            parts.setdefault(str(node.module), []).append(node.names[0].name)
    lines = [f"from {module} import {', '.join(sorted(parts[module]))}" for module in sorted(parts)]
    return "\n".join([f"import {', '.join(modules)}", *lines])
