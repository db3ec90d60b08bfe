"""ONNX's reference evaluator: slow, and independent of every other runtime."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from everyshape.protocol.tensor import Tensors
from everyshape.worker.errors import library_call
from everyshape.worker.runtimes.base import RuntimeService


class Service(RuntimeService):
    """The evaluator that ships with the onnx package."""

    def load(self, graph: str, example: Tensors) -> None:
        model = onnx.load(graph)
        with library_call():
            self._evaluator = ReferenceEvaluator(model)

    def run(self, inputs: Tensors) -> list[Any]:
        bfloat16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
        arrays = {
            n: t.array.astype(bfloat16) if t.dtype == "bfloat16" else t.array for n, t in inputs.items()
        }
        with library_call(), np.errstate(all="ignore"):
            return list(self._evaluator.run(None, arrays))
