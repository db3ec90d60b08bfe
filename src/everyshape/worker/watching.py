"""Watch the module run: the value of each operation, and each size or value that Python takes out of a tensor.

Both run under the tracer, which makes sizes tensors, so that arithmetic and branches on sizes show too.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import torch

from everyshape.internals.torch import run_under_tracer
from everyshape.protocol.errors import LibraryError
from everyshape.protocol.tensor import Tensors
from everyshape.protocol.watcher import ConversionLog, Recording
from everyshape.sources.base import ModelSpec
from everyshape.worker.branches import Branches, symbolic_sizes
from everyshape.worker.conversions import Conversions
from everyshape.worker.errors import library_call
from everyshape.worker.model import Model
from everyshape.worker.operations import Operations
from everyshape.worker.state import InitialState, StateLost
from everyshape.worker.trees import from_torch


class Service:
    """A copy of the model to watch."""

    def open(self, model: ModelSpec, threads: int) -> None:
        """Build the model."""
        torch.set_num_threads(threads)
        self._model = Model(model)
        self._state = InitialState(self._model.module)
        self._paths = {id(module): name for name, module in self._model.module.named_modules()}

    def operations(self, inputs: Tensors, traced: bool) -> Recording:
        """Record every operation. Under the tracer, arithmetic on sizes shows too."""
        recorder, module = Operations(self._paths), self._model.module
        outputs = self._run(inputs, traced, lambda leaves: recorder.recording(module, leaves))
        ends = [recorder.producer.get(id(output)) for output in outputs]
        steps = [step._replace(value=from_torch(step.value)) for step in recorder.steps]
        return Recording(steps, ends, [from_torch(output) for output in outputs])

    def conversions(self, inputs: Tensors, frozen: dict[str, object] | None = None) -> ConversionLog:
        """Record every conversion. Those whose key is in `frozen` get that value instead."""
        watcher = Conversions(self._paths, frozen or {})
        outputs = self._run(inputs, True, lambda leaves: watcher.watching())
        return ConversionLog(watcher.taken, [from_torch(output) for output in outputs])

    def branches(self, inputs: Tensors, axes: dict[str, int]) -> list[str]:
        """Spell out the tests on sizes that a call branches on, given the size of each dynamic axis."""
        watcher = Branches(axes)
        # The tests count as far as each run gets: code may need the plain numbers that the first withholds.
        for sizes in (symbolic_sizes(self._model.module), contextlib.nullcontext()):
            with contextlib.suppress(LibraryError), sizes:
                self._run(inputs, True, lambda leaves: watcher.watching())
                break
        return list(watcher.held)

    def _run(self, inputs: Tensors, traced: bool, watching: Callable[[Sequence[Any]], Any]) -> list[Any]:
        outputs: list[Any] = []

        def forward(*leaves: torch.Tensor) -> None:
            with watching(leaves):
                returned = self._model.call(leaves)
            outputs.extend(self._model.outputs(returned).values())

        leaves = self._model.leaves(inputs)
        with contextlib.suppress(StateLost):
            self._state.restore()
        with self._model.inference(), library_call():
            if traced:
                run_under_tracer(_Traced(self._model.module, forward), leaves)
            else:
                forward(*leaves)
        return outputs


class _Traced(torch.nn.Module):
    """A holder of the model, so that the tracer takes its weights as inputs, as it does in an export."""

    def __init__(self, model: torch.nn.Module, forward: Callable[..., None]) -> None:
        super().__init__()
        self.model, self._forward = model, forward

    def forward(self, *arguments: torch.Tensor) -> torch.Tensor:
        self._forward(*arguments)
        return arguments[0]
