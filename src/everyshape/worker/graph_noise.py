"""Rewrite a graph so that it can be a reference: without its own randomness, and with rounding-sized jitter."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import TensorProto, helper, numpy_helper

from everyshape.protocol.noise import NOISE_PERIOD, noise_table
from everyshape.protocol.reference import CoarseRounding
from everyshape.protocol.tensor import EPSILON
from everyshape.worker.errors import library_call
from everyshape.worker.graph_facts import NORMAL_OR_UNIFORM, inline_functions
from everyshape.worker.graph_files import graphs_in, parts_of, set_nodes, sort_nodes
from everyshape.worker.graph_types import element_types

_FLOATS: dict[int, str] = {
    TensorProto.FLOAT: "float32",
    TensorProto.DOUBLE: "float64",
    TensorProto.FLOAT16: "float16",
}
_ROUND_ONCE = ("Add", "Sub", "Mul", "Div", "Sqrt", "Reciprocal")
_APPROXIMATE = ("Exp", "Log", "Pow", "Sin", "Cos", "Tan", "Softmax")
# These are computed from a number near one, so a small result has the error of a large one.
_NEAR_ONE_INSIDE = (
    "Sigmoid",
    "Tanh",
    "Erf",
    "Gelu",
    "Softplus",
    "Elu",
    "Selu",
    "Mish",
    "HardSwish",
    "LogSoftmax",
)
# Parts of the names of operators that add up many terms, which may cancel.
_ADDING = (
    "MatMul",
    "Gemm",
    "Conv",
    "Einsum",
    "Norm",
    "Sum",
    "Mean",
    "ReduceL",
    "AveragePool",
    "Resize",
    "Attention",
)
_PRODUCTS = ("MatMul", "Gemm", "Conv", "Einsum", "Attention", "LSTM", "GRU")
_OPAQUE = ("LSTM", "GRU", "RNN", "DFT", "STFT", "GridSample", "If", "Loop", "Scan")
# In steps of the result's own precision. The number of terms is not known here, so a long sum's is taken.
_APPROXIMATION_STEPS, _SUM_STEPS = 2, 8
# A larger value is taken for an infinity, which gets no noise and must not spread to the elements beside it.
_LARGEST_MOVED = 1e30
# Added before a logarithm, so that a zero does not make it infinite.
_SMALLEST_SIZE = 1e-6
# The size of the number near one that stands for a small result's intermediate value.
_NEAR_ONE = 0.5


class _Builder:
    """Makes new nodes, and names their outputs after `stem`."""

    def __init__(self, stem: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self._names = (f"{stem}/{count}" for count in itertools.count())

    def __call__(self, operator: str, *inputs: str, **attributes: Any) -> str:
        self.nodes.append(helper.make_node(operator, inputs, [name := next(self._names)], **attributes))
        return name

    def constant(self, value: Any, dtype: Any = np.float32) -> str:
        return self("Constant", value=numpy_helper.from_array(np.array(value, dtype)))

    def ending_in(self, name: str) -> list[onnx.NodeProto]:
        self.nodes[-1].output[0] = name
        return self.nodes


def fix_randomness(model: onnx.ModelProto) -> onnx.ModelProto:
    """Give each node that draws normal or uniform numbers the ones that the model is given too."""
    if model.functions and _count_draws(parts_of(model)) > _count_draws(graphs_in(model.graph)):
        model = _inlined(model)  # Each call of a function needs a pattern of its own.
    sort_nodes(model.graph)
    types, count = element_types(model), itertools.count()
    for graph in reversed(list(graphs_in(model.graph))):
        nodes: list[onnx.NodeProto] = []
        for node in graph.node:
            nodes += _pattern(node, types, next(count)) if node.op_type in NORMAL_OR_UNIFORM else [node]
        set_nodes(graph, nodes)
    return model


def _count_draws(parts: Iterable[onnx.GraphProto | onnx.FunctionProto]) -> int:
    return sum(node.op_type in NORMAL_OR_UNIFORM for part in parts for node in part.node)


def _inlined(model: onnx.ModelProto) -> onnx.ModelProto:
    with library_call():
        converted = ir.serde.deserialize_model(model)
    inline_functions(converted)
    with library_call():
        inlined = ir.serde.serialize_model(converted)
    inlined.graph.sparse_initializer.extend(model.graph.sparse_initializer)  # onnx-ir drops them.
    return inlined


def add_jitter(model: onnx.ModelProto, coarse: CoarseRounding | None = None) -> None:
    """Add noise after each top-level node that rounds float data. A branch, loop or function counts as one node.

    Arithmetic on sizes and masks gets none, since it is exact in every runtime.
    """
    sort_nodes(model.graph)
    graph, types, constants = model.graph, element_types(model), _constant_types(model.graph)
    fed = {value.name for value in graph.input} - constants.keys()
    rounded = {name for name in fed if types.get(name) in _FLOATS}
    outputs, nodes = {value.name for value in graph.output}, list[onnx.NodeProto]()
    for node in graph.node:
        nodes.append(node)
        is_opaque = node.op_type in _OPAQUE or bool(node.domain)
        adds = is_opaque or any(part in node.op_type for part in _ADDING)
        has_weights = any(constants.get(name) in _FLOATS for name in node.input)
        starts = is_opaque or (node.op_type in ("Gather", "MatMul") and has_weights)
        if node.op_type in ("Shape", "Size") or not (starts or rounded.intersection(node.input)):
            continue
        for index, name in enumerate(node.output):
            if name and types.get(name, TensorProto.FLOAT) in _FLOATS:
                rounded.add(name)
            # A graph output always gets noise, which stands for the nodes whose types could not be inferred.
            is_moved = adds or name in outputs or _rounds(node.op_type)
            if coarse:
                is_product = any(part in node.op_type for part in _PRODUCTS)
                is_moved = is_product if coarse.is_quantised else adds or _rounds(node.op_type)
            if types.get(name) in _FLOATS and is_moved:
                node.output[index] = f"{name}/exact"
                nodes += _jittered(name, node.op_type, types[name], adds, len(nodes), coarse)
    set_nodes(graph, nodes)


def _constant_types(graph: onnx.GraphProto) -> dict[str, int]:
    types = {tensor.name: tensor.data_type for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant":
            types.update(
                (node.output[0], each.t.data_type) for each in node.attribute if each.name == "value"
            )
    return types


def _rounds(operator: str) -> bool:
    return operator in (*_ROUND_ONCE, *_APPROXIMATE, *_NEAR_ONE_INSIDE)


def _jittered(
    name: str, operator: str, element_type: int, adds: bool, seed: int, coarse: CoarseRounding | None
) -> list[onnx.NodeProto]:
    make, epsilon = _Builder(f"{name}/jitter"), EPSILON[_FLOATS[element_type]]
    wide = TensorProto.DOUBLE if element_type == TensorProto.DOUBLE else TensorProto.FLOAT
    exact = make("Cast", f"{name}/exact", to=wide)
    size = make("Abs", make("Cast", exact, to=TensorProto.FLOAT))
    size = make("Where", make("Less", size, make.constant(_LARGEST_MOVED)), size, make.constant(0))
    steps = 1 if operator in _ROUND_ONCE else _APPROXIMATION_STEPS
    if coarse:
        steps, epsilon = 1, coarse.share
        if coarse.is_quantised:
            size = make("Expand", make("ReduceMax", size, keepdims=0), make("Shape", size))
    elif adds:
        # A mask of -1e9 must not set the scale, so the mean is that of the logarithms.
        logarithms = make("Log", make("Add", size, make.constant(_SMALLEST_SIZE)))
        size = make("Add", size, make("Exp", make("ReduceMean", logarithms, keepdims=0)))
        steps = max(1, round(_SUM_STEPS * min(1, EPSILON["float32"] / epsilon)))
    elif operator in _NEAR_ONE_INSIDE:
        size = make("Add", size, make.constant(_NEAR_ONE))
    draws = make("RandomUniformLike", size, low=-steps * epsilon, high=steps * epsilon, seed=float(seed))
    make("Cast", make("Add", exact, make("Cast", make("Mul", size, draws), to=wide)), to=element_type)
    return make.ending_in(name)


def _pattern(node: onnx.NodeProto, types: dict[str, int], number: int) -> list[onnx.NodeProto]:
    make = _Builder(f"{node.output[0]}/pattern")
    given = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    shape = make("Shape", node.input[0]) if node.input else make.constant(given["shape"], np.int64)
    zero, one, period = (make.constant(each, np.int64) for each in (0, 1, NOISE_PERIOD))
    counts = make("Range", zero, make("Size", make("ConstantOfShape", shape)), one)
    table = make.constant(noise_table(number, "Normal" in node.op_type))
    unit = make("Reshape", make("Gather", table, make("Mod", counts, period)), shape)
    low = given.get("mean", given.get("low", 0))
    spread = given.get("scale", 1) if "Normal" in node.op_type else given.get("high", 1) - low
    drawn = make("Add", make("Mul", unit, make.constant(spread)), make.constant(low))
    like = types.get(node.input[0]) if node.input else None
    make("Cast", drawn, to=given.get("dtype") or like or TensorProto.FLOAT)
    return make.ending_in(node.output[0])
