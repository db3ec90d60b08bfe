"""Give a graph's inputs and outputs other names."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx

from everyshape.remedies.base import Patch
from everyshape.worker.graph_files import graphs_in


class Rename(Patch):
    """`names` has the new name for each old one. With `outputs`, by their new names, only those stay, in that order."""

    def __init__(self, names: Mapping[str, str], outputs: Sequence[str] | None = None) -> None:
        self._names, self._outputs = names, outputs

    def patch(self, graph: onnx.ModelProto) -> None:
        in_the_way = (names_in(graph.graph) & set(self._names.values())) - set(self._names)
        rename(graph.graph, {**{name: f"{name}/inner" for name in in_the_way}, **self._names})
        if self._outputs is not None:
            outputs = {output.name: output for output in graph.graph.output}
            kept = [outputs[name] for name in self._outputs]
            graph.graph.ClearField("output")
            graph.graph.output.extend(kept)


def names_in(graph: onnx.GraphProto) -> set[str]:
    """The names of all the values that a graph and its bodies define."""
    names = set()
    for part in graphs_in(graph):
        names |= {value.name for values in (part.input, part.initializer) for value in values}
        names |= {name for node in part.node for name in node.output if name}
    return names


def rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for part in graphs_in(graph):
        for values in (part.input, part.output, part.initializer, part.value_info):
            for value in values:
                value.name = names.get(value.name, value.name)
        for ends in (ends for node in part.node for ends in (node.input, node.output)):
            ends[:] = [names.get(name, name) for name in ends]
