"""ORTModule training. It takes the torch module and exports it itself; a run gives outputs and gradients."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import torch
from onnxruntime.training.ortmodule import ORTModule

from everyshape.protocol import Tensor
from everyshape.worker.eager import outputs_and_gradients
from everyshape.worker.errors import library_call
from everyshape.worker.model import Model, from_torch
from everyshape.worker.runtimes import Runtime


class Service(Runtime):
    def load(self, path: str, example: dict[str, Tensor]) -> dict[str, Any]:
        """`path` holds no graph, but JSON with the `model` to build and the `opset` to export it at."""
        plan = json.loads(Path(path).read_text(encoding="utf-8"))
        os.environ["ORTMODULE_ONNX_OPSET_VERSION"] = str(plan["opset"])
        torch.set_num_threads(self.threads)
        self._model = Model(**plan["model"])
        if self._model.patch is not None:
            return {"skip": "ORTModule exports by itself, so a graph patch cannot be applied"}
        arguments = self._model.arguments(example)
        # The first call exports the module and builds its gradient graph.
        with library_call(stage="export"):
            self._module = ORTModule(self._model.module.train())
            outputs_and_gradients(self._model, arguments, self._module)
        return {}

    def run(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        arguments = self._model.arguments(inputs)
        with library_call():
            leaves = outputs_and_gradients(self._model, arguments, self._module)
        return [from_torch(leaf) for leaf in leaves.values()]
