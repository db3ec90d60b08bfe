"""onnx2tf: convert the graph to a .tflite file, and run that on LiteRT."""

from __future__ import annotations

import contextlib
import itertools
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert.interpreter import Interpreter
from onnx2tf.onnx2tf import convert

from everyshape.protocol.runtime import LoadReport
from everyshape.protocol.tensor import Tensors
from everyshape.worker.errors import library_call
from everyshape.worker.runtimes.base import RuntimeService

# The ranks that the converter may turn from channels first to channels last.
_RANKS_WITH_LAYOUTS = (3, 4, 5)
# An order of the axes is taken to be the converter's where it brings an output this near, relatively.
_NEAR = 1e-3


class Service(RuntimeService):
    """The float32 model that onnx2tf writes, with its inputs kept in ONNX's layout.

    By design it reorders the axes of outputs, narrows their types and gives scalars an axis. None of that is a fault,
    so each output's form is read once, off onnxruntime's answer to the first inputs that both run, and then undone.
    """

    def load(self, graph: str, example: Tensors) -> None:
        model = onnx.load(graph)
        self._inputs = [value.name for value in model.graph.input if value.name in example]
        self._outputs = [value.name for value in model.graph.output]
        self._types = [value.type.tensor_type.elem_type for value in model.graph.output]
        # It runs onnxsim as a program, and overwrites the file that it is given.
        os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        with tempfile.TemporaryDirectory(dir=Path(graph).parent) as folder, library_call():
            onnx.save(model, copy := f"{folder}/model.onnx")
            convert(
                copy,
                output_folder_path=folder,
                keep_shape_absolutely_input_names=self._inputs,
                non_verbose=True,
            )
            self._converted = Path(folder, "model_float32.tflite").read_bytes()
            Interpreter(model_content=self._converted)
        self._graph = graph
        self._forms: list[tuple[Any, Any]] = []
        # Where it fails at the example, the search shows that.
        with contextlib.suppress(Exception):
            self.run(example)

    def report(self) -> LoadReport:
        return LoadReport(
            [
                f"LiteRT gives {name} with its axes in another order: transpose it by {order}"
                for name, (like, order) in zip(self._outputs, self._forms)
                if order != tuple(range(len(order)))
            ]
        )

    def run(self, inputs: Tensors) -> list[Any]:
        with library_call():
            # A used one keeps the state of its recurrent layers, and sizes from earlier calls.
            interpreter = Interpreter(model_content=self._converted, num_threads=self.threads)
            details = _in_order(interpreter.get_input_details(), self._inputs)
            arrays = {name: inputs[name].array.astype(each["dtype"]) for name, each in details.items()}
            for name, each in details.items():
                if not arrays[name].ndim:
                    arrays[name] = arrays[name].reshape(each["shape"])
                interpreter.resize_tensor_input(each["index"], arrays[name].shape)
            interpreter.allocate_tensors()
            for name, each in details.items():
                interpreter.set_tensor(each["index"], arrays[name])
            interpreter.invoke()
            made = _in_order(interpreter.get_output_details(), self._outputs)
            outputs = [interpreter.get_tensor(each["index"]) for each in made.values()]
        outputs = list(map(_as_declared, outputs, self._types))
        self._forms = self._forms or self._read_forms(inputs, outputs)
        return [_formed(got, *form) for got, form in zip(outputs, self._forms)] or outputs

    def _read_forms(self, inputs: Tensors, outputs: list[Any]) -> list[tuple[Any, Any]]:
        try:
            session = onnxruntime.InferenceSession(self._graph, providers=["CPUExecutionProvider"])
            right = session.run(None, {name: inputs[name].array for name in self._inputs})
        except Exception:
            return []
        return [(like, _order_of(got, like)) for got, like in zip(outputs, map(np.asarray, right))]


def _in_order(details: list[Any], names: list[str]) -> dict[str, Any]:
    """LiteRT's tensors under ONNX's names. The converter rewrites some names, and keeps the order."""
    named = {each["name"]: each for each in details}
    return (
        {name: named[name] for name in names if name in named}
        if named.keys() <= set(names)
        else dict(zip(names, details))
    )


def _order_of(got: Any, like: Any) -> tuple[int, ...]:
    """The axes that turn an output into ONNX's: by its values, and else the usual layout of the nearest shape."""
    same = tuple(range(got.ndim))
    if got.ndim != like.ndim or got.ndim not in _RANKS_WITH_LAYOUTS:
        return same
    usual = [same, (0, same[-1], *same[1:-1]), (0, *same[2:], 1)]
    orders = [
        order for order in [*usual, *itertools.permutations(same)] if got.transpose(order).shape == like.shape
    ]
    allowed = _NEAR * np.abs(np.nan_to_num(like.astype(float), posinf=0, neginf=0)).max(initial=0)
    near = (order for order in orders if np.allclose(got.transpose(order), like, 0, allowed, equal_nan=True))
    nearest = min(usual, key=lambda order: np.abs(np.subtract(got.transpose(order).shape, like.shape)).sum())
    return next(near, nearest)


def _as_declared(got: Any, element_type: int) -> Any:
    declared = onnx.helper.tensor_dtype_to_np_dtype(element_type) if element_type else got.dtype
    return got.astype(declared) if got.dtype.kind == declared.kind else got


def _formed(got: Any, like: Any, order: tuple[int, ...]) -> Any:
    if got.ndim == len(order):
        got = got.transpose(order)
    return got.reshape(()) if got.size == 1 and not like.ndim else got
