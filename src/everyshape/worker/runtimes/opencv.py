"""OpenCV's DNN module, on the CPU."""

from __future__ import annotations

from typing import Any

import cv2
import onnx

from everyshape.protocol.tensor import Tensors
from everyshape.worker.errors import library_call
from everyshape.worker.runtimes.base import RuntimeService


class Service(RuntimeService):
    """A network that OpenCV has read. It is kept from call to call, as a program would keep it."""

    def load(self, graph: str, example: Tensors) -> None:
        self._outputs = [value.name for value in onnx.load(graph, load_external_data=False).graph.output]
        cv2.setNumThreads(self.threads)
        with library_call():
            self._network = cv2.dnn.readNetFromONNX(graph)

    def run(self, inputs: Tensors) -> list[Any]:
        with library_call():
            for name, tensor in inputs.items():
                # Left alone, the bindings may take the last of three axes for an image's channels.
                self._network.setInput(cv2.Mat(tensor.array, wrap_channels=False), name)
            return list(self._network.forward(self._outputs))
