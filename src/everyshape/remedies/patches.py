"""Remedies that edit the finished graph: its shapes, IR version, names and dtypes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import onnx

from everyshape.remedies.base import Patch
from everyshape.worker.graph_facts import oldest_ir_version
from everyshape.worker.nodes import graphs_in

_TYPE_NAMES = {"float32": "FLOAT", "float64": "DOUBLE"}


class ForgetShapes(Patch):
    """An exporter may note the example's sizes for values that vary, and tools and runtimes believe it."""

    def patch(self, graph: onnx.ModelProto) -> None:
        for part in graphs_in(graph.graph):
            del part.value_info[:]
            for dim in (dim for output in part.output for dim in output.type.tensor_type.shape.dim):
                dim.Clear()


class LowerIrVersion(Patch):
    """dynamo writes IR version 10 whatever the opset, and an older runtime refuses that."""

    def patch(self, graph: onnx.ModelProto) -> None:
        graph.ir_version = oldest_ir_version(graph)


class TrimOmittedInputs(Patch):
    """ONNX allows either spelling, but onnx-tf looks the empty name up."""

    def patch(self, graph: onnx.ModelProto) -> None:
        for node in (node for part in graphs_in(graph.graph) for node in part.node):
            while node.input and not node.input[-1]:
                del node.input[-1]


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


class Interface(Patch):
    """`inputs` and `outputs` have the dtype under each name, in order. Other dtypes are cast at the graph's edge.

    An input that the graph does not use is added or dropped. One that it uses and that is not named comes last.
    """

    def __init__(self, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> None:
        self._inputs, self._outputs = inputs, outputs

    def patch(self, graph: onnx.ModelProto) -> None:
        top = graph.graph
        had = {value.name: value for value in top.input}
        results = {value.name: value for value in top.output}
        for name in self._outputs.keys() - results.keys():
            raise LookupError(f"the graph has no output {name!r}")
        read = {name for part in graphs_in(top) for node in part.node for name in node.input} | {
            *self._outputs
        }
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
        for field, values in (("input", inputs), ("output", outputs), ("node", nodes)):
            top.ClearField(field)
            getattr(top, field).extend(values)


def _retyped(value: onnx.ValueInfoProto | None, name: str, dtype: str | None = None) -> onnx.ValueInfoProto:
    copy = onnx.ValueInfoProto(name=name)
    if value is not None:
        copy.CopyFrom(value)
    if dtype and (value is None or value.type.HasField("tensor_type")):
        copy.type.tensor_type.elem_type = onnx.TensorProto.DataType.Value(
            _TYPE_NAMES.get(dtype, dtype.upper())
        )
    return copy


def _type_of(value: onnx.ValueInfoProto) -> int:
    return value.type.tensor_type.elem_type


def _cast(source: str, result: str, to: int) -> onnx.NodeProto:
    return onnx.helper.make_node("Cast", [source], [result], name=f"{result}/cast", to=to)
