"""Read a case file with `ast`. The host never imports one, because it has no torch."""

from __future__ import annotations

import ast
import inspect
import tokenize
from pathlib import Path
from typing import Any

from everyshape.sources.case_file import CaseFile
from everyshape.sources.subject import Subject
from everyshape.spec.case import Case, Definition, Workaround
from everyshape.spec.errors import InputError, hint
from everyshape.spec.parsing import parse_module

MAX_BYTES = 1_000_000
# Names can stand for lists of names, so a short file could spell a huge value.
MAX_VALUES = 20_000
_BUILDERS: dict[str, Any] = {"Case": Case, "Workaround": Workaround}


class CaseFileError(InputError):
    """A fault in a case file, with its line."""

    def __init__(self, case_id: str, path: Path, line: int, cause: str) -> None:
        super().__init__(f"{path}:{line}: {cause}")
        self.case_id = case_id


def read_case(path: Path, case_id: str) -> Subject:
    """Raises CaseFileError, which names the line at fault."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise CaseFileError(case_id, path, 1, f"a case file may have {MAX_BYTES} bytes")
        with tokenize.open(path) as file:
            text = file.read()
        return parse_case(case_id, CaseFile(str(path.resolve()), text), path)
    except CaseFileError:
        raise
    except SyntaxError as error:
        raise CaseFileError(case_id, path, error.lineno or 1, f"syntax error: {error.msg}") from None
    except (OSError, ValueError, RecursionError, MemoryError) as error:
        raise CaseFileError(case_id, path, 1, f"cannot read the file: {error}") from None


def parse_case(case_id: str, source: CaseFile, path: Path | None = None) -> Subject:
    """`path` is the file as the user named it. Raises CaseFileError, or SyntaxError."""
    tree = parse_module(source.text)
    case = _Reader(case_id, path or Path(source.path), source.text, tree).case()
    summary = " ".join((ast.get_docstring(tree) or "").split())
    return Subject(case_id, case, source, summary, path, source.text)


class _Reader:
    """An evaluator of the literals, names and `Case(...)` calls at the top level of one file."""

    def __init__(self, case_id: str, path: Path, text: str, tree: ast.Module) -> None:
        self._id, self._path, self._lines = case_id, path, text.split("\n")
        self._values = 0
        self._defined: dict[str, Definition] = {}
        self._assigned: dict[str, ast.expr] = {}
        for node in tree.body:
            if isinstance(node, (ast.ClassDef, ast.FunctionDef)):
                first = min(part.lineno for part in [node, *node.decorator_list])
                code = "\n".join(self._lines[first - 1 : node.end_lineno])
                doc = " ".join((ast.get_docstring(node) or "").split())
                self._defined[node.name] = Definition(node.name, doc, code)
            elif isinstance(node, ast.ImportFrom):
                self._defined.update({a.asname or a.name: Definition(a.name) for a in node.names})
            elif isinstance(node, (ast.Assign, ast.AnnAssign)) and node.value is not None:
                targets = node.targets if isinstance(node, ast.Assign) else [node.target]
                self._assigned.update({t.id: node.value for t in targets if isinstance(t, ast.Name)})

    def case(self) -> Case:
        node = self._assigned.get("case")
        try:
            case = None if node is None else self._value(node, ("case",))
        except RecursionError:
            raise self._error(node, "the arguments of Case nest too deeply") from None
        if not isinstance(case, Case):
            raise self._error(node, "no `case = Case(...)` at the top level: add one")
        return case

    def _error(self, node: ast.expr | None, cause: str) -> CaseFileError:
        return CaseFileError(self._id, self._path, node.lineno if node else 1, cause)

    def _value(self, node: ast.expr, resolving: tuple[str, ...]) -> Any:
        self._values += 1
        if self._values > MAX_VALUES:
            raise self._error(node, f"the arguments of Case may hold {MAX_VALUES} values")
        if isinstance(node, ast.Name):
            if node.id in self._assigned and node.id not in resolving:
                return self._value(self._assigned[node.id], (*resolving, node.id))
            if node.id in self._defined:
                return self._defined[node.id]
            known = [*self._defined, *self._assigned]
            raise self._error(node, f"{node.id!r} is not defined in this file: {hint(node.id, known)}")
        if isinstance(node, (ast.List, ast.Tuple)):
            items = [self._value(item, resolving) for item in node.elts]
            return tuple(items) if isinstance(node, ast.Tuple) else items
        if isinstance(node, ast.Dict) and all(isinstance(key, ast.Constant) for key in node.keys):
            keys = [key.value for key in node.keys if isinstance(key, ast.Constant)]
            return {key: self._value(node.values[i], resolving) for i, key in enumerate(keys)}
        if isinstance(node, ast.Call) and ast.unparse(node.func).removeprefix("everyshape.") in _BUILDERS:
            return self._build(node, resolving)
        try:
            return ast.literal_eval(node)
        except (ValueError, TypeError):
            cause = f"`{ast.unparse(node)[:60]}` must be a literal or a name defined in this file"
            raise self._error(node, cause) from None

    def _build(self, node: ast.Call, resolving: tuple[str, ...]) -> Any:
        builder = _BUILDERS[ast.unparse(node.func).removeprefix("everyshape.")]
        accepted = inspect.signature(builder)
        for keyword in node.keywords:
            name = keyword.arg or "**"
            if name not in accepted.parameters:
                cause = f"{builder.__name__} has no argument {name!r}: {hint(name, accepted.parameters)}"
                raise self._error(keyword.value, cause)
        positional = [self._value(argument, resolving) for argument in node.args]
        named = {str(keyword.arg): self._value(keyword.value, resolving) for keyword in node.keywords}
        try:
            accepted.bind(*positional, **named)
        except TypeError as error:
            raise self._error(node, f"{builder.__name__}: {error}") from None
        try:
            return builder(*positional, **named)
        except InputError as error:
            raise self._error(self._culprit(node, str(error)), str(error)) from None

    def _culprit(self, call: ast.Call, message: str) -> ast.expr:
        """The argument that an error is about, so that its own line is named."""
        clues = {"inputs": "input ", "dims": "the range", "example": "the example", "where": "`where`"}
        for keyword in call.keywords:
            if message.startswith(clues.get(str(keyword.arg), f"{keyword.arg}=")):
                return keyword.value
        return call
