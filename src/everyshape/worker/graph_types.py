"""The element type of each value in a graph, and graphs in which 16-bit floats are computed as float32."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Mapping

import onnx
import onnx.inliner
from onnx import TensorProto, helper, numpy_helper
from onnx.external_data_helper import uses_external_data

from everyshape.worker.graph_files import (
    LARGEST_FILE_BYTES,
    cast_interface,
    cast_node,
    graphs_in,
    model_bytes,
    set_nodes,
    sort_nodes,
    tensors_of,
)

HALVES: dict[int, str] = {TensorProto.FLOAT16: "float16", TensorProto.BFLOAT16: "bfloat16"}
FLOATS: dict[int, str] = {**HALVES, TensorProto.FLOAT: "float32", TensorProto.DOUBLE: "float64"}
# The results of these are elements of their operands, and so are rounded already.
_PICKING = frozenset(
    """
    Abs Clip Compress Concat ConcatFromSequence Constant DepthToSpace Expand Flatten Gather GatherElements GatherND
    GlobalMaxPool Identity If Loop Max MaxPool Min Neg Pad ReduceMax ReduceMin Relu Reshape Scan SequenceAt Slice
    SpaceToDepth Split Squeeze Tile TopK Transpose Trilu Unsqueeze Where
    """.split()  # noqa: SIM905
)
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "precision", "softmax_precision", "stash_type")


def flattened(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy with its nodes in order, and its local functions inlined."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    sort_nodes(copy.graph)
    return onnx.inliner.inline_local_functions(copy, convert_version=True) if copy.functions else copy


def element_types(model: onnx.ModelProto) -> dict[str, int]:
    """For each tensor whose type can be told, in branches and loops too. The nodes must be in order."""
    inference = _TypeInference(model)
    inference.through(model.graph)
    return {name: kind for name, each in inference.types.items() if (kind := each.tensor_type.elem_type)}


class _TypeInference:
    """ONNX's inference, node by node and without shapes. On a whole graph it stops at an operator that it lacks."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.types: dict[str, onnx.TypeProto] = {}
        self._imports = list(model.opset_import)
        self._opsets = {each.domain: each.version for each in self._imports}
        self._known: dict[object, list[onnx.TypeProto | None]] = {}

    def through(self, graph: onnx.GraphProto) -> None:
        for value in (*graph.value_info, *graph.output, *graph.input):
            if value.type.WhichOneof("value"):
                self.types[value.name] = _without_shape(value.type)
        self.types.update({tensor.name: _tensor_of(tensor.data_type) for tensor in graph.initializer})
        for node in graph.node:
            for name, result in zip(node.output, self._results(node)):
                if name and result is not None:
                    self.types[name] = result

    def _results(self, node: onnx.NodeProto) -> list[onnx.TypeProto | None]:
        if bodies := [each.g for each in node.attribute if each.HasField("g")]:
            for body in bodies:
                self.through(body)
            # A loop's body gives its condition first.
            return [self.types.get(value.name) for value in bodies[0].output][-len(node.output) :]
        if node.op_type == "Constant" and node.attribute and node.attribute[0].HasField("t"):
            return [_tensor_of(node.attribute[0].t.data_type)]
        given = {name: self.types.get(name) for name in node.input if name}
        if node.domain not in self._opsets or not onnx.defs.has(node.op_type, node.domain):
            # A runtime's own operator mostly gives what its first float operand is.
            floats = [each for each in given.values() if each and each.tensor_type.elem_type in FLOATS]
            return [] if not node.output or node.output[0] in self.types else [*floats[:1]]
        operands = (each and each.SerializeToString() for each in map(given.get, node.input))
        key = (
            node.op_type,
            len(node.output),
            *operands,
            *(each.SerializeToString() for each in node.attribute),
        )
        if key not in self._known:
            made: Mapping[str, onnx.TypeProto] = {}
            with contextlib.suppress(Exception):  # The types that the file declares then stand.
                schema = onnx.defs.get_schema(node.op_type, self._opsets[node.domain], node.domain)
                known = {name: each or onnx.TypeProto() for name, each in given.items()}
                made = onnx.shape_inference.infer_node_outputs(
                    schema, node, known, opset_imports=self._imports
                )
            self._known[key] = [_without_shape(made[name]) if name in made else None for name in node.output]
        return self._known[key]


