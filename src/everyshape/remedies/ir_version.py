"""Declare the oldest version of the file format that a graph's opset allows."""

from __future__ import annotations

import onnx

from everyshape.remedies.base import Patch
from everyshape.worker.graph_files import oldest_ir_version


class LowerIrVersion(Patch):
    """dynamo writes IR version 10 whatever the opset, and an older runtime refuses that."""

    def patch(self, graph: onnx.ModelProto) -> None:
        graph.ir_version = oldest_ir_version(graph)
