"""Take out of a graph what it claims of shapes."""

from __future__ import annotations

import onnx

from everyshape.remedies.base import Patch
from everyshape.worker.graph_files import graphs_in


class ForgetShapes(Patch):
    """An exporter may note the example's sizes for values that vary, and tools and runtimes believe it."""

    def patch(self, graph: onnx.ModelProto) -> None:
        for part in graphs_in(graph.graph):
            del part.value_info[:]
            for dim in (dim for output in part.output for dim in output.type.tensor_type.shape.dim):
                dim.Clear()
