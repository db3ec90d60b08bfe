"""Subjects for a benchmark: the registry, or a folder of modules that others wrote."""

import ast
from pathlib import Path

from everyshape.api.check import named_subject
from everyshape.api.targets import Choice, registry_cells
from everyshape.engine.cell import Cell
from everyshape.engine.lab import Lab
from everyshape.spec.case import ORIGINAL, Case
from everyshape.spec.registry import load_cases
from everyshape.spec.subject import Defined, Subject

FOLDER_HELP = "files that each define Model, INPUTS, DIMS and EXAMPLE"


def subjects_in(folder: Path | None, only: list[str]) -> list[Subject]:
    if folder is None:
        return load_cases(only).subjects
    return [_subject(path) for path in sorted(folder.glob("*.py")) if not only or path.stem in only]


def originals(lab: Lab, subjects: list[Subject], exporters: list[str]) -> list[Cell]:
    """Each subject's own module on ort-cpu, at the usual opsets."""
    cells = registry_cells(subjects, Choice(exporters=exporters, runtimes=["ort-cpu"]), lab.interpreters)
    return [cell for cell in cells if cell.variant == ORIGINAL]


def _subject(path: Path) -> Subject:
    values = {
        node.targets[0].id: node.value
        for node in ast.parse(path.read_text(encoding="utf-8")).body
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name)
    }
    inputs, dims, example = (ast.literal_eval(values[name]) for name in ("INPUTS", "DIMS", "EXAMPLE"))
    named = named_subject(f"{path}:Model", Case(Defined("Model"), inputs, dims, example=example), None, None)
    return Subject(path.stem, named.case, named.origin)
