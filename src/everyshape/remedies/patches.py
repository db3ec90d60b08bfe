"""Remedies that edit the finished graph: its shapes, IR version, names and dtypes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import onnx

from everyshape.remedies.base import Patch, nodes_in
from everyshape.worker.graph_files import graphs_in, oldest_ir_version

_TYPE_NAMES = {"float32": "FLOAT", "float64": "DOUBLE"}


class ForgetShapes(Patch):
    """Remove the shapes that the exporter recorded. They may be the example's, and tools and runtimes trust them."""

    def patch(self, graph: onnx.ModelProto) -> None:
        for each in graphs_in(graph.graph):
            del each.value_info[:]
            for output in each.output:
                for dim in output.type.tensor_type.shape.dim:
                    dim.Clear()


class LowerIrVersion(Patch):
    """Declare the oldest IR version that the opset allows. dynamo always writes 10, which older runtimes refuse."""

    def patch(self, graph: onnx.ModelProto) -> None:
        graph.ir_version = oldest_ir_version(graph)


class TrimOmittedInputs(Patch):
    """Drop the empty names of a node's last, omitted inputs. ONNX allows them, but onnx-tf looks them up."""

    def patch(self, graph: onnx.ModelProto) -> None:
        for node in nodes_in(graph.graph):
            while node.input and not node.input[-1]:
                del node.input[-1]


class Rename(Patch):
    """Rename inputs and outputs. `names` has the new name for each old one.

    If `outputs` is given, by the new names, only those outputs stay, in that order.
    """

    def __init__(self, names: Mapping[str, str], outputs: Sequence[str] | None = None) -> None:
        self._names, self._outputs = names, outputs

    def patch(self, graph: onnx.ModelProto) -> None:
        in_the_way = (names_in(graph.graph) & set(self._names.values())) - set(self._names)
        rename(graph.graph, {**{name: f"{name}/inner" for name in in_the_way}, **self._names})
        if self._outputs is not None:
            outputs = {output.name: output for output in graph.graph.output}
            replace_field(graph.graph, "output", [outputs[name] for name in self._outputs])


def replace_field(graph: onnx.GraphProto, field: str, items: list[Any]) -> None:
    """Replace a graph's nodes, inputs or outputs. The `items` may include the old ones."""
    graph.ClearField(field)
    getattr(graph, field).extend(items)


def names_in(graph: onnx.GraphProto) -> set[str]:
    """The names of all the values that a graph and its subgraphs define."""
    names = set()
    for each in graphs_in(graph):
        names |= {value.name for values in (each.input, each.initializer) for value in values}
        names |= {name for node in each.node for name in node.output if name}
    return names


def rename(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for each in graphs_in(graph):
        for values in (each.input, each.output, each.initializer, each.value_info):
            for value in values:
                value.name = names.get(value.name, value.name)
        for node in each.node:
            node.input[:] = [names.get(name, name) for name in node.input]
            node.output[:] = [names.get(name, name) for name in node.output]


class Interface(Patch):
    """Give a graph the inputs and outputs of the file that it replaces.

    `inputs` and `outputs` have the dtype under each name, in order. A Cast is added where the graph has another.

    An input that the graph does not use is added or dropped. One that it uses and that is not named comes last.
    """

    def __init__(self, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> None:
        self._inputs, self._outputs = inputs, outputs

    def patch(self, graph: onnx.ModelProto) -> None:
        top = graph.graph
        had = {value.name: value for value in top.input}
        results = {value.name: value for value in top.output}
        for name in self._outputs:
            if name not in results:
                raise LookupError(f"the graph has no output {name!r}")
        read = {name for node in nodes_in(top) for name in node.input} | set(self._outputs)
        inputs = [_retyped(had.get(name), name, dtype) for name, dtype in self._inputs.items()]
        inputs += [_retyped(value, name) for name, value in had.items() if name in read - self._inputs.keys()]
        outputs = [_retyped(results[name], name, dtype) for name, dtype in self._outputs.items()]

        cast_in = {
            v.name: _type_of(had[v.name]) for v in inputs if _type_of(had.get(v.name, v)) != _type_of(v)
        }
        cast_out = {v.name: _type_of(v) for v in outputs if _type_of(results[v.name]) != _type_of(v)}
        inner = {name: f"{name}/uncast" for name in [*cast_in, *cast_out]}
        rename(top, inner)
        nodes = [
            *(_cast(name, inner[name], to) for name, to in cast_in.items()),
            *top.node,
            *(_cast(inner[name], name, to) for name, to in cast_out.items() if name not in cast_in),
        ]
        replace_field(top, "input", inputs)
        replace_field(top, "output", outputs)
        replace_field(top, "node", nodes)


def copy_of(value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    """A copy that does not keep the value's whole graph in memory."""
    copy = onnx.ValueInfoProto()
    copy.CopyFrom(value)
    return copy


def _retyped(value: onnx.ValueInfoProto | None, name: str, dtype: str | None = None) -> onnx.ValueInfoProto:
    copy = onnx.ValueInfoProto(name=name) if value is None else copy_of(value)
    if dtype and (value is None or value.type.HasField("tensor_type")):
        copy.type.tensor_type.elem_type = onnx.TensorProto.DataType.Value(
            _TYPE_NAMES.get(dtype, dtype.upper())
        )
    return copy


def _type_of(value: onnx.ValueInfoProto) -> int:
    return value.type.tensor_type.elem_type


def _cast(source: str, result: str, to: int) -> onnx.NodeProto:
    return onnx.helper.make_node("Cast", [source], [result], name=f"{result}/cast", to=to)
