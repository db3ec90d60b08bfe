"""A model that a case file defines."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass, field
from pathlib import Path

from everyshape.sources import shipped
from everyshape.sources.base import ModelCode, ModelSource, StandaloneCode
from everyshape.sources.importing import import_file
from everyshape.spec.case import ORIGINAL, Case
from everyshape.spec.parsing import parse_module

_PLAIN_PACKAGES = {"__future__", "everyshape", "math", "onnx", "torch", "unfoldNd"}
_REACHES_OUTSIDE = re.compile(
    r"open|exec|eval|compile|__import__|__builtins__|os|sys|hub|from_file|load(?!_state_dict$)\w*"
)


@dataclass(frozen=True)
class CaseFile(ModelSource):
    """The module, input hook and workarounds of the `Case` in the file at `path`, which holds `text`."""

    path: str
    text: str = field(repr=False)

    @property
    def home(self) -> str:
        return self.path

    def load(self) -> ModelCode:
        case = import_file(Path(self.path), first_on_path=False).case
        return ModelCode(case.module, case.make_inputs, case.variants)

    def whole_text(self) -> str | None:
        """Only for the registry, and there not for a case that was given a helper or a file to read."""
        return self.text if self._is_shipped() and _is_self_contained(parse_module(self.text)) else None

    def standalone(self, case: Case | None, variant: str) -> StandaloneCode:
        assert case is not None
        workaround = None if variant == ORIGINAL else case.variants[variant]
        parts = [case.module, *((workaround.module, workaround.patch) if workaround else (None, None))]
        names = [None if part is None else part.__name__ for part in parts]
        code, uses_workarounds = _without_everyshape(self.text, names)
        if not self._is_shipped():
            code = f"sys.path.append({str(Path(self.path).parent)!r})\n{code}"
        library = (shipped.PACKAGE / "workarounds").glob("*.py") if uses_workarounds else ()
        files = {f"workarounds/{file.name}": file for file in library}
        return StandaloneCode(code, case.module.__name__, names[1], names[2], files)

    def _is_shipped(self) -> bool:
        return Path(self.path).is_relative_to(shipped.CASES)


def _is_self_contained(tree: ast.Module) -> bool:
    imported, named = set[str](), set[str]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            imported.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            imported.add("." * node.level + (node.module or ""))
            named.update(alias.name for alias in node.names)
        elif isinstance(node, ast.Name):
            named.add(node.id)
        elif isinstance(node, ast.Attribute) and node.attr != "eval":
            named.add(node.attr)
    packages = {name.partition(".")[0] for name in imported}
    return packages <= _PLAIN_PACKAGES and not any(map(_REACHES_OUTSIDE.fullmatch, named))


def _without_everyshape(text: str, names: list[str | None]) -> tuple[str, bool]:
    """The code that `names` need, less the statements that use `Case`; and whether it uses the workarounds."""
    lines: list[str | None] = list(text.split("\n"))
    tree, uses_workarounds = parse_module(text), False
    unused = _unused_definitions(tree, names)
    texts = _unread_class_texts(tree)
    for statement in [*texts, *tree.body]:
        replacement = None
        if statement in texts:
            replacement = " " * statement.col_offset + "pass"
        elif statement in unused:
            pass
        elif isinstance(statement, ast.ImportFrom) and (statement.module or "").startswith("everyshape"):
            kept = [alias for alias in statement.names if alias.name == "workarounds"]
            if statement.module != "everyshape":
                replacement = ast.unparse(statement).replace("everyshape.", "", 1)
            elif kept:
                replacement = ast.unparse(ast.Import(kept))
            uses_workarounds |= replacement is not None
        elif not _is_for_the_harness(statement):
            continue
        first = min(part.lineno for part in [statement, *getattr(statement, "decorator_list", ())]) - 1
        last = statement.end_lineno or statement.lineno
        lines[first:last] = [replacement, *[None] * (last - first - 1)]
    code = re.sub(r"\n{4,}", "\n\n\n", "\n".join(line for line in lines if line is not None)).strip()
    return code.removeprefix("import torch\n").strip(), uses_workarounds


def _unread_class_texts(tree: ast.Module) -> list[ast.stmt]:
    """The texts in the bodies of classes, under names that nothing else in the file mentions."""
    read = {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    read |= {
        node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
    }
    read |= {node.value for node in ast.walk(tree) if isinstance(node, ast.Constant)}  # type: ignore[misc]
    return [
        statement
        for owner in tree.body
        if isinstance(owner, ast.ClassDef)
        for statement in owner.body
        if isinstance(statement, ast.Assign) and _names_defined(statement) and statement.lineno > owner.lineno
        if read.isdisjoint(_names_defined(statement))
        and isinstance(getattr(statement.value, "value", None), str)
    ]


def _unused_definitions(tree: ast.Module, wanted: list[str | None]) -> list[ast.stmt]:
    """The definitions that `wanted` do not need: other workarounds, what those import, and constants."""
    unused = [s for s in tree.body if _names_defined(s)]
    while True:
        kept = [s for s in tree.body if s not in unused and not _is_for_the_harness(s)]
        used = {*wanted, *(node.id for s in kept for node in ast.walk(s) if isinstance(node, ast.Name))}
        still = [s for s in unused if used.isdisjoint(_names_defined(s)) and "*" not in _names_defined(s)]
        if still == unused:
            return list(unused)
        unused = still


def _names_defined(statement: ast.stmt) -> list[str]:
    """The names that a statement defines, where it does nothing else."""
    if isinstance(statement, ast.ImportFrom):
        return [alias.asname or alias.name for alias in statement.names]
    if isinstance(statement, (ast.ClassDef, ast.FunctionDef)):
        return [statement.name]
    if not isinstance(statement, (ast.Assign, ast.AnnAssign)):
        return []
    targets = statement.targets if isinstance(statement, ast.Assign) else [statement.target]
    has_a_call = any(isinstance(node, ast.Call) for node in ast.walk(statement))
    names = [target.id for target in targets if isinstance(target, ast.Name)]
    return names if len(names) == len(targets) and not has_a_call else []


def _is_for_the_harness(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Constant)
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        return ast.unparse(statement).startswith(("import everyshape", "from __future__"))
    calls = [ast.unparse(node.func) for node in ast.walk(statement) if isinstance(node, ast.Call)]
    is_assignment = isinstance(statement, (ast.Assign, ast.AnnAssign))
    return is_assignment and any(call.rpartition(".")[2] in ("Case", "Workaround") for call in calls)
