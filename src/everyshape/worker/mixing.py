"""The worker that writes a narrow graph with some of its nodes back in float32."""

from __future__ import annotations

import math
from typing import Any

import onnx

from everyshape.protocol.graph import Kept, WideNode
from everyshape.worker.errors import library_call
from everyshape.worker.graft import Graft, keep_float32
from everyshape.worker.graph_facts import describe_nodes
from everyshape.worker.graph_files import expose, reads_of, save_whole, tensors_of
from everyshape.worker.graph_noise import fix_randomness
from everyshape.worker.graph_types import FLOATS, HALVES, as_typed, widened

# Tensors of these types hold sizes and indices, and no weights.
_NO_WEIGHTS = (onnx.TensorProto.INT64, onnx.TensorProto.BOOL)


class Service:
    """One narrow graph, and the float32 one that it was converted from."""

    def open(self, narrow: str, full: str | None) -> tuple[list[WideNode], bool]:
        """The nodes that can be kept, and whether they are those of `full`, which takes the same inputs' names."""
        with library_call():
            self._narrow, self._full = (
                onnx.load(narrow, "protobuf"),
                onnx.load(full, "protobuf") if full else None,
            )
            if self._full and not _interface(self._narrow) <= _interface(self._full):
                self._full = None
            self._graft = Graft(self._narrow, self._full)
        nodes = self._graft.candidates().values()
        # Each is described alone, since those of two branches may share names.
        alone = (onnx.helper.make_model(onnx.GraphProto(node=[each.node])) for each in nodes)
        found = [
            WideNode(each.name, describe_nodes(model)[0].place, each.weights)
            for each, model in zip(nodes, alone)
        ]
        return found, self._full is not None

    def write_trial(self, kept: Kept, to: str) -> None:
        """Write the mixed graph as it is judged: with each result rounded to its type, and with its noise fixed."""
        with library_call():
            save_whole(as_typed(fix_randomness(keep_float32(self._narrow, self._full, *kept))), to)

    def write_widened(self, to: str) -> None:
        """Write the narrow graph's own nodes and weights, computed in float32."""
        with library_call():
            save_whole(fix_randomness(widened(self._narrow)), to)

    def write_values_at(self, name: str, to: str) -> None:
        """Write the float32 graph, with the operands and then the results of one node as its outputs.

        Those inside a branch or a loop cannot be shown.
        """
        model, node = onnx.ModelProto(), self._graft.candidates()[name].node
        model.CopyFrom(self._graft.full)
        made = {name for each in model.graph.node for name in each.output} | _interface(model)
        expose(
            model.graph,
            range(len(model.graph.node)),
            [name for name in (*reads_of(node), *node.output) if name in made],
        )
        save_whole(fix_randomness(model), to)

    def run_lines(self, lines: str, to: str) -> float | None:
        """Write the graph that some `lines` make `mixed`, and give the share of its weights that are narrow."""
        names: dict[str, Any] = {"narrow": self._narrow, "full": self._full}
        with library_call():
            exec(lines, names)
        counts = [(each.data_type, math.prod(each.dims)) for each in tensors_of(names["mixed"])]
        total = sum(count for kind, count in counts if kind not in _NO_WEIGHTS)
        wide = sum(count for kind, count in counts if kind in FLOATS and kind not in HALVES)
        save_whole(names["mixed"], to)
        return 1 - wide / total if total else None


def _interface(model: onnx.ModelProto) -> set[str]:
    weights = {tensor.name for tensor in model.graph.initializer}
    return {value.name for value in (*model.graph.input, *model.graph.output)} - weights
