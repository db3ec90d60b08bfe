"""Give a graph the inputs and outputs of the file that it is to stand in for."""

from __future__ import annotations

from collections.abc import Mapping

import onnx

from everyshape.remedies.base import Patch
from everyshape.remedies.rename import rename
from everyshape.worker.graph_files import graphs_in

_TYPE_NAMES = {"float32": "FLOAT", "float64": "DOUBLE"}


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
