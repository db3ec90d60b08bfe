"""Move the nodes between the markers of an exported graph into If and Loop nodes."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from everyshape.remedies.control_flow.markers import (
    APPEND,
    AT,
    DOMAIN,
    EMPTY,
    JOIN,
    LAST_TURN,
    LENGTH,
    MERGE,
    RESULT,
    TURN,
)
from everyshape.worker.graph_files import drop_unused, graphs_in, reads_of, set_nodes

# LastTurn's inputs before its values.
_CONTROLS = 3
_ON_SEQUENCES = {APPEND: "SequenceInsert", LENGTH: "SequenceLength", AT: "SequenceAt"}


def fold(model: onnx.ModelProto) -> None:
    graph = model.graph
    del graph.value_info[:]
    _Markers(graph).fold()
    for body in reversed(list(graphs_in(graph))):
        drop_unused(body)
    for opset in [each for each in model.opset_import if each.domain == DOMAIN]:
        model.opset_import.remove(opset)


def _is(node: onnx.NodeProto, *operators: str) -> bool:
    return node.domain == DOMAIN and node.op_type in operators


def _with_results(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Give each marker from the tracer its own outputs."""
    results = {
        (n.input[0], helper.get_node_attr_value(n, "index")): n.output[0] for n in nodes if _is(n, RESULT)
    }
    markers = {marker for marker, _ in results}
    for node in (node for node in nodes if node.output[0] in markers):
        name, count = node.output[0], len(helper.get_node_attr_value(node, "types"))
        node.output[:] = [results.get((name, index), f"{name}/{index}") for index in range(count)]
    return [node for node in nodes if not _is(node, RESULT)]


def _sources(node: onnx.NodeProto, turns: Mapping[str, onnx.NodeProto]) -> list[list[str]]:
    """For each output of a marker, the values that it may be. `turns` has each Turn's LastTurn, by the turn's name."""
    if _is(node, MERGE):
        count = len(node.output)
        return [[node.input[1 + index], node.input[1 + count + index]] for index in range(count)]
    if _is(node, TURN):
        ends = turns[node.output[0]].input[_CONTROLS:] if node.output[0] in turns else []
        return [[], *map(list, zip(node.input[1:], ends))]
    return [*([end] for end in node.input[_CONTROLS:]), []]


