"""Find the module behind a trace or an exported program. Those have frozen the very branches that are in question."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from everyshape.protocol.tensor import Tensors
from everyshape.worker.calls import ExampleCall
from everyshape.worker.capture.given import GivenModel, outputs_of

# A trace runs the same kernels as its module, but may fuse some. Other weights differ by far more.
_SAME_ANSWER = 1e-4


def is_program(model: Any) -> bool:
    return isinstance(model, getattr(getattr(torch, "export", None), "ExportedProgram", ()))


class Lineage:
    """What a script has captured so far. Each object is kept beside its source, so that its id stays its own.

    One that is not known by its id, as after it was saved and loaded, comes from the one model that gives its answer.
    """

    def __init__(self) -> None:
        self._compiled: dict[int, tuple[Any, Any]] = {}
        self._programs: dict[int, tuple[Any, GivenModel]] = {}

    def compiled(self, result: Any, module: Any) -> None:
        self._compiled[id(result)] = result, self._compiled.get(id(module), (None, module))[1]

    def captured(self, program: Any, model: GivenModel) -> None:
        self._programs[id(program)] = program, model

    def derived(self, program: Any, earlier: Any) -> None:
        if id(earlier) in self._programs:
            self.captured(program, self._programs[id(earlier)][1])

    def module_behind(self, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """The model itself where it is no capture, or where its module is not known."""
        if id(model) in self._compiled:
            return self._compiled[id(model)][1]
        if id(model) in self._programs:
            return self._programs[id(model)][1].module
        if not isinstance(model, torch.jit.ScriptModule) or not self._compiled:
            return model
        answer = outputs_of(model, ExampleCall(model, args, kwargs))
        modules = {id(module): module for _, module in self._compiled.values()}.values()
        alike = [
            each for each in modules if _agree(outputs_of(each, ExampleCall(each, args, kwargs)), answer)
        ]
        return alike[0] if len(alike) == 1 else model

    def model_behind(self, program: Any) -> GivenModel | None:
        if id(program) in self._programs:
            return self._programs[id(program)][1]
        with contextlib.suppress(Exception):
            module, known = program.module(), [model for _, model in self._programs.values()]
            alike = [each for each in known if _agree(outputs_of(module, each.call), each.outputs)]
            if len({id(each.module) for each in alike}) == 1:
                return alike[-1]
        return None


def _agree(one: Tensors | None, other: Tensors | None) -> bool:
    if not one or not other or len(one) != len(other):
        return False
    return all(
        a.array.shape == b.array.shape
        and np.allclose(a.array, b.array, _SAME_ANSWER, _SAME_ANSWER, equal_nan=True)
        for a, b in zip(one.values(), other.values())
    )
