"""Put some nodes of a float32 graph into the narrow one that was converted from it."""

from __future__ import annotations

import collections
import math
from collections.abc import Collection, Iterable

import onnx
import onnx.version_converter
from onnx import TensorProto

from everyshape.worker.graph_files import (
    cast_interface,
    cast_node,
    graphs_in,
    reads_of,
    set_nodes,
    sort_nodes,
)
from everyshape.worker.graph_types import HALVES, element_types, flattened, widened


def keep_float32(
    narrow: onnx.ModelProto,
    full: onnx.ModelProto | None,
    nodes: Collection[str],
    interface: Collection[str] = (),
) -> onnx.ModelProto:
    """A copy of `narrow` in which some `nodes` are those of `full`, the float32 graph that it was converted from.

    A node goes by its name, or by that of its first result. Nothing is rounded between two of them. Without `full`,
    they are `narrow`'s own, with its rounded weights. The inputs and outputs in `interface` become float32 too.

    Raises LookupError for a name that the graphs do not have.
    """
    graft = Graft(narrow, full, interface)
    graft.keep(nodes)
    return graft.mixed


class Graft:
    """A narrow graph beside its float32 one. Converters keep the names of values, which says what stands for what."""

    def __init__(
        self, narrow: onnx.ModelProto, full: onnx.ModelProto | None, interface: Collection[str] = ()
    ) -> None:
        self.mixed = flattened(narrow)
        self.full = widened(narrow) if full is None else _at_opset_of(self.mixed, flattened(full))
        graph, wide = self.mixed.graph, self.full.graph
        if unknown := set(interface) - {value.name for value in (*graph.input, *graph.output)}:
            raise LookupError(f"the graph has no input or output {min(unknown)!r}")
        cast_interface(graph, dict.fromkeys(interface, TensorProto.FLOAT))
        self._types, self._full_types = element_types(self.mixed), element_types(self.full)
        self._weights = {tensor.name: tensor for tensor in wide.initializer}
        self._makers = {name: node for node in wide.node for name in node.output}
        self._constants = set(self._weights)
        for node in wide.node:
            if self._constants.issuperset(reads_of(node)) and "Random" not in node.op_type:
                self._constants.update(node.output)
        self._inputs = {value.name for value in graph.input}
        self._shared = {*self._inputs, *(name for node in graph.node for name in node.output if name)}
        self._shared -= self._constants
        self._readers = collections.defaultdict[str, list[onnx.NodeProto]](list)
        for node in (node for node in graph.node if node.op_type != "Shape"):
            for name in reads_of(node):
                self._readers[name].append(node)

    def candidates(self) -> dict[str, onnx.NodeProto]:
        """The float32 graph's nodes that can be kept, in order, by what `keep` takes for each."""
        counts = collections.Counter(node.name for node in self.full.graph.node)
        return {
            node.name if node.name and counts[node.name] == 1 else node.output[0]: node
            for node in self.full.graph.node
            if not self._shared.isdisjoint(node.output) and node.op_type not in ("Shape", "Size")
            if any(
                self._full_types.get(name) == TensorProto.FLOAT for name in (*reads_of(node), *node.output)
            )
        }

    def weights_of(self, node: onnx.NodeProto) -> int:
        """The number of weights that keeping a node would widen."""
        names = [name for each in self._with_sources([node]) for name in reads_of(each)]
        stored = [self._weights[name] for name in names if name in self._weights]
        stored += [
            attribute.t
            for each in self._with_sources([node])
            for attribute in each.attribute
            if attribute.HasField("t")
        ]
        return sum(math.prod(tensor.dims) for tensor in stored)

    def keep(self, names: Collection[str]) -> None:
        """Change `mixed`. This can be done once."""
        known, graph = self.candidates(), self.mixed.graph
        known.update({node.output[0]: node for node in known.values() if node.output[0] not in known})
        if unknown := set(names) - known.keys():
            raise LookupError(f"the float32 graph has no node {min(unknown)!r} that the narrow one has too")
        kept = self._with_sources(known[name] for name in names)
        made = dict.fromkeys(name for node in kept for name in node.output if name)
        wide, added = {name: _wide(name) for name in made}, []
        for name in dict.fromkeys(name for node in kept for name in reads_of(node) if name not in made):
            wide[name] = _wide(name)
            if name in self._weights:
                graph.initializer.append(self._weights[name])
                graph.initializer[-1].name = wide[name]
            elif name not in self._shared:
                raise LookupError(f"the narrow graph lacks the float32 graph's input {name!r}")
            elif self._types.get(source := self._as_read(name)) in HALVES.keys() - {
                self._full_types.get(name)
            }:
                added.append(cast_node(source, wide[name], TensorProto.FLOAT))
            else:
                wide[name] = source
        replaced = dict.fromkeys(name for name in made if name in self._shared)
        for node in graph.node:
            node.output[:] = [f"{name}/replaced" if name in replaced else name for name in node.output]
        added += [self._narrowed(name) for name in replaced]
        set_nodes(graph, [*graph.node, *(_copied(node, wide) for node in kept), *added])
        sort_nodes(graph)
        _drop_unused(graph)

    def _with_sources(self, nodes: Iterable[onnx.NodeProto]) -> list[onnx.NodeProto]:
        """These, and those that make the constants they read, or values that the converter has fused away."""
        found, waiting = {}, list(nodes)
        while waiting:
            if (node := waiting.pop()).output[0] not in found:
                found[node.output[0]] = node
                waiting += [
                    self._makers[name]
                    for name in reads_of(node)
                    if name in self._makers and name not in self._shared
                ]
        return [found[name] for name in sorted(found)]

    def _as_read(self, name: str) -> str:
        """A quantised node's result is what comes out of the QuantizeLinear and DequantizeLinear behind it."""
        value = name
        for operator in ("QuantizeLinear", "DequantizeLinear"):
            readers = self._readers[value]
            if name in self._inputs or {node.op_type for node in readers} != {operator}:
                return name
            value = readers[0].output[0]
        return value

    def _narrowed(self, name: str) -> onnx.NodeProto:
        if (kind := self._types.get(name)) in HALVES:
            return cast_node(_wide(name), name, kind)
        return onnx.helper.make_node("Identity", [_wide(name)], [name])