def _tensor_of(element_type: int) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(element_type, None)


def _without_shape(declared: onnx.TypeProto) -> onnx.TypeProto:
    if declared.HasField("sequence_type"):
        return helper.make_sequence_type_proto(_without_shape(declared.sequence_type.elem_type))
    return _tensor_of(declared.tensor_type.elem_type) if declared.HasField("tensor_type") else declared


def widened(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same nodes and weights, computed in float32 throughout."""
    model = flattened(model)
    _widen(model, element_types(model), rounds=False)
    return model


def as_typed(model: onnx.ModelProto, rounds: bool = True) -> onnx.ModelProto:
    """A graph with the same inputs and outputs, in which each node computes in float32 and then `rounds` to its type.

    That is what 16-bit kernels do. onnxruntime's CPU provider leaves out the rounding between most nodes.
    """
    model = flattened(model)
    types = element_types(model)
    weights = {tensor.name for tensor in model.graph.initializer}
    halves = {name: kind for name, kind in types.items() if kind in HALVES and name not in weights}
    outer = {
        value.name: halves[value.name]
        for value in (*model.graph.input, *model.graph.output)
        if value.name in halves
    }
    _widen(model, types, rounds)
    cast_interface(model.graph, outer)
    return model


def _widen(model: onnx.ModelProto, types: Mapping[str, int], rounds: bool) -> None:
    inside = [each for each in tensors_of(model) if each.data_type in HALVES and not uses_external_data(each)]
    # Weights that cannot be widened in the file are cast at each run.
    has_room = 2 * model_bytes(model) < LARGEST_FILE_BYTES
    for tensor in (each for each in inside if has_room or math.prod(each.dims) == 1):
        tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype("float32"), tensor.name))
    for graph in reversed(list(graphs_in(model.graph))):
        weights = {tensor.name: tensor for tensor in graph.initializer if tensor.data_type in HALVES}
        nodes = [cast_node(f"{name}/stored", name, TensorProto.FLOAT) for name in weights]
        for value in (*weights.values(), *(value for value in graph.input if value.name in weights)):
            value.name += "/stored"
        del graph.value_info[:]
        for value in (*graph.input, *graph.output):
            if not value.name.endswith("/stored"):
                _widen_type(value.type)
        for node in graph.node:
            nodes += _widened_node(node, types, rounds)
        set_nodes(graph, nodes)


def _widen_type(declared: onnx.TypeProto) -> None:
    if declared.HasField("sequence_type"):
        _widen_type(declared.sequence_type.elem_type)
    elif declared.tensor_type.elem_type in HALVES:
        declared.tensor_type.elem_type = TensorProto.FLOAT


def _widened_node(node: onnx.NodeProto, types: Mapping[str, int], rounds: bool) -> list[onnx.NodeProto]:
    nodes, is_rounded = [node], rounds and node.op_type not in _PICKING
    if node.op_type == "Cast" and {types.get(node.input[0]), types.get(node.output[0])} <= {
        *HALVES,
        TensorProto.FLOAT,
    }:
        # onnxruntime loses a value where it removes a row of casts that do nothing.
        is_rounded &= types[node.input[0]] != types[node.output[0]]
        node.op_type = "Identity"
        del node.attribute[:]
    for attribute in node.attribute:
        if attribute.name in _TYPE_ATTRIBUTES and attribute.i in HALVES:
            attribute.i = TensorProto.FLOAT
        elif attribute.t.data_type in HALVES and node.op_type == "Constant":
            name, node.output[0] = node.output[0], f"{node.output[0]}/stored"
            return [node, cast_node(node.output[0], name, TensorProto.FLOAT)]
    for index, name in enumerate(node.output):
        if is_rounded and types.get(name) in HALVES:
            exact, narrow, shape, kept = (f"{name}/{step}" for step in ("exact", "narrow", "shape", "kept"))
            node.output[index] = exact
            # An optimiser may drop two casts in a row. The Reshape between them copies nothing.
            nodes += [
                cast_node(exact, narrow, types[name]),
                helper.make_node("Shape", [narrow], [shape]),
                helper.make_node("Reshape", [narrow, shape], [kept]),
                cast_node(kept, name, TensorProto.FLOAT),
            ]
    return nodes
