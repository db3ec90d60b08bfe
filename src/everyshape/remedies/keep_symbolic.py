"""Keep sizes dynamic through `len()`, `int()`, `math.ceil` and their kin, and through branches that pick numbers."""

from __future__ import annotations

import contextlib
import gc
import sys
from collections.abc import Iterator, Sequence
from types import FrameType, FunctionType
from typing import Any

import onnx
import torch

from everyshape.internals.torch import unscripted
from everyshape.remedies.base import Call, Export, Remedy
from everyshape.remedies.keeper import NAMES, Keeper
from everyshape.remedies.sites import Sites, function_name, is_rewritable
from everyshape.remedies.symbolic_source import KEEPER, rewritten_code
from everyshape.worker.calls import ExampleCall
from everyshape.worker.state import InitialState


class KeepSymbolic(Remedy):
    """`KeepSymbolic(len=["Net.forward"])` acts on `len` in that function, and `KeepSymbolic()` on all everywhere.

    For the time of the export, the functions run code that is compiled from their source with those places changed.
    """

    def __init__(self, **functions: Sequence[str]) -> None:
        self._functions = functions

    def export(self, call: Call, proceed: Export) -> onnx.ModelProto:
        sites = Sites("KeepSymbolic", self._functions, NAMES)
        keeper, wanted = Keeper(sites), {name for names in self._functions.values() for name in names}
        with contextlib.ExitStack() as undo:
            for file, functions in _functions_in(_files_run_by(call)).items():
                functions = [f for f in functions if not wanted or function_name(f.__code__) in wanted]
                if functions:
                    undo.enter_context(_rewritten(file, functions, keeper))
            graph = proceed(call)
        sites.require_all_made()
        return graph


def _files_run_by(call: Call) -> set[str]:
    files: set[str] = set()

    def note(frame: FrameType, event: str, argument: Any) -> None:
        files.add(frame.f_code.co_filename)

    example = ExampleCall(call.model, call.args, call.kwargs)
    args, kwargs = example.filled({path: tensor.clone() for path, tensor in example.tensors().items()}, {})
    with contextlib.ExitStack() as undo, torch.no_grad():
        undo.callback(InitialState(call.model).restore)
        undo.callback(sys.setprofile, sys.getprofile())
        sys.setprofile(note)
        call.model(*args, **kwargs)
    return set(filter(is_rewritable, files))


def _functions_in(files: set[str]) -> dict[str, list[FunctionType]]:
    found: dict[str, list[FunctionType]] = {}
    for each in gc.get_objects():
        if type(each) is FunctionType and each.__code__.co_filename in files:
            found.setdefault(each.__code__.co_filename, []).append(each)
    return found


@contextlib.contextmanager
def _rewritten(file: str, functions: list[FunctionType], keeper: Keeper) -> Iterator[None]:
    namespaces = {id(function.__globals__): function.__globals__ for function in functions}.values()
    scripted = {
        n for names in namespaces for n, v in names.items() if type(v) is FunctionType and unscripted(v)
    }
    codes = rewritten_code(file, scripted)
    with contextlib.ExitStack() as undo:
        for names in namespaces:
            names[KEEPER] = keeper
            undo.callback(names.pop, KEEPER, None)
        for function in functions:
            old = function.__code__
            new = codes.get((old.co_name, old.co_firstlineno))
            if new and new.co_freevars == old.co_freevars:
                undo.callback(setattr, function, "__code__", old)
                function.__code__ = new
        yield
