"""Source code that builds a subject's module without everyshape."""

import ast
import re
from dataclasses import dataclass, field
from pathlib import Path

from everyshape.engine.cell import Cell
from everyshape.spec.case import ORIGINAL
from everyshape.spec.registry import CASES

_WORKAROUNDS = Path(__file__).resolve().parents[1] / "workarounds"


@dataclass
class ModelSource:
    """`code` defines what the expressions name: the `model`, and a workaround's `variant` and `patch`."""

    code: str
    model: str
    variant: str | None = None
    patch: str | None = None
    # Files to put beside the script, by their names there.
    files: dict[str, Path] = field(default_factory=dict)


def model_source(cell: Cell) -> ModelSource:
    origin = cell.subject.origin
    if "case" in origin:
        return _of_case(cell)
    if "pickle" in origin:
        paths = [
            entry for entry in origin["sys_path"] if "-packages" not in entry and "/lib/python" not in entry
        ]
        model = 'pickle.loads((HERE / "model.pickle").read_bytes())[0]'
        files = {"model.pickle": Path(origin["pickle"])}
        return ModelSource(f"import pickle\n\nsys.path += {paths!r}", model, files=files)
    home, _, name = origin["name"].rpartition(":")
    if not Path(home).is_absolute():
        return ModelSource(
            f"sys.path.insert(0, {str(Path.cwd())!r})\nimport {home} as source", f"source.{name}"
        )
    folder, parts = Path(home).parent, [Path(home).stem]
    while (folder / "__init__.py").exists():
        folder, parts = folder.parent, [folder.name, *parts]
    module = ".".join(parts).removesuffix(".__init__")
    lines = [
        "import importlib.util\n",
        f"sys.path[:0] = {list(dict.fromkeys([str(folder), str(Path(home).parent)]))!r}",
        f"found = importlib.util.spec_from_file_location({module!r}, {home!r})",
        "source = sys.modules[found.name] = importlib.util.module_from_spec(found)",
        "found.loader.exec_module(source)",
    ]
    return ModelSource("\n".join(lines), f"source.{name}")


def _of_case(cell: Cell) -> ModelSource:
    """The case's own text, less its imports from everyshape and the statements that use `Case`."""
    subject = cell.subject
    lines: list[str | None] = list(subject.text.split("\n"))
    tree, uses_workarounds = ast.parse(subject.text), False
    variant = None if cell.variant == ORIGINAL else subject.case.variants[cell.variant]
    parts = [subject.case.module, *((variant.module, variant.patch) if variant else (None, None))]
    names = [None if part is None else part.__name__ for part in parts]
    unused = _unused_definitions(tree, names)
    for statement in tree.body:
        replacement = None
        if statement in unused:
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
    code = code.removeprefix("import torch\n").strip()
    if subject.path and not subject.path.resolve().is_relative_to(CASES):
        code = f"sys.path.append({str(subject.path.resolve().parent)!r})\n{code}"
    library = {f"workarounds/{file.name}": file for file in _WORKAROUNDS.glob("*.py") if uses_workarounds}
    return ModelSource(code, subject.case.module.__name__, names[1], names[2], library)


def _unused_definitions(tree: ast.Module, wanted: list[str | None]) -> list[ast.stmt]:
    """Other workarounds, mostly. What they import from the library goes with them."""
    unused = [s for s in tree.body if isinstance(s, (ast.ClassDef, ast.FunctionDef, ast.ImportFrom))]
    while True:
        kept = [s for s in tree.body if s not in unused and not _is_for_the_harness(s)]
        used = {*wanted, *(node.id for s in kept for node in ast.walk(s) if isinstance(node, ast.Name))}
        still = [s for s in unused if used.isdisjoint(_names_defined(s)) and "*" not in _names_defined(s)]
        if still == unused:
            return list(unused)
        unused = still


def _names_defined(statement: ast.ClassDef | ast.FunctionDef | ast.ImportFrom) -> list[str]:
    if isinstance(statement, ast.ImportFrom):
        return [alias.asname or alias.name for alias in statement.names]
    return [statement.name]


def _is_for_the_harness(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.Expr):
        return isinstance(statement.value, ast.Constant)
    if isinstance(statement, (ast.Import, ast.ImportFrom)):
        return ast.unparse(statement).startswith(("import everyshape", "from __future__"))
    calls = [ast.unparse(node.func) for node in ast.walk(statement) if isinstance(node, ast.Call)]
    is_assignment = isinstance(statement, (ast.Assign, ast.AnnAssign))
    return is_assignment and any(call.rpartition(".")[2] in ("Case", "Workaround") for call in calls)
