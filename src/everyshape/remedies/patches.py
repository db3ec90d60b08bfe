"""Remedies that edit the finished graph: its shapes, IR version, names and dtypes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from everyshape.remedies.base import Patch, nodes_in
from everyshape.worker.graph_files import cast_interface, graphs_in, names_in, oldest_ir_version, rename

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


class NameInOrder(Patch):
    """Give the first inputs and outputs these names, which `input_names` and `output_names` may not take."""

    def __init__(self, inputs: Sequence[str] = (), outputs: Sequence[str] = ()) -> None:
        self._inputs, self._outputs = inputs, outputs

    def patch(self, graph: onnx.ModelProto) -> None:
        pairs = [*zip(graph.graph.input, self._inputs), *zip(graph.graph.output, self._outputs)]
        Rename({value.name: name for value, name in pairs if value.name != name}).patch(graph)


def replace_field(graph: onnx.GraphProto, field: str, items: list[Any]) -> None:
    """Replace a graph's nodes, inputs or outputs. The `items` may include the old ones."""
    graph.ClearField(field)
    getattr(graph, field).extend(items)


class Interface(Patch):
    """Give a graph the inputs and outputs of the file that it replaces.

    `inputs` and `outputs` have the dtype under each name, in order. A Cast is added where the graph has another.

    An input that the graph does not use is added or dropped. One that it uses and that is not named comes last, unless
    it has a value in `constants`, as a flag that the tracer made an input of.
    """

    def __init__(
        self,
        inputs: Mapping[str, str],
        outputs: Mapping[str, str],
        constants: Mapping[str, Any] | None = None,
    ) -> None:
        self._inputs, self._outputs, self._constants = inputs, outputs, constants or {}

    def patch(self, graph: onnx.ModelProto) -> None:
        top = graph.graph
        had = {value.name: value for value in top.input}
        for name in had.keys() & self._constants.keys():
            kind = had.pop(name).type.tensor_type.elem_type
            value = np.array(self._constants[name], onnx.helper.tensor_dtype_to_np_dtype(kind))
            top.initializer.append(onnx.numpy_helper.from_array(value, name))
        results = {value.name: value for value in top.output}
        for name in self._outputs:
            if name not in results:
                raise LookupError(f"the graph has no output {name!r}")
        read = {name for node in nodes_in(top) for name in node.input} | set(self._outputs)
        inputs = [had.get(name) or _unused_input(name, dtype) for name, dtype in self._inputs.items()]
        inputs += [value for name, value in had.items() if name in read - self._inputs.keys()]
        replace_field(top, "input", [*map(copy_of, inputs)])
        replace_field(top, "output", [copy_of(results[name]) for name in self._outputs])
        dtypes = {**self._outputs, **self._inputs}
        cast_interface(top, {name: _element_type(dtype) for name, dtype in dtypes.items()})


def copy_of(value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    """A copy that does not keep the value's whole graph in memory."""
    copy = onnx.ValueInfoProto()
    copy.CopyFrom(value)
    return copy


def _unused_input(name: str, dtype: str) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, _element_type(dtype), None)


def _element_type(dtype: str) -> int:
    return int(onnx.TensorProto.DataType.Value(_TYPE_NAMES.get(dtype, dtype.upper())))
