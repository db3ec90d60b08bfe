"""onnxruntime's symbolic shape inference. A run evaluates the inferred output dims at the input sizes."""

from __future__ import annotations

import os
import tempfile
import traceback
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import sympy
from onnxruntime.tools.symbolic_shape_infer import SymbolicShapeInference

from everyshape.protocol.runtime import LoadReport
from everyshape.protocol.tensor import SHAPE_ONLY, Tensor, Tensors
from everyshape.worker.errors import library_call
from everyshape.worker.runtimes.base import RuntimeService


class Service(RuntimeService):
    """The output shapes that the inference claims. No values are computed."""

    def load(self, graph: str, example: Tensors) -> None:
        model = onnx.load(graph)
        # Without the exporter's annotations, every dim that comes out is the inference's own.
        del model.graph.value_info[:]
        for value in model.graph.output:
            value.type.tensor_type.ClearField("shape")
        # The inference takes any name for one symbol, so give it names that sympy reads back as such.
        names: dict[str, str] = {}
        self._axes: list[tuple[str, int, Any]] = []
        for value in model.graph.input:
            for axis, dim in enumerate(value.type.tensor_type.shape.dim):
                if dim.dim_param and value.name in example:
                    dim.dim_param = names.setdefault(dim.dim_param, f"size{len(names)}")
                    self._axes.append((value.name, axis, sympy.Symbol(dim.dim_param)))
        self._outputs = [self._read(value.type.tensor_type) for value in _infer(model).graph.output]

    def report(self) -> LoadReport:
        dims = [dim for dims in self._outputs for dim in ([None] if dims is None else dims)]
        unknown = sum(dim is None for dim in dims)
        if unknown and unknown == len(dims):
            return LoadReport(
                skip="the inference gave no output dim in terms of the inputs: nothing to check"
            )
        note = f"{unknown} of {len(dims)} output dims were not inferred, so not checked"
        return LoadReport([note] if unknown else [])

    def run(self, inputs: Tensors) -> list[Any]:
        sizes = {symbol: sympy.Integer(inputs[name].array.shape[axis]) for name, axis, symbol in self._axes}
        return [
            Tensor(
                SHAPE_ONLY, np.array(np.nan if dims is None else [_value(d, sizes) for d in dims], np.float64)
            )
            for dims in self._outputs
        ]

    def _read(self, tensor: Any) -> list[Any] | None:
        if not tensor.HasField("shape"):
            return None
        known = {symbol for _, _, symbol in self._axes}
        dims = []
        for dim in tensor.shape.dim:
            try:
                size = (
                    sympy.Integer(dim.dim_value)
                    if dim.HasField("dim_value")
                    else sympy.sympify(dim.dim_param)
                )
            except (sympy.SympifyError, TypeError, AttributeError):
                size = None
            dims.append(size if isinstance(size, sympy.Expr) and size.free_symbols <= known else None)
        return dims


def _infer(model: onnx.ModelProto) -> Any:
    # When it gives up, it writes the graph into the working directory.
    home = Path.cwd()
    with tempfile.TemporaryDirectory() as folder, library_call():
        os.chdir(folder)
        try:
            inferred = SymbolicShapeInference.infer_shapes(model)
        except AssertionError as error:
            # Most of its assertions have no message.
            frame = traceback.extract_tb(error.__traceback__)[-1]
            raise AssertionError(str(error) or f"`{frame.line}` in {frame.name}") from None
        finally:
            os.chdir(home)
        if inferred is None:
            raise ValueError("symbolic shape inference does not support this opset")
    return inferred


def _value(dim: Any, sizes: dict[Any, Any]) -> float:
    if dim is None:
        return float("nan")
    with library_call():
        return float(dim.xreplace(sizes))
