"""OpenVINO on the CPU, held to full precision."""

from __future__ import annotations

from typing import Any

import openvino

from everyshape.protocol.tensor import Tensors
from everyshape.worker.errors import library_call
from everyshape.worker.runtimes.base import RuntimeService


class Service(RuntimeService):
    """A model compiled by OpenVINO."""

    def load(self, graph: str, example: Tensors) -> None:
        settings = {
            # Left alone, it computes in bfloat16 on processors that have it.
            "INFERENCE_PRECISION_HINT": "f32",
            # On one thread it swallows errors in shapes, and returns the outputs of the call before.
            "INFERENCE_NUM_THREADS": max(2, self.threads),
        }
        with library_call():
            self._compiled = openvino.Core().compile_model(graph, "CPU", settings)
        # An input whose only consumer was optimised away is dropped or renamed.
        self._names = {name for port in self._compiled.inputs for name in port.get_names()}

    def run(self, inputs: Tensors) -> list[Any]:
        arrays = {name: tensor.array for name, tensor in inputs.items() if name in self._names}
        with library_call():
            outputs = self._compiled(arrays).to_tuple()
        return list(outputs)
