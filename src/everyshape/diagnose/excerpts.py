"""Copies of everyshape's own worker code for a reproducer, so that it runs a graph exactly as the harness did."""

import ast
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from everyshape.sources.shipped import PACKAGE
from everyshape.spec.parsing import parse_module

# The methods of a runtime that a reproducer calls.
_ENTRY_POINTS = ("load", "run")


@functools.cache
def excerpt_of(*names: str) -> str:
    """Source that defines these dotted names of everyshape, and all that they use, and imports none of it."""
    imports: dict[str, None] = {}
    definitions: dict[str, ast.stmt] = {}
    seen: set[tuple[str, str]] = set()

    def include(module: str, name: str) -> None:
        if (module, name) in seen:
            return
        seen.add((module, name))
        for statement in _definitions_of(module, name):
            if isinstance(statement, ast.ImportFrom) and (statement.module or "").startswith("everyshape"):
                include(str(statement.module), name)
            elif isinstance(statement, (ast.Import, ast.ImportFrom)):
                imports[ast.unparse(statement)] = None
            else:
                plain = _Plain().visit(statement)
                for used in _names_in([plain]):
                    include(module, used)
                definitions[name] = plain

    for dotted in names:
        module, _, name = dotted.rpartition(".")
        include(module, name)
    code = [ast.unparse(ast.fix_missing_locations(statement)) for statement in definitions.values()]
    return "\n\n".join(["\n".join(sorted(imports, key=lambda line: (line[0] == "f", line))), *code]).strip()


def _definitions_of(module: str, name: str) -> Iterator[ast.stmt]:
    """The top-level statements that bind a name. An import is cut down to that name."""
    file = PACKAGE.joinpath(*module.split(".")[1:]).with_suffix(".py")
    for statement in parse_module(file.read_text(encoding="utf-8")).body:
        if isinstance(statement, (ast.Import, ast.ImportFrom)):
            statement.names = [a for a in statement.names if (a.asname or a.name).partition(".")[0] == name]
            bound = [name] if statement.names else []
        elif isinstance(statement, ast.Assign):
            bound = [ast.unparse(target) for target in statement.targets]
        else:
            bound = [getattr(statement, "name", "")]
        if name in bound:
            yield statement


def _names_in(nodes: Sequence[ast.AST]) -> list[str]:
    return [node.id for top in nodes for node in ast.walk(top) if isinstance(node, ast.Name)]


class _Plain(ast.NodeTransformer):
    """A rewriter that takes out what only the harness needs: types, `library_call`, and a runtime's other methods."""

    def visit_ClassDef(self, node: ast.ClassDef) -> ast.AST:
        if node.name == "Service":
            methods = {part.name: part for part in node.body if isinstance(part, ast.FunctionDef)}
            kept = list(_ENTRY_POINTS)
            for name in kept:
                used = (part.attr for part in ast.walk(methods[name]) if isinstance(part, ast.Attribute))
                kept.extend(sorted({other for other in used if other in methods} - set(kept)))
            node.bases, node.body = [], [methods[name] for name in kept]
        for field in node.body:
            if isinstance(field, ast.AnnAssign):
                field.annotation = ast.Name("object")
        return self.generic_visit(node)

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return ast.Assign([node.target], node.value) if node.value else node

    def visit_With(self, node: ast.With) -> Any:
        self.generic_visit(node)
        node.items = [item for item in node.items if "library_call" not in _names_in([item.context_expr])]
        return node if node.items else node.body
