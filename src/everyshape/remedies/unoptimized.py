"""Export without the exporter's own optimiser."""

from __future__ import annotations

import onnx

from everyshape.remedies.base import Call, Export, Remedy


class Unoptimized(Remedy):
    """The optimiser folds what it takes to be constant, and a stale shape can mislead it."""

    def export(self, call: Call, proceed: Export) -> onnx.ModelProto:
        return proceed(call.with_options(**{"optimize" if call.is_dynamo else "do_constant_folding": False}))
