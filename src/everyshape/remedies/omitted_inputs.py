"""Drop the empty names that stand for a node's last, omitted inputs."""

from __future__ import annotations

import onnx

from everyshape.remedies.base import Patch
from everyshape.worker.graph_files import graphs_in


class TrimOmittedInputs(Patch):
    """ONNX allows either spelling, but onnx-tf looks the empty name up."""

    def patch(self, graph: onnx.ModelProto) -> None:
        for node in (node for part in graphs_in(graph.graph) for node in part.node):
            while node.input and not node.input[-1]:
                del node.input[-1]
