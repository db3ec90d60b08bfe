"""What an ExportedProgram assumes about its input sizes."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

from everyshape.internals import torch as internals
from everyshape.protocol.exporter import AxisRange
from everyshape.sources.user_code import is_model_code

_SIGNS = {"Add": "+", "Mul": "*", "FloorDiv": "//", "Mod": "%", "PythonMod": "%", "And": "and", "Or": "or"}


def assumed_ranges(program: Any, names: Sequence[str]) -> list[AxisRange]:
    ranges = []
    for name, shape in zip(names, _input_shapes(program)):
        for axis, size in enumerate(shape):
            span = program.range_constraints.get(internals.expression_of(size))
            if span is not None and span.lower.is_Integer:
                high = int(span.upper) if span.upper.is_Integer else None
                ranges.append(AxisRange(name, axis, int(span.lower), high))
    return ranges


def guard_constants(program: Any) -> list[int]:
    text = " ".join(map(str, internals.guards_of(program)))
    return list(dict.fromkeys(int(number) for number in re.findall(r"(?<![\w.])\d{1,9}\b", text)))


def spelled_guards(program: Any, axes: Sequence[Sequence[str]]) -> list[str]:
    """The guards that the spec language can say, given the text of each axis of each input."""
    texts, spelled = _by_symbol(program, axes), []
    for guard in [*internals.guards_of(program), *internals.deferred_asserts_of(program)]:
        with contextlib.suppress(KeyError):
            spelled.append(_spell(guard, texts))
    return list(dict.fromkeys(spelled))


def broken_guards(program: Any, shapes: Sequence[Sequence[int]]) -> Iterator[tuple[str, int]]:
    sizes = _by_symbol(program, shapes)
    for guard, lines in internals.guard_sources(program):
        try:
            holds = guard.subs(sizes)
        except (ArithmeticError, TypeError, ValueError):
            continue
        if not holds.free_symbols and not holds:
            for ending, line in lines:
                if (file := _full_path(ending)) and is_model_code(file):
                    yield file, line
                    break


def _by_symbol(program: Any, per_axis: Sequence[Sequence[Any]]) -> dict[Any, Any]:
    values = {}
    for declared, given in zip(_input_shapes(program), per_axis):
        for size, value in zip(declared, given):
            if (symbol := internals.first_symbol_of(size)) is not None:
                values[symbol] = value
    return values


def _spell(term: Any, texts: Mapping[Any, str]) -> str:
    """A sympy term in the spec language. Raises KeyError for a symbol or a function that has no spelling."""
    if term.is_Symbol:
        return f"({texts[term]})"
    if getattr(term, "is_Integer", False):
        return f"({term})"
    kind, parts = type(term).__name__, [_spell(part, texts) for part in term.args]
    if kind in ("Min", "Max"):
        return f"{kind.lower()}({', '.join(parts)})"
    return "(" + f" {getattr(term, 'rel_op', None) or _SIGNS[kind]} ".join(parts) + ")"


def _full_path(ending: str) -> str | None:
    """The imported file with this ending. torch cuts off what a name shares with its own, even within a folder's."""
    files = (
        vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is ModuleType
    )
    fitting = [file for file in files if isinstance(file, str) and file.endswith(ending)]
    return min(fitting, key=len, default=None)


def _input_shapes(program: Any) -> list[Any]:
    values = {node.name: node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"}
    return [getattr(values.get(name), "shape", ()) for name in program.graph_signature.user_inputs]
