"""Where in the model something happened: its module, file and line."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Mapping
from types import FrameType
from typing import Any

from everyshape.protocol.place import Place
from everyshape.sources.user_code import is_model_code

_PYTHON_FRAME = re.compile(r'File "([^"]+)", line (\d+)')
_TRACER_FRAME = re.compile(r"^(.+?)\((\d+)\): ", re.MULTILINE)


def here(paths: Mapping[int, str]) -> Place:
    """The innermost module and line of the model on the stack. `paths` has each module's, by its id."""
    frame: FrameType | None = sys._getframe(1)
    module = line = None
    while frame and (module is None or line is None):
        code = frame.f_code
        if line is None and is_model_code(code.co_filename):
            line = code.co_filename, frame.f_lineno
        if module is None and code.co_varnames[:1] == ("self",):
            module = paths.get(id(frame.f_locals.get("self")))
        frame = frame.f_back
    return Place.at(line, module)


def instruction_here() -> int:
    """The offset of the model's innermost instruction, which tells two tests on one line apart."""
    frame: FrameType | None = sys._getframe(1)
    while frame and not is_model_code(frame.f_code.co_filename):
        frame = frame.f_back
    return frame.f_lasti if frame else 0


def line_in(trace: str) -> tuple[str, int] | None:
    """The innermost line of the model in a traceback, or in the tracer's, which has that frame first."""
    frames = [*reversed(_PYTHON_FRAME.findall(trace)), *_TRACER_FRAME.findall(trace)]
    return next(((file, int(line)) for file, line in frames if is_model_code(file)), None)


def module_in(scopes: str) -> str | None:
    """The innermost module among the name scopes of a dynamo node, whose last entry is the node's own name."""
    try:
        return str(ast.literal_eval(scopes)[-2])
    except (ValueError, SyntaxError, IndexError):
        return None


def place_of_node(node: Any) -> Place | None:
    """The place of a node of an FX or a TorchScript graph; None for anything else."""
    kind = type(node)
    if kind.__name__ != "Node" or not kind.__module__.startswith("torch"):
        return None
    if hasattr(node, "sourceRange"):
        try:
            scopes = [part.rpartition("::")[2] for part in node.scopeName().split("/")]
        except RuntimeError:
            return None  # The node went with its graph when the export failed.
        return Place.at(line_in(node.sourceRange()), join_scopes(scopes), node.kind())
    if not node.op.startswith("call"):
        return None
    stack = list(node.meta.get("nn_module_stack", {}).values())
    module = str(stack[-1][0]) if stack else None
    operator = getattr(node.target, "__name__", str(node.target)).removesuffix(".default")
    return Place.at(line_in(node.meta.get("stack_trace") or ""), module, operator)


def join_scopes(scopes: list[str]) -> str:
    """The TorchScript exporter's scopes repeat the container of a numbered module: `layers`, then `layers.0`."""
    scopes = [scope for scope in scopes if scope]
    return ".".join(a for a, b in zip(scopes, [*scopes[1:], ""]) if not b.startswith(f"{a}."))
