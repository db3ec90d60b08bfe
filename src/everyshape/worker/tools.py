"""The tools that a graph may go through, each with its own defaults. Reproducers get a copy of these functions."""

from __future__ import annotations

import importlib
import os
from pathlib import Path

import onnx

from everyshape.protocol.errors import Unavailable
from everyshape.worker.errors import library_call, root_cause
from everyshape.worker.graph_files import is_too_large, save_whole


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
    save_whole(model, to)


def run_onnxsim(path: str, to: str) -> None:
    import onnxsim

    with library_call():
        model, _ = onnxsim.simplify(onnx.load(path))
    save_whole(model, to)


def run_onnxscript(path: str, to: str) -> None:
    import onnxscript.optimizer

    with library_call():
        model = onnxscript.optimizer.optimize(onnx.load(path))
    save_whole(model, to)


def fuse_transformers(path: str, to: str) -> None:
    from onnxruntime.transformers import optimizer

    with library_call():
        fused = optimizer.optimize_model(path)
        fused.topological_sort()
    save_whole(fused.model, to)


def convert_to_float16(path: str, to: str) -> None:
    from onnxruntime.transformers import float16, onnx_model

    with library_call():
        model = onnx.load(path, load_external_data=False)
        # The converter would infer shapes with the weights loaded, which takes them through one protobuf.
        if is_large := is_too_large(model):
            model = onnx.shape_inference.infer_shapes(model)
        onnx.load_external_data_for_model(model, str(Path(path).parent))
        model = float16.convert_float_to_float16(model, keep_io_types=True, disable_shape_infer=is_large)
        halved = onnx_model.OnnxModel(model)
        halved.topological_sort()  # The converter puts its casts last.
    save_whole(halved.model, to)


def quantize_to_int8(path: str, to: str) -> None:
    from onnxruntime import quantization

    model = onnx.load(path)
    is_large = is_too_large(model)
    with library_call():
        quantization.quantize_dynamic(model, to, use_external_data_format=is_large)
