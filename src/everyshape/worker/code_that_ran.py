"""Which Python code a call of a model runs, and the names that this code mentions."""

from __future__ import annotations

import contextlib
import dis
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType
from typing import Any

from everyshape.sources.user_code import is_model_code

# Each function that ran, with its globals.
Ran = dict[CodeType, dict[str, Any]]


@contextlib.contextmanager
def noting_calls(ran: Ran) -> Iterator[None]:
    def note(frame: FrameType, event: str, argument: object) -> None:
        if event == "call":
            ran[frame.f_code] = frame.f_globals

    if sys.getprofile():  # The script runs under a profiler, which could not be put back.
        yield
        return
    sys.setprofile(note)
    try:
        yield
    finally:
        sys.setprofile(None)


def imported_by(ran: Ran) -> list[str]:
    """What the model's own functions import as they run. An import that first happens under the tracer is traced."""
    own = (code for code in ran if code.co_name != "<module>" and is_model_code(code.co_filename))
    steps = (step for code in own for step in dis.get_instructions(code))
    return [step.argval for step in steps if step.opname == "IMPORT_NAME" and step.argval != "torch"]


def names_in(codes: Iterable[CodeType]) -> set[str]:
    """The globals and attributes that some code names, and its strings, which may be keys or attributes too."""
    names: set[str] = set()
    for code in codes:
        names.update(code.co_names)
        for constant in code.co_consts:
            each = constant if isinstance(constant, (tuple, frozenset)) else [constant]
            names.update(text for text in each if isinstance(text, str))
        names |= names_in(inner for inner in code.co_consts if isinstance(inner, CodeType))
    return names
