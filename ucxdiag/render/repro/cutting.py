"""Cutting what some code needs out of ucxdiag's source, as one file that stands alone.

It follows names through imports, and leaves out records, annotations and methods that nothing
calls. The source is read as text and never imported.
"""

import ast
import copy
from functools import cache
from pathlib import Path

_ROOT = Path(__file__).parents[3]
#: Its definitions take the place of any others of the same name.
_STANDALONE = "ucxdiag.worker.standalone"


class Cut:
    def __init__(self) -> None:
        #: Each name that the script defines or imports, with its statement.
        self._statements: dict[str, ast.stmt] = {}
        self._modules: dict[str, str] = {}
        #: Every attribute that the code mentions. A method is needed if its name is one.
        self.attributes: set[str] = set()
        self.strings: set[str] = set()
        self._unused_methods: list[tuple[str, ast.FunctionDef]] = []

    def need(self, module: str, name: str) -> str:
        """Take a module's global, and all that it uses. Returns the name."""
        if name in _globals(_STANDALONE) and not _is_import(_globals(_STANDALONE)[name]):
            module = _STANDALONE
        statement = _globals(module).get(name)
        if isinstance(statement, ast.ImportFrom) and str(statement.module).startswith("ucxdiag"):
            return self.need(str(statement.module), name)
        if statement is None:
            return name
        if name in self._modules:
            same = self._modules[name] == module or _is_import(statement)
            assert same, f"{module} and {self._modules[name]} both define {name}"
            return name
        self._modules[name] = module
        self._follow(module, statement)
        # After what it uses, so that a base class or a constant comes first.
        self._statements[name] = statement
        return name

    def use(self, code: str) -> None:
        """Take what this code uses of the stand-ins, and note the methods that it calls."""
        self._follow(_STANDALONE, ast.parse(code))

    def finish(self) -> None:
        """Take the methods that are called, and what they use in turn."""
        while called := [one for one in self._unused_methods if one[1].name in self.attributes]:
            self._unused_methods = [one for one in self._unused_methods if one not in called]
            for module, method in called:
                self._follow(module, method)

    def text(self) -> str:
        self.finish()
        statements = dict.fromkeys(self._statements.values())
        rest = [self._trimmed(one) for one in statements if not _is_import(one)]
        constants = [one for one in rest if isinstance(one, ast.Assign)]
        blocks = [
            _import_lines([one for one in statements if _is_import(one)]),
            "\n".join(map(_constant_text, constants)),
            *(ast.unparse(one).replace(":\n\n", ":\n") for one in rest if one not in constants),
        ]
        return "\n\n".join(blocks)

    def _follow(self, module: str, node: ast.AST) -> None:
        match node:
            case ast.Name(id=name, ctx=ast.Load()):
                self.need(module, name)
            case ast.Attribute(attr=name):
                self.attributes.add(name)
            case ast.Constant(value=str(text)):
                self.strings.add(text)
        for child in ast.iter_child_nodes(node):
            if isinstance(node, ast.ClassDef) and _is_optional_method(child):
                assert isinstance(child, ast.FunctionDef)
                self._unused_methods.append((module, child))
            else:
                self._follow(module, child)

    def _trimmed(self, statement: ast.stmt) -> ast.stmt:
        if isinstance(statement, ast.ClassDef):
            unused = [method for _, method in self._unused_methods]
            statement = copy.copy(statement)
            statement.body = [one for one in statement.body if one not in unused] or [ast.Pass()]
        return statement


class _Plain(ast.NodeTransformer):
    """Removes what only ucxdiag and type checkers need."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST | None:
        if any(ast.unparse(one) == "abstractmethod" for one in node.decorator_list):
            return None
        node.returns = None
        node.decorator_list = [one for one in node.decorator_list if not isinstance(one, ast.Call)]
        return self.generic_visit(node)

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        node.decorator_list = []
        node.bases = [one for one in node.bases if ast.unparse(one) != "ABC"]
        if "NamedTuple" not in map(ast.unparse, node.bases):
            return self.generic_visit(node)
        for field in node.body:
            if isinstance(field, ast.AnnAssign):  # It would be no field without one.
                field.annotation = ast.Name("object", ast.Load())
            else:
                self.visit(field)
        return node

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST | None:
        return node.value and ast.Assign([node.target], node.value, lineno=node.lineno)


@cache
def _globals(module: str) -> dict[str, ast.stmt]:
    """The statement behind each of a module's names. An import is split into one for each."""
    path = _ROOT.joinpath(*module.split("."))
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    found: dict[str, ast.stmt] = {}
    for node in _Plain().visit(ast.parse(path.read_bytes())).body:
        match node:
            case ast.FunctionDef() | ast.ClassDef():
                found[node.name] = node
            case ast.Assign():
                names = (one for one in ast.walk(node.targets[0]) if isinstance(one, ast.Name))
                found |= {name.id: node for name in names}
            case ast.Import():
                found |= {alias.name: ast.Import([alias]) for alias in node.names}
            case ast.ImportFrom():
                found |= {one.name: ast.ImportFrom(node.module, [one], 0) for one in node.names}
    return found


def _is_import(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Import | ast.ImportFrom)


def _is_optional_method(node: ast.AST) -> bool:
    return isinstance(node, ast.FunctionDef) and not node.name.startswith("__")


def _constant_text(statement: ast.Assign) -> str:
    """Embedded programs keep their lines."""
    match statement.value:
        case ast.Constant(value=str(text)) if "\n" in text:
            return f"{ast.unparse(statement.targets[0])} = r'''{text}'''"
    return ast.unparse(statement)


def _import_lines(imports: list[ast.stmt]) -> str:
    whole = sorted(one.names[0].name for one in imports if isinstance(one, ast.Import))
    parts: dict[str, list[str]] = {}
    for one in imports:
        if isinstance(one, ast.ImportFrom):
            parts.setdefault(str(one.module), []).append(one.names[0].name)
    lines = [f"from {module} import {', '.join(sorted(parts[module]))}" for module in sorted(parts)]
    return "\n".join([f"import {', '.join(whole)}", *lines])