def _wide(name: str) -> str:
    return f"{name}/float32"


def _copied(node: onnx.NodeProto, names: dict[str, str]) -> onnx.NodeProto:
    holder = onnx.GraphProto(node=[node])
    for graph in graphs_in(holder):
        for each in graph.node:
            each.input[:] = [names.get(name, name) for name in each.input]
    copy: onnx.NodeProto = holder.node[0]
    copy.output[:] = [names.get(name, name) for name in node.output]
    copy.name = node.name and _wide(node.name)
    return copy


def _at_opset_of(narrow: onnx.ModelProto, full: onnx.ModelProto) -> onnx.ModelProto:
    """A quantiser may have raised the opset."""
    wanted, has = ({each.domain: each.version for each in model.opset_import} for model in (narrow, full))
    narrow.opset_import.extend(each for each in full.opset_import if each.domain not in wanted)
    is_same = wanted.get("") in (None, has.get(""))
    return full if is_same else onnx.version_converter.convert_version(full, wanted[""])


def _drop_unused(graph: onnx.GraphProto) -> None:
    needed, nodes = {value.name for value in (*graph.input, *graph.output)}, []
    for node in reversed(graph.node):
        if not needed.isdisjoint(node.output):
            needed.update(reads_of(node))
            nodes.append(node)
    set_nodes(graph, nodes[::-1])
    for values in (graph.initializer, graph.value_info):
        for index in reversed([index for index, value in enumerate(values) if value.name not in needed]):
            del values[index]
