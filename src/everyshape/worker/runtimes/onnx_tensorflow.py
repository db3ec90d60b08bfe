"""onnx-tf: convert the graph to a SavedModel, and run that on TensorFlow."""

from __future__ import annotations

import tempfile
from pathlib import Path
from typing import Any

import onnx
import onnx_tf.backend
import tensorflow as tf

from everyshape.internals.onnx_tf import forget_recurrent_cells
from everyshape.protocol.runtime import ModuleToExport
from everyshape.protocol.tensor import Tensors
from everyshape.worker.errors import library_call
from everyshape.worker.runtimes.base import RuntimeService


class Service(RuntimeService):
    """The serving signature of the SavedModel that onnx-tf writes."""

    def accept(self, graph: str | ModuleToExport) -> Any:
        # TensorFlow removes the sources that it generates only at exit, and a worker is killed.
        tempfile.tempdir = str(Path(str(graph)).parent)
        return graph

    def load(self, graph: str, example: Tensors) -> None:
        forget_recurrent_cells()
        model = onnx.load(graph)
        arrays = {name: tensor.array for name, tensor in example.items()}
        # `prepare` accepts graphs that can't run, and `run` retraces at every shape, unlike what gets shipped.
        with tempfile.TemporaryDirectory(dir=Path(graph).parent) as saved, library_call():
            converted = onnx_tf.backend.prepare(model)
            converted.run({name: arrays[name] for name in converted.inputs})
            converted.export_graph(saved)
            self._loaded = tf.saved_model.load(saved)
        # What a server runs. Called directly, the loaded module would be traced again for every new shape.
        self._serve = self._loaded.signatures["serving_default"]
        self._keywords = {name: spec.name for name, spec in converted.signatures.items()}
        self._outputs = list(converted.outputs)

    def run(self, inputs: Tensors) -> list[Any]:
        arrays = {keyword: tf.constant(inputs[name].array) for name, keyword in self._keywords.items()}
        with library_call():
            outputs = self._serve(**arrays)
        return [outputs[name].numpy() for name in self._outputs]
