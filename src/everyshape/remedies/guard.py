"""Make a graph raise at the shapes where it would be wrong."""

from __future__ import annotations

from collections.abc import Sequence

import onnx

from everyshape.protocol.repair import REFUSAL
from everyshape.remedies.base import Patch
from everyshape.remedies.conditions import ConditionNodes
from everyshape.remedies.layout import Input
from everyshape.worker.graph_files import graphs_in


class Guard(Patch):
    """Where the `condition` does not hold, a Gather is out of bounds, and the runtime's error quotes its name."""

    def __init__(self, inputs: Sequence[Input], condition: str) -> None:
        self._inputs, self._condition = inputs, condition

    def patch(self, graph: onnx.ModelProto) -> None:
        inputs = {value.name: value for value in graph.graph.input}
        made = ConditionNodes(self._inputs, inputs, "guard")
        is_outside = made.node(
            "Cast", made.node("Not", made.holds(self._condition)), to=onnx.TensorProto.INT64
        )
        zero = made.node("Gather", made.constant(0), is_outside)
        made.nodes[-1].name = f"{REFUSAL} {self._condition}"
        # Optimisers remove a node that nothing needs, so the inputs that were read go through it.
        guarded = {
            name: made.node("Reshape", name, made.node("Add", made.node("Shape", name), zero))
            for name in made.read
        }
        for node in (node for part in graphs_in(graph.graph) for node in part.node):
            node.input[:] = [guarded.get(name, name) for name in node.input]
        # What the graph was not shown to take must get as far as the guard.
        for each in (each for each in self._inputs if each.name in made.read):
            dims = inputs[each.name].type.tensor_type.shape.dim
            for index, text in each.dynamic_axes().items():
                dims[index].dim_param = dims[index].dim_param or text
        nodes = [*made.nodes, *graph.graph.node]
        graph.graph.ClearField("node")
        graph.graph.node.extend(nodes)
