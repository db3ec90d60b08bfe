"""The part of a case file that a reader needs in order to use one of its classes or functions."""

import ast
from collections.abc import Collection

from everyshape.sources.subject import Subject
from everyshape.spec.parsing import parse_module


def excerpt(subject: Subject, names: Collection[str], leave_out: Collection[str] = ()) -> str:
    """The definitions of `names`, with the helpers and constants that they use, in the file's order."""
    definitions: dict[str, ast.stmt] = {}
    for node in parse_module(subject.text).body:
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            definitions[node.name] = node
        elif isinstance(node, ast.Assign):
            definitions.update({target.id: node for target in node.targets if isinstance(target, ast.Name)})
    needed: set[ast.stmt] = set()
    pending = [definitions[name] for name in names if name in definitions]
    while pending:
        needed.add(node := pending.pop())
        used = {part.id for part in ast.walk(node) if isinstance(part, ast.Name)} - set(leave_out)
        pending += {definitions[name] for name in used & definitions.keys()} - needed

    lines, parts = subject.text.split("\n"), []
    for node in sorted(needed, key=lambda node: node.lineno):
        first = min(part.lineno for part in [node, *getattr(node, "decorator_list", [])])
        parts.append("\n".join(lines[first - 1 : node.end_lineno]))
    return "\n\n\n".join(parts)
