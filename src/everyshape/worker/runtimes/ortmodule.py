"""ORTModule training. It takes the torch module and exports it itself; a run gives outputs and gradients."""

from __future__ import annotations

import os
from typing import Any

import torch
from onnxruntime.training.ortmodule import ORTModule

from everyshape.protocol.runtime import ModuleToExport
from everyshape.protocol.tensor import Tensors
from everyshape.worker.errors import library_call
from everyshape.worker.model import BuiltModel
from everyshape.worker.references.gradients import training_step
from everyshape.worker.runtimes.base import RuntimeService
from everyshape.worker.trees import from_torch, to_torch


class Service(RuntimeService):
    """One training step of a module that ORTModule wraps."""

    def accept(self, graph: str | ModuleToExport) -> tuple[torch.nn.Module, int | None]:
        assert isinstance(graph, ModuleToExport)
        return BuiltModel(graph.model).exportable(graph.plain), graph.opset

    def load(self, graph: tuple[torch.nn.Module, int | None], example: Tensors) -> None:
        module, opset = graph
        os.environ["ORTMODULE_ONNX_OPSET_VERSION"] = str(opset)
        torch.set_num_threads(self.threads)
        # The first call exports the module and builds its gradient graph.
        with library_call(stage="export"):
            self._module = ORTModule(module.train())
            self.run(example)

    def run(self, inputs: Tensors) -> list[Any]:
        leaves = [to_torch(tensor) for tensor in inputs.values()]

        def forward() -> Any:
            returned = self._module(*leaves)
            return [returned] if isinstance(returned, torch.Tensor) else returned

        return [from_torch(value) for value in training_step(forward, leaves, self._module)]
