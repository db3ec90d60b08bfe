"""Watch the module run: the value of each operation, and each size or value that Python takes out of a tensor.

Both run under the tracer, which makes sizes tensors, so that arithmetic and branches on sizes show too.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.jit._trace import _get_trace_graph

from everyshape.protocol import Tensor
from everyshape.worker.branches import Branches
from everyshape.worker.conversions import Conversions
from everyshape.worker.errors import Refused, library_call
from everyshape.worker.model import Model, from_torch
from everyshape.worker.operations import Operations


class Service:
    def open(self, model: dict[str, Any], threads: int) -> None:
        torch.set_num_threads(threads)
        self._model = Model(**model)
        self._paths = {id(module): name for name, module in self._model.module.named_modules()}

    def operations(self, inputs: dict[str, Tensor], traced: bool) -> dict[str, Any]:
        """`steps` in order, each with its `value` and the steps that it `reads`; and the `outputs`."""
        recorder = Operations(self._paths)
        outputs = self._run(
            inputs, traced, lambda arguments: recorder.recording(self._model.module, arguments)
        )
        ends = [recorder.producer.get(id(output)) for output in outputs]
        steps = [{**step, "value": from_torch(step["value"])} for step in recorder.steps]
        return {"steps": steps, "ends": ends, "outputs": [from_torch(output) for output in outputs]}

    def conversions(self, inputs: dict[str, Tensor], frozen: Mapping[str, Any]) -> dict[str, Any]:
        """What Python took out of tensors, by a key for each occasion. Those in `frozen` get that value instead."""
        watcher = Conversions(self._paths, frozen)
        outputs = self._run(inputs, True, lambda arguments: watcher.watching())
        return {"taken": watcher.taken, "outputs": [from_torch(output) for output in outputs]}

    def branches(self, inputs: dict[str, Tensor], axes: Mapping[str, int]) -> list[str]:
        """The tests on sizes that the run branched on, as far as it got."""
        watcher = Branches(axes)
        with contextlib.suppress(Refused):
            self._run(inputs, True, lambda arguments: watcher.watching())
        return list(watcher.held)

    def _run(
        self, inputs: dict[str, Tensor], traced: bool, watching: Callable[[Sequence[Any]], Any]
    ) -> list[Any]:
        outputs: list[Any] = []

        def forward(*arguments: torch.Tensor) -> None:
            with watching(arguments):
                returned = self._model.call(arguments)
            outputs.extend(self._model.flatten(returned).values())

        arguments = self._model.arguments(inputs)
        with library_call(), torch.no_grad():
            if traced:
                _Traced(self._model.module, forward).run(arguments)
            else:
                forward(*arguments)
        return outputs


class _Traced(torch.nn.Module):
    """Holds the model, so that the tracer takes its weights as inputs, as it does in an export."""

    def __init__(self, model: torch.nn.Module, forward: Callable[..., None]) -> None:
        super().__init__()
        self.model, self._forward = model, forward

    def forward(self, *arguments: torch.Tensor) -> torch.Tensor:
        self._forward(*arguments)
        return arguments[0]

    def run(self, arguments: Sequence[torch.Tensor]) -> None:
        _get_trace_graph(self, tuple(arguments), strict=False)  # type: ignore[no-untyped-call]
