"""onnx-tf: convert the graph to a SavedModel, and run that on TensorFlow."""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

import onnx
import onnx_tf.backend
import tensorflow as tf
from onnx_tf.handlers.backend.rnn_mixin import RNNMixin

from everyshape.protocol import Tensor
from everyshape.worker.errors import library_call
from everyshape.worker.runtimes import Runtime


class Service(Runtime):
    def load(self, path: str, example: dict[str, Tensor]) -> dict[str, Any]:
        saved = Path(path).with_name("saved_model")
        shutil.rmtree(saved, ignore_errors=True)
        # onnx-tf keeps the first recurrent cell that it builds, and would give it to every later graph.
        for handler in RNNMixin.__subclasses__():
            handler.rnn_cell = None
        model = onnx.load(path)
        arrays = {name: tensor.array for name, tensor in example.items()}
        # `prepare` accepts graphs that can't run, and `run` retraces at every shape, unlike what gets shipped.
        with library_call():
            converted = onnx_tf.backend.prepare(model)
            converted.run(arrays)
            converted.export_graph(str(saved))
            self._loaded = tf.saved_model.load(str(saved))
        # What a server runs. Called directly, the loaded module would be traced again for every new shape.
        self._serve = self._loaded.signatures["serving_default"]
        self._keywords = {name: spec.name for name, spec in converted.signatures.items()}
        self._outputs = list(converted.outputs)
        return {}

    def run(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        arrays = {self._keywords[name]: tf.constant(tensor.array) for name, tensor in inputs.items()}
        with library_call():
            outputs = self._serve(**arrays)
        return [Tensor.of(outputs[name].numpy()) for name in self._outputs]