class _Markers:
    """The top-level nodes, of which each marker takes its own in turn. An inner one comes before its outer one."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph, self._nodes = graph, _with_results(onnx.GraphProto(node=graph.node).node)
        self._names = (f"flow/{number}" for number in itertools.count())
        self._lasts = {node.input[0]: node for node in self._nodes if _is(node, LAST_TURN)}
        self._firsts = {node.output[0]: node for node in self._nodes if _is(node, TURN)}
        self._needed = self._find_needed()
        self._nodes = [node for node in self._nodes if not self._needed.isdisjoint(node.output)]
        self._item_types = self._find_sequences()

    def fold(self) -> None:
        for node in self._nodes:
            if _is(node, EMPTY, JOIN, *_ON_SEQUENCES):
                node.CopyFrom(self._on_a_sequence(node))
            elif _is(node, MERGE):
                self._drop_unread_results(node)
        while marker := next((node for node in self._nodes if _is(node, MERGE, LAST_TURN)), None):
            place = self._fold_branch(marker) if marker.op_type == MERGE else self._fold_loop(marker)
            self._nodes = [each for node in self._nodes for each in place.get(id(node), [node])]
        set_nodes(self._graph, self._nodes)

    def _find_needed(self) -> set[str]:
        """Most names that a branch or a loop sets are not read afterwards."""
        makers = {name: node for node in self._nodes for name in node.output}
        needed, waiting = set[str](), [output.name for output in self._graph.output]
        while waiting:
            name = waiting.pop()
            if name in needed:
                continue
            needed.add(name)
            if (node := makers.get(name)) is None:
                continue
            if not _is(node, MERGE, TURN, LAST_TURN):
                waiting += reads_of(node)
                continue
            index = list(node.output).index(name)
            waiting += [
                *node.input[: _CONTROLS if _is(node, LAST_TURN) else 1],
                *_sources(node, self._lasts)[index],
            ]
            if _is(node, LAST_TURN) and index < helper.get_node_attr_value(node, "carried"):
                waiting.append(self._firsts[node.input[0]].output[1 + index])
        return needed

    def _find_sequences(self) -> dict[str, int]:
        """Each value that is a list, with the type of its items."""
        links = [(node.output[0], node.input[0]) for node in self._nodes if _is(node, APPEND)]
        for node in (node for node in self._nodes if _is(node, MERGE, TURN, LAST_TURN)):
            links += [
                (made, each) for made, own in zip(node.output, _sources(node, self._lasts)) for each in own
            ]
        types = {n.output[0]: helper.get_node_attr_value(n, "item") for n in self._nodes if _is(n, APPEND)}
        links += [(b, a) for a, b in links]
        while found := {b: types[a] for a, b in links if a in types and b not in types}:
            types.update(found)
        return types

    def _on_a_sequence(self, node: onnx.NodeProto) -> onnx.NodeProto:
        if node.op_type == EMPTY:
            return helper.make_node("SequenceEmpty", [], node.output, dtype=self._item_types[node.output[0]])
        if node.op_type in _ON_SEQUENCES:
            return helper.make_node(_ON_SEQUENCES[node.op_type], node.input, node.output)
        axes = {name: helper.get_node_attr_value(node, name) for name in ("axis", "new_axis")}
        return helper.make_node("ConcatFromSequence", node.input, node.output, node.name, **axes)

    def _type_of(self, name: str, kind: int) -> onnx.TypeProto:
        tensor = helper.make_tensor_type_proto(self._item_types.get(name, kind), None)
        return helper.make_sequence_type_proto(tensor) if name in self._item_types else tensor

    def _drop_unread_results(self, merge: onnx.NodeProto) -> None:
        read = [index for index, name in enumerate(merge.output) if name in self._needed]
        sides = [merge.input[1 + side * len(merge.output) + index] for side in (0, 1) for index in read]
        (types,) = (each.ints for each in merge.attribute if each.name == "types")
        types[:] = [types[index] for index in read]
        merge.input[:], merge.output[:] = [merge.input[0], *sides], [merge.output[index] for index in read]

    def _fold_branch(self, marker: onnx.NodeProto) -> dict[int, list[onnx.NodeProto]]:
        test, *values = marker.input
        sides = values[: len(marker.output)], values[len(marker.output) :]
        own = [self._read_only_by(marker, side, [test, *other]) for side, other in (sides, sides[::-1])]
        bodies = [self._body(nodes, [], side) for nodes, side in zip(own, sides)]
        for body in bodies:
            for value, *result in zip(
                body.output, marker.output, helper.get_node_attr_value(marker, "types")
            ):
                value.type.CopyFrom(self._type_of(*result))
        node = helper.make_node(
            "If", [test], marker.output, marker.name, then_branch=bodies[0], else_branch=bodies[1]
        )
        return {**{id(each): [] for nodes in own for each in nodes}, id(marker): [node]}

    def _read_only_by(
        self, marker: onnx.NodeProto, wanted: Sequence[str], others: Sequence[str]
    ) -> list[onnx.NodeProto]:
        """The nodes that nothing needs but these operands of a marker."""
        inside, outside = set(wanted), {*others, *(output.name for output in self._graph.output)}
        own = []
        for node in reversed(self._nodes):
            if node is not marker:
                is_own = (
                    node.op_type != TURN
                    and outside.isdisjoint(node.output)
                    and not inside.isdisjoint(node.output)
                )
                (inside if is_own else outside).update(reads_of(node))
                own += [node] if is_own else []
        return own[::-1]

    def _fold_loop(self, last: onnx.NodeProto) -> dict[int, list[onnx.NodeProto]]:
        first, before = self._firsts[last.input[0]], list[onnx.NodeProto]()
        kinds, carried = (helper.get_node_attr_value(last, name) for name in ("types", "carried"))
        _, begins, goes_on, *ends = last.input
        starts, entering, leaving, results, types = [], [], [], [], []
        for index, (end, result, kind) in enumerate(zip(ends, last.output, kinds)):
            if (first.output[1 + index] if index < carried else result) not in self._needed:
                continue
            if index >= carried:
                empty = np.zeros(0, helper.tensor_dtype_to_np_dtype(kind))
                starts.append(self._add(before, "Constant", value=numpy_helper.from_array(empty)))
            elif end in self._item_types:
                starts.append(first.input[1 + index])
            else:
                # A number that a loop adds tensors to becomes one of them.
                starts.append(self._add(before, "Cast", first.input[1 + index], to=kind))
            entering.append(first.output[1 + index] if index < carried else next(self._names))
            leaving.append(end)
            results.append(result)
            types.append(self._type_of(end, kind))
        inner = self._made_from(first, last)
        body = self._body(inner, [first.output[0], next(self._names), *entering], [goes_on, *leaving])
        scalars = [helper.make_tensor_type_proto(kind, []) for kind in (TensorProto.INT64, TensorProto.BOOL)]
        for value, declared in [*zip(body.input, scalars + types), *zip(body.output, scalars[1:] + types)]:
            value.type.CopyFrom(declared)
        loop = helper.make_node("Loop", [first.input[0], begins, *starts], results, last.name, body=body)
        return {**{id(node): [] for node in (first, *inner)}, id(last): [*before, loop]}

    def _made_from(self, first: onnx.NodeProto, last: onnx.NodeProto) -> list[onnx.NodeProto]:
        """The nodes of a turn. What is the same in every turn stays outside."""
        varying, inner = set(first.output), []
        for node in itertools.takewhile(lambda node: node is not last, self._nodes):
            if not varying.isdisjoint(reads_of(node)):
                varying.update(node.output)
                inner.append(node)
        return inner

    def _body(
        self, nodes: Iterable[onnx.NodeProto], inputs: Sequence[str], outputs: Sequence[str]
    ) -> onnx.GraphProto:
        """A body must make each of its outputs with a node of its own."""
        nodes = list(nodes)
        # Identity takes a sequence only from opset 14 on.
        made = {name for node in nodes for name in node.output} & self._item_types.keys()
        names = [name if name in made else self._add(nodes, "Identity", name) for name in outputs]
        given, results = ([onnx.ValueInfoProto(name=name) for name in each] for each in (inputs, names))
        return helper.make_graph(nodes, next(self._names), given, results)

    def _add(self, nodes: list[onnx.NodeProto], operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [name := next(self._names)], **attributes))
        return name
