"""Subjects for a benchmark: the registry, or a folder of modules that others wrote."""

import ast
from pathlib import Path

from everyshape.conformance.matrix import registry_cells
from everyshape.engine.cell import Cell
from everyshape.engine.workspace import Workspace
from everyshape.options import Options
from everyshape.registry import load_cases
from everyshape.sources.named import NamedModel
from everyshape.sources.subject import Subject
from everyshape.spec.case import ORIGINAL, Case, Definition

FOLDER_HELP = "files that each define Model, INPUTS, DIMS and perhaps EXAMPLE"


def subjects_in(folder: Path | None, only: list[str]) -> list[Subject]:
    if folder is None:
        return load_cases(only).subjects
    return [_subject(path) for path in sorted(folder.glob("*.py")) if not only or path.stem in only]


def originals(
    workspace: Workspace, subjects: list[Subject], exporters: list[str], runtime: str = "ort-cpu"
) -> list[Cell]:
    """Each subject's own module, at the usual opsets."""
    cells = registry_cells(subjects, Options(exporter=exporters, runtime=[runtime]), workspace.interpreters)
    return [cell for cell in cells if cell.variant == ORIGINAL]


def _subject(path: Path) -> Subject:
    values = {
        node.targets[0].id: node.value
        for node in ast.parse(path.read_text(encoding="utf-8")).body
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
    }
    inputs, dims = (ast.literal_eval(values[name]) for name in ("INPUTS", "DIMS"))
    example = ast.literal_eval(values["EXAMPLE"]) if "EXAMPLE" in values else None
    case = Case(Definition("Model"), inputs, dims, example=example)
    return Subject(path.stem, case, NamedModel.find(f"{path}:Model"))
