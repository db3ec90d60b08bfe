"""ONNX's reference evaluator: slow, and independent of every other runtime."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from everyshape.protocol import Tensor
from everyshape.worker.errors import library_call
from everyshape.worker.runtimes import Runtime


class Service(Runtime):
    def load(self, path: str, example: dict[str, Tensor]) -> dict[str, Any]:
        model = onnx.load(path)
        with library_call():
            self._evaluator = ReferenceEvaluator(model)
        return {}

    def run(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        bfloat16 = onnx.helper.tensor_dtype_to_np_dtype(onnx.TensorProto.BFLOAT16)
        arrays = {
            n: t.array.astype(bfloat16) if t.dtype == "bfloat16" else t.array for n, t in inputs.items()
        }
        with library_call(), np.errstate(all="ignore"):
            outputs = self._evaluator.run(None, arrays)
        return [
            Tensor.of(a) for output in outputs for a in (output if isinstance(output, list) else [output])
        ]
