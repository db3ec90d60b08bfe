"""Move the nodes between the markers of an exported graph into If and Loop nodes."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from everyshape.remedies.control_flow.markers import ALL_ITEMS, DOMAIN, LAST_TURN, MERGE, NO_ITEM, TURN
from everyshape.worker.graph_files import drop_unused, graphs_in, reads_of, set_nodes

# What may lie between an item of a list and the Concat of that list.
_ON_EACH_ITEM = ("Unsqueeze", "Cast", "Identity")


def fold(model: onnx.ModelProto) -> None:
    """Raises LookupError where the model does something with a loop's list that a graph cannot."""
    graph = model.graph
    del graph.value_info[:]
    _Folder(graph).fold()
    for body in reversed(list(graphs_in(graph))):
        drop_unused(body)
    if any(node.domain == DOMAIN for body in graphs_in(graph) for node in body.node):
        raise LookupError("a list that a loop fills is used in another way than by cat or stack")
    for opset in [each for each in model.opset_import if each.domain == DOMAIN]:
        model.opset_import.remove(opset)


class _Folder:
    """The top-level nodes, of which each marker takes its own in turn. An inner one comes before its outer one."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self._graph, self._nodes = graph, list(onnx.GraphProto(node=graph.node).node)
        self._names = (f"flow/{number}" for number in itertools.count())

    def fold(self) -> None:
        self._drop_unread()
        while marker := next(
            (n for n in self._nodes if n.domain == DOMAIN and n.op_type in (MERGE, LAST_TURN)), None
        ):
            place = self._fold_branch(marker) if marker.op_type == MERGE else self._fold_loop(marker)
            self._nodes = [each for node in self._nodes for each in place.get(id(node), [node])]
        set_nodes(self._graph, self._nodes)

    def _drop_unread(self) -> None:
        """Most names that a branch sets are not read afterwards."""
        needed, kept = {output.name for output in self._graph.output}, []
        for node in reversed(self._nodes):
            if needed.isdisjoint(node.output):
                continue
            if node.domain == DOMAIN and node.op_type == MERGE:
                read = [index for index, name in enumerate(node.output) if name in needed]
                sides = [node.input[1 + side * len(node.output) + index] for side in (0, 1) for index in read]
                (types,) = (each.ints for each in node.attribute if each.name == "types")
                types[:] = [types[index] for index in read]
                node.input[:], node.output[:] = (
                    [node.input[0], *sides],
                    [node.output[index] for index in read],
                )
            if node.domain == DOMAIN and node.op_type == LAST_TURN:
                carried = helper.get_node_attr_value(node, "carried")
                for index in range(carried, len(node.output) - 1):
                    node.input[3 + index] = node.input[3 + index] if node.output[index] in needed else ""
            needed.update(reads_of(node))
            kept.append(node)
        self._nodes = kept[::-1]

    def _fold_branch(self, marker: onnx.NodeProto) -> dict[int, list[onnx.NodeProto]]:
        test, *values = marker.input
        sides = values[: len(marker.output)], values[len(marker.output) :]
        own = [self._read_only_by(marker, side, [test, *other]) for side, other in (sides, sides[::-1])]
        bodies = [self._body(nodes, [], side) for nodes, side in zip(own, sides)]
        for body in bodies:
            for value, kind in zip(body.output, helper.get_node_attr_value(marker, "types")):
                value.type.CopyFrom(helper.make_tensor_type_proto(kind, None))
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
        first = next(node for node in self._nodes if node.output[0] == last.input[0])
        types = helper.get_node_attr_value(last, "types")
        carried, new = (helper.get_node_attr_value(last, name) for name in ("carried", "new"))
        _, begins, goes_on, *ends = last.input
        before, inner = list[onnx.NodeProto](), self._made_from(first, last)
        starts, entering, leaving, results = (
            [*first.input[1:]],
            [*first.output[1:]],
            ends[:carried],
            [*last.output[:carried]],
        )
        # A number that a loop adds tensors to becomes one of them.
        starts = [self._add(before, "Cast", name, to=kind) for name, kind in zip(starts, types)]
        declared_types = [helper.make_tensor_type_proto(kind, None) for kind in types[:carried]]
        place: dict[int, list[onnx.NodeProto]] = {id(node): [] for node in (first, *inner)}
        for index in (index for index in range(carried, len(ends)) if ends[index]):
            end, result = ends[index], last.output[index]
            entering.append(next(self._names))
            if index < carried + new:
                kind = types[index]
                empty = np.zeros(0, helper.tensor_dtype_to_np_dtype(kind))
                starts.append(self._add(before, "Constant", value=numpy_helper.from_array(empty)))
            else:
                end, kind = self._gather(result, end, types[index], inner, place)
                starts.append(self._add(before, "SequenceEmpty", dtype=kind))
                end = self._add(inner, "SequenceInsert", entering[-1], end)
            tensor = helper.make_tensor_type_proto(kind, None)
            declared_types.append(
                tensor if index < carried + new else helper.make_sequence_type_proto(tensor)
            )
            leaving.append(end)
            results.append(result)
        body = self._body(inner, [first.output[0], next(self._names), *entering], [goes_on, *leaving])
        scalars = [helper.make_tensor_type_proto(kind, []) for kind in (TensorProto.INT64, TensorProto.BOOL)]
        for value, declared in [
            *zip(body.input, scalars + declared_types),
            *zip(body.output, scalars[1:] + declared_types),
        ]:
            value.type.CopyFrom(declared)
        loop = helper.make_node("Loop", [first.input[0], begins, *starts], results, last.name, body=body)
        return {**place, id(last): [*before, loop]}

    def _made_from(self, first: onnx.NodeProto, last: onnx.NodeProto) -> list[onnx.NodeProto]:
        """The nodes of a turn. What is the same in every turn stays outside."""
        varying, inner = set(first.output), []
        for node in itertools.takewhile(lambda node: node is not last, self._nodes):
            if not varying.isdisjoint(reads_of(node)):
                varying.update(node.output)
                inner.append(node)
        return inner

    def _gather(
        self,
        sequence: str,
        item: str,
        kind: int,
        inner: list[onnx.NodeProto],
        place: dict[int, list[onnx.NodeProto]],
    ) -> tuple[str, int]:
        """Have the Concat of a list read a sequence. Gives what a turn is to append to that, and its type."""
        stands_for = {sequence: ""}
        for node in self._nodes:
            read = [stands_for[name] for name in node.input if name in stands_for]
            if read and node.domain == DOMAIN and node.op_type in (ALL_ITEMS, NO_ITEM):
                stands_for[node.output[0]], place[id(node)] = node.op_type, []
            elif read and node.op_type in _ON_EACH_ITEM:
                stands_for[node.output[0]], place[id(node)] = read[0], []
                if read[0] == ALL_ITEMS:
                    item = self._again(node, item, inner)
                    kind = helper.get_node_attr_value(node, "to") if node.op_type == "Cast" else kind
            elif read and node.op_type == "Concat" and read.count(ALL_ITEMS) == 1:
                place[id(node)] = self._concatenating(node, sequence, stands_for)
            elif read:
                raise LookupError(
                    f"a list that a loop fills goes into {node.op_type}: only cat and stack can take it"
                )
        return item, kind

    def _again(self, node: onnx.NodeProto, item: str, inner: list[onnx.NodeProto]) -> str:
        """Do to an item, inside the loop, what a node does after it."""
        constants = {each.output[0]: each for each in self._nodes if each.op_type == "Constant"}
        others = [
            self._add(inner, "Constant", value=constants[name].attribute[0].t) if name in constants else name
            for name in node.input[1:]
        ]
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        return self._add(inner, node.op_type, item, *others, **attributes)

    def _concatenating(
        self, concat: onnx.NodeProto, sequence: str, items: Collection[str]
    ) -> list[onnx.NodeProto]:
        nodes, count = list[onnx.NodeProto](), 0
        for name in itertools.takewhile(lambda name: name not in items, concat.input):
            position = self._add(nodes, "Constant", value=numpy_helper.from_array(np.array(count, np.int64)))
            sequence, count = self._add(nodes, "SequenceInsert", sequence, name, position), count + 1
        for name in (name for name in concat.input[count:] if name not in items):
            sequence = self._add(nodes, "SequenceInsert", sequence, name)
        axis = helper.get_node_attr_value(concat, "axis")
        return [
            *nodes,
            helper.make_node("ConcatFromSequence", [sequence], concat.output, concat.name, axis=axis),
        ]

    def _body(
        self, nodes: Iterable[onnx.NodeProto], inputs: Sequence[str], outputs: Sequence[str]
    ) -> onnx.GraphProto:
        """A body must make each of its outputs with a node of its own."""
        nodes = list(nodes)
        made = {name for node in nodes if node.op_type == "SequenceInsert" for name in node.output}
        names = [name if name in made else self._add(nodes, "Identity", name) for name in outputs]
        given, results = ([onnx.ValueInfoProto(name=name) for name in each] for each in (inputs, names))
        return helper.make_graph(nodes, next(self._names), given, results)

    def _add(self, nodes: list[onnx.NodeProto], operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [name := next(self._names)], **attributes))
        return name
