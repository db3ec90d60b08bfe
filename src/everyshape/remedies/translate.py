"""Translate some operations to ONNX in another way than dynamo's own."""

from __future__ import annotations

import operator
from typing import Any

import onnx

from everyshape.protocol.repair import Change
from everyshape.remedies.base import Call, Export, Remedy
from everyshape.remedies.sites import tell


class Translate(Remedy):
    """`a // b` on sizes rounds down, as in Python. dynamo's own translation rounds toward zero."""

    def export(self, call: Call, proceed: Export) -> onnx.ModelProto:
        if not call.is_dynamo:
            return proceed(call)
        table = {operator.floordiv: _floor_divide, **(call.options.get("custom_translation_table") or {})}
        return proceed(call.with_options(custom_translation_table=table))


def _floor_divide(self: Any, other: Any) -> Any:
    from onnxscript import opset18 as op

    tell(Change("Translate", "floor_divide"))
    # ONNX's Mod has the sign of the divisor, so what is left divides exactly.
    return op.Div(op.Sub(self, op.Mod(self, other)), other)
