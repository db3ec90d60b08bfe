"""Declare the oldest version of the file format that a graph's opset allows."""

from __future__ import annotations

import onnx

from everyshape.remedies.base import Patch

# Before this, weights had to be inputs.
_OLDEST = 4


class LowerIrVersion(Patch):
    """dynamo writes IR version 10 whatever the opset, and an older runtime refuses that."""

    def patch(self, graph: onnx.ModelProto) -> None:
        needed = onnx.helper.find_min_ir_version_for(list(graph.opset_import), ignore_unknown=True)
        graph.ir_version = min(graph.ir_version, max(needed, _OLDEST))
