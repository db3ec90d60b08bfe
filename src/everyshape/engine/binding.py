"""The one place where the leaves of a model's trees meet a graph's names."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from everyshape.protocol.graph import GraphInfo
from everyshape.protocol.runtime import GraphOutputs
from everyshape.protocol.tensor import Tensor, Tensors
from everyshape.spec.errors import InputError
from everyshape.spec.signature import Signature


@dataclass(frozen=True)
class Binding:
    """Our path for each input that a graph takes, and the names of its outputs where those mean something."""

    inputs: Mapping[str, str]
    outputs: Sequence[str] = ()

    def feed(self, inputs: Tensors) -> Tensors:
        return {theirs: inputs[ours] for theirs, ours in self.inputs.items()}

    def order(self, expected: Collection[str]) -> list[int] | None:
        """The place among the graph's outputs of each expected one, where the names are the same."""
        return [self.outputs.index(name) for name in expected] if set(expected) <= set(self.outputs) else None

    def arrange(self, got: GraphOutputs, expected: Collection[str]) -> list[Tensor]:
        """The leaves of a graph's outputs: in the expected order where names tell it, else in the graph's."""
        leaves = [leaf for output in got for leaf in output]
        order = self.order(expected)
        if order is not None and len(leaves) == len(order) and all(len(got[index]) == 1 for index in order):
            return [got[index][0] for index in order]
        return leaves


def bind_own_export(signature: Signature, graph: GraphInfo) -> Binding:
    """For a graph that was exported with our names. The TorchScript exporter drops unused inputs."""
    # An input that is also an output, or clashes with another name, is given a suffix.
    stems = {
        name: max((ours for ours in signature.inputs if name.startswith(ours)), key=len, default=None)
        for name in graph.inputs
    }
    return Binding({name: stem for name, stem in stems.items() if stem})


def bind_foreign_graph(signature: Signature, graph: GraphInfo) -> Binding:
    """For a graph that someone else named: by name, else by order. Raises InputError where it does not fit."""
    theirs, ours = list(graph.inputs), list(signature.inputs)
    if not set(theirs) <= set(ours) and len(theirs) != len(ours):
        raise InputError(
            f"the graph takes {', '.join(theirs)}, not {', '.join(ours)}: give one input for each"
        )
    unnamed = iter(name for name in ours if name not in theirs)
    names = {name: name if name in ours else next(unnamed) for name in theirs}
    for name, (dtype, dims) in graph.inputs.items():
        tensor = signature.inputs[names[name]]
        if dtype != tensor.dtype or (dims is not None and len(dims) != len(tensor.shape)):
            raise InputError(
                f"the graph takes {name} as {dtype}{dims or ''}, not {tensor.text}: correct that input"
            )
    return Binding(names, graph.outputs)
