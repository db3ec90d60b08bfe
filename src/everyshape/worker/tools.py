"""The tools that a graph may go through, each with its own defaults. Reproducers get a copy of these functions."""

from __future__ import annotations

import importlib
import math
import os
from pathlib import Path

import onnx

from everyshape.protocol.errors import Unavailable
from everyshape.worker.errors import library_call, root_cause
from everyshape.worker.graph_files import LARGEST_FILE_BYTES, tensors_of


class Service:
    """Runs one tool."""

    def apply(self, function: str, imports: list[str], path: str, to: str) -> None:
        """Run a `function` of this module on a graph, and write to `to`. Raises Unavailable if its `imports` fail."""
        try:
            for library in imports:
                importlib.import_module(library)
        except Exception as error:
            raise Unavailable(f"{library} does not load: {root_cause(error)}") from None
        os.chdir(Path(to).parent)  # Some of them leave files in the working directory.
        globals()[function](path, to)


def run_onnxslim(path: str, to: str) -> None:
    import onnxslim

    with library_call():
        model = onnxslim.slim(onnx.load(path))
    _save(model, to)


def run_onnxsim(path: str, to: str) -> None:
    import onnxsim

    with library_call():
        model, _ = onnxsim.simplify(onnx.load(path))
    _save(model, to)


def run_onnxscript(path: str, to: str) -> None:
    import onnxscript.optimizer

    with library_call():
        model = onnxscript.optimizer.optimize(onnx.load(path))
    _save(model, to)


def fuse_transformers(path: str, to: str) -> None:
    from onnxruntime.transformers import optimizer

    with library_call():
        fused = optimizer.optimize_model(path)
        fused.topological_sort()
    _save(fused.model, to)


def convert_to_float16(path: str, to: str) -> None:
    from onnxruntime.transformers import float16, onnx_model

    with library_call():
        model = onnx.load(path, load_external_data=False)
        # The converter would infer shapes with the weights loaded, which takes them through one protobuf.
        if is_large := _is_large(model):
            model = onnx.shape_inference.infer_shapes(model)
        onnx.load_external_data_for_model(model, str(Path(path).parent))
        model = float16.convert_float_to_float16(model, keep_io_types=True, disable_shape_infer=is_large)
        halved = onnx_model.OnnxModel(model)
        halved.topological_sort()  # The converter puts its casts last.
    _save(halved.model, to)


def quantize_to_int8(path: str, to: str) -> None:
    from onnxruntime import quantization

    model = onnx.load(path)
    is_large = _is_large(model)
    with library_call():
        quantization.quantize_dynamic(model, to, use_external_data_format=is_large)


def _save(model: onnx.ModelProto, to: str) -> None:
    is_large, data = _is_large(model), f"{Path(to).name}.data"
    with library_call():
        onnx.save(model, to, save_as_external_data=is_large, location=data, convert_attribute=True)


def _is_large(model: onnx.ModelProto) -> bool:
    """Counted from the shapes, so the weights need not be loaded. protobuf cannot measure a tensor above 2 GiB."""
    tensors = tensors_of(model)
    width = onnx.helper.tensor_dtype_to_np_dtype
    sizes = (math.prod(each.dims) * width(each.data_type).itemsize for each in tensors if each.data_type)
    return sum(sizes) > LARGEST_FILE_BYTES
