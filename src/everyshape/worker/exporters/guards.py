"""What an ExportedProgram assumes about its input sizes.

Guards are not public API, so these functions answer with nothing where a torch version keeps them elsewhere.
"""

from __future__ import annotations

import contextlib
import itertools
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

from everyshape.worker.code import is_model_code

_SIGNS = {"Add": "+", "Mul": "*", "FloorDiv": "//", "Mod": "%", "PythonMod": "%", "And": "and", "Or": "or"}


def assumed_ranges(program: Any, names: Sequence[str]) -> list[tuple[str, int, int, int | None]]:
    """(input, axis, lowest, highest) for each symbolic axis. `highest` is None where there is no bound."""
    ranges = []
    for name, shape in zip(names, _input_shapes(program)):
        for axis, size in enumerate(shape):
            span = program.range_constraints.get(_symbol(size))
            if span is not None and span.lower.is_Integer:
                ranges.append(
                    (name, axis, int(span.lower), int(span.upper) if span.upper.is_Integer else None)
                )
    return ranges


def guard_constants(program: Any) -> list[int]:
    text = " ".join(str(guard.expr) for guard in _guards(program))
    return list(dict.fromkeys(int(number) for number in re.findall(r"(?<![\w.])\d{1,9}\b", text)))


def spelled_guards(program: Any, axes: Sequence[Sequence[str]]) -> list[str]:
    """The guards that the spec language can say, given the text of each axis of each input."""
    texts, spelled = _by_symbol(program, axes), []
    # The exporter turns what it cannot prove into assertions, and then leaves them out of the graph.
    deferred = getattr(_environment(program), "deferred_runtime_asserts", {})
    for guard in itertools.chain(_guards(program), *deferred.values()):
        with contextlib.suppress(KeyError):
            spelled.append(_spell(guard.expr, texts))
    return list(dict.fromkeys(spelled))


def broken_guards(program: Any, shapes: Sequence[Sequence[int]]) -> Iterator[tuple[str, int]]:
    sizes = _by_symbol(program, shapes)
    for guard in _guards(program):
        try:
            holds = guard.expr.subs(sizes)
        except (ArithmeticError, TypeError, ValueError):
            continue
        if not holds.free_symbols and not holds:
            source = getattr(guard, "sloc", None)
            for text in (getattr(source, "maybe_user_loc", None), source):
                found = re.search(r"(?:# |\()(\S.*?\.py):(\d+) in", str(text))
                file = found and _full_path(found[1])
                if found and file and is_model_code(file):
                    yield file, int(found[2])
                    break


def _by_symbol(program: Any, per_axis: Sequence[Sequence[Any]]) -> dict[Any, Any]:
    values = {}
    for declared, given in zip(_input_shapes(program), per_axis):
        for size, value in zip(declared, given):
            # The symbol as it was before a guard replaced it with a number.
            symbol = getattr(getattr(size, "node", None), "_expr", None)
            if getattr(symbol, "is_Symbol", False):
                values[symbol] = value
    return values


def _spell(term: Any, texts: Mapping[Any, str]) -> str:
    """Raises KeyError for a symbol or a function that has no spelling."""
    if term.is_Symbol:
        return f"({texts[term]})"
    if getattr(term, "is_Integer", False):
        return f"({term})"
    kind, parts = type(term).__name__, [_spell(part, texts) for part in term.args]
    if kind in ("Min", "Max"):
        return f"{kind.lower()}({', '.join(parts)})"
    return "(" + f" {getattr(term, 'rel_op', None) or _SIGNS[kind]} ".join(parts) + ")"


def _full_path(ending: str) -> str | None:
    """torch cuts from a guard's file name whatever it shares with its own, even part of a folder's name."""
    files = (
        vars(module).get("__file__") for module in list(sys.modules.values()) if type(module) is ModuleType
    )
    fitting = [file for file in files if isinstance(file, str) and file.endswith(ending)]
    return min(fitting, key=len, default=None)


def _symbol(size: Any) -> Any:
    return getattr(getattr(size, "node", None), "expr", None)


def _input_shapes(program: Any) -> list[Any]:
    values = {node.name: node.meta.get("val") for node in program.graph.nodes if node.op == "placeholder"}
    return [getattr(values.get(name), "shape", ()) for name in program.graph_signature.user_inputs]


def _guards(program: Any) -> list[Any]:
    return list(getattr(_environment(program), "guards", []))


def _environment(program: Any) -> Any:
    for node in program.graph.nodes:
        environment = getattr(getattr(node.meta.get("val"), "fake_mode", None), "shape_env", None)
        if environment is not None:
            return environment
    return None
