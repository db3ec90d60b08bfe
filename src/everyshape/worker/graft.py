"""Put some nodes of a float32 graph into the narrow one that was converted from it."""

from __future__ import annotations

import collections
import math
from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import onnx
import onnx.version_converter
from onnx import TensorProto

from everyshape.worker.graph_files import (
    cast_interface,
    cast_node,
    drop_unused,
    graphs_in,
    reads_of,
    set_nodes,
    sort_nodes,
    tensors_of,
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
        graph = self.mixed.graph
        if unknown := set(interface) - {value.name for value in (*graph.input, *graph.output)}:
            raise LookupError(f"the graph has no input or output {min(unknown)!r}")
        cast_interface(graph, dict.fromkeys(interface, TensorProto.FLOAT))
        self.types, self.full_types = element_types(self.mixed), element_types(self.full)
        self.counts = collections.Counter(
            node.name for each in graphs_in(self.full.graph) for node in each.node
        )
        self._top = _Scope(self, graph, self.full.graph, None)

    def candidates(self) -> dict[str, Candidate]:
        """The float32 graph's nodes that can be kept, in order, by what `keep` takes for each."""
        return {each.name: each for each in self._top.candidates()}

    def keep(self, names: Collection[str]) -> None:
        """Change `mixed`. This can be done once."""
        known = {name for each in self._top.candidates() for name in (each.name, each.node.output[0])}
        if unknown := set(names) - known:
            raise LookupError(f"the float32 graph has no node {min(unknown)!r} that the narrow one has too")
        self._top.keep(set(names))
        sort_nodes(self.mixed.graph)
        for graph in reversed(list(graphs_in(self.mixed.graph))):
            drop_unused(graph)


class Candidate(NamedTuple):
    """A node of the float32 graph, under its name or else that of its first result."""

    name: str
    node: onnx.NodeProto
    scope: _Scope

    @property
    def weights(self) -> int:
        """The number of weights that keeping it would widen."""
        nodes = self.scope.with_sources([self.node])
        stored = [
            self.scope.weights[name][0]
            for each in nodes
            for name in reads_of(each)
            if name in self.scope.weights
        ]
        stored += tensors_of(onnx.ModelProto(graph=onnx.GraphProto(node=nodes)))
        return sum(math.prod(tensor.dims) for tensor in stored)


class _Scope:
    """The two graphs, or the same branch or loop of both. The values of the `outer` ones can be read in it."""

    def __init__(
        self, graft: Graft, narrow: onnx.GraphProto, full: onnx.GraphProto, outer: _Scope | None
    ) -> None:
        self._graft, self._narrow, self._full, self._outer = graft, narrow, full, outer
        # Each weight with the scope that it belongs in.
        self.weights: dict[str, tuple[TensorProto, _Scope]] = dict(outer.weights) if outer else {}
        self.weights.update({tensor.name: (tensor, self) for tensor in full.initializer})
        self.makers: dict[str, onnx.NodeProto] = dict(outer.makers) if outer else {}
        self.makers.update({name: node for node in full.node for name in node.output})
        self.constants: set[str] = {*self.weights, *(outer.constants if outer else ())}
        for node in full.node:
            if self.constants.issuperset(reads_of(node)) and "Random" not in node.op_type:
                self.constants.update(node.output)
        # The values that both graphs compute from their inputs.
        self.shared: set[str] = {value.name for value in narrow.input} | (outer.shared if outer else set())
        self.shared = (
            self.shared | {name for node in narrow.node for name in node.output if name}
        ) - self.constants
        # The name under which the mixed graph has each value of the float32 one so far.
        self.wide: dict[str, str] = {}
        self._readers = collections.defaultdict[str, list[onnx.NodeProto]](list)
        for node in (node for node in narrow.node if node.op_type != "Shape"):
            for name in reads_of(node):
                self._readers[name].append(node)
        twins = {key: node for node in narrow.node for key in (node.name, *node.output[:1]) if key}
        self._inner = {
            node.output[0]: [
                _Scope(graft, own.g, each.g, self)
                for each in node.attribute
                if each.HasField("g") and (twin := twins.get(node.name) or twins.get(node.output[0]))
                for own in twin.attribute
                if own.name == each.name
            ]
            for node in full.node
        }

    def candidates(self) -> Iterator[Candidate]:
        types, counts = self._graft.full_types, self._graft.counts
        for node in self._full.node:
            for scope in self._inner[node.output[0]]:
                yield from scope.candidates()
            has_floats = any(types.get(name) == TensorProto.FLOAT for name in (*reads_of(node), *node.output))
            if (
                has_floats
                and not self.shared.isdisjoint(node.output)
                and node.op_type not in ("Shape", "Size")
            ):
                yield Candidate(
                    node.name if node.name and counts[node.name] == 1 else node.output[0], node, self
                )

    def keep(self, names: set[str]) -> None:
        graph, self.wide = self._narrow, dict(self._outer.wide) if self._outer else {}
        own = (each for each in self.candidates() if each.scope is self)
        kept = self.with_sources(each.node for each in own if {each.name, each.node.output[0]} & names)
        made = dict.fromkeys(name for node in kept for name in node.output if name)
        self.wide.update({name: _wide(name) for name in made})
        added = [cast for node in kept for name in reads_of(node) for cast in self._provide(name)]
        for scope in (scope for scopes in self._inner.values() for scope in scopes):
            scope.keep(names)
        replaced = [name for name in made if name in self.shared]
        renamed = {name: f"{name}/replaced" for name in replaced}
        for node in (node for node in graph.node if not renamed.keys().isdisjoint(node.output)):
            node.output[:] = [renamed.get(name, name) for name in node.output]
        added += map(self._narrowed, replaced)
        set_nodes(graph, [*graph.node, *(_copied(node, self.wide) for node in kept), *added])

    def with_sources(self, nodes: Iterable[onnx.NodeProto]) -> list[onnx.NodeProto]:
        """These, and those that make the constants they read, or values that the converter has fused away."""
        found, waiting = dict[str, onnx.NodeProto](), list(nodes)
        while waiting:
            if (node := waiting.pop()).output[0] not in found:
                found[node.output[0]] = node
                lacking = (
                    name for name in reads_of(node) if name not in self.shared and name not in self.wide
                )
                waiting += [self.makers[name] for name in lacking if name in self.makers]
        return [found[name] for name in sorted(found)]

    def add_weight(self, tensor: TensorProto) -> None:
        if tensor.name not in self.wide:
            self.wide[tensor.name] = _wide(tensor.name)
            self._narrow.initializer.append(tensor)
            self._narrow.initializer[-1].name = self.wide[tensor.name]

    def _provide(self, name: str) -> list[onnx.NodeProto]:
        """Make a value readable in float32, and give the Cast that this takes, if any."""
        if name in self.wide:
            return []
        if name in self.weights:
            tensor, owner = self.weights[name]
            owner.add_weight(tensor)
            self.wide[name] = _wide(name)
            return []
        if name not in self.shared:
            raise LookupError(f"the narrow graph lacks the float32 graph's input {name!r}")
        self.wide[name] = source = self._as_read(name)
        if self._graft.types.get(source) not in HALVES.keys() - {self._graft.full_types.get(name)}:
            return []
        self.wide[name] = _wide(name)
        return [cast_node(source, _wide(name), TensorProto.FLOAT)]

    def _as_read(self, name: str) -> str:
        """A quantised node's result is what comes out of the QuantizeLinear and DequantizeLinear behind it."""
        value = name
        for operator in ("QuantizeLinear", "DequantizeLinear"):
            readers = self._readers[value]
            if name not in self.makers or {node.op_type for node in readers} != {operator}:
                return name
            value = readers[0].output[0]
        return value

    def _narrowed(self, name: str) -> onnx.NodeProto:
        if (kind := self._graft.types.get(name)) in HALVES:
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
