"""Read a graph's facts with onnx-ir, through its branches, loops and local functions."""

from __future__ import annotations

import contextlib
import graphlib
import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from everyshape.protocol.errors import LibraryError
from everyshape.protocol.graph import Artifact, GraphInput, Node
from everyshape.protocol.place import Place
from everyshape.worker.errors import library_call
from everyshape.worker.graph_branches import comparisons_in, conditions_in, find_switch, sources_in, spread
from everyshape.worker.graph_files import data_files_of, load_without_data, parts_of, sort_nodes
from everyshape.worker.places import join_scopes, line_in, module_in

NORMAL_OR_UNIFORM = ("RandomNormal", "RandomNormalLike", "RandomUniform", "RandomUniformLike")
_RANDOM = (*NORMAL_OR_UNIFORM, "Bernoulli", "Multinomial")
# Parts of the names of quantised operators.
_QUANTISED = ("Quant", "quantize", "Integer", "QLinear", "NBits", "QAttention", "QGemm", "QEmbed", "Bnb4")
_HALVES = {ir.DataType.FLOAT16: "float16", ir.DataType.BFLOAT16: "bfloat16"}
_FLOAT_NAMES = ("FLOAT", "BFLOAT", "DOUBLE")
# The operands whose values decide the shape of a node's result.
_SIZING_OPERANDS = {
    **dict.fromkeys(("NonZero", "NonMaxSuppression", "Unique", "Range", "ConstantOfShape"), slice(None)),
    **dict.fromkeys(
        ("Compress", "Reshape", "Expand", "Slice", "Tile", "Resize", "Split", "TopK"), slice(1, None)
    ),
    **dict.fromkeys(("Pad", "OneHot"), slice(1, 2)),
    "If": slice(1),
    "Loop": slice(2),
}
_DTYPES = {"FLOAT": "float32", "DOUBLE": "float64"}
# The operators through which an index stays the same number, and those through which a table keeps its shape.
_KEEP_INDEX = (
    "Reshape",
    "Cast",
    "Identity",
    "Squeeze",
    "Unsqueeze",
    "Flatten",
    "Transpose",
    "Slice",
    "Expand",
)
_KEEP_TABLE = ("DequantizeLinear", "Cast", "Identity")
# Where the dynamo exporter notes the range of each of its symbols.
_RANGES = "pkg.torch.export.ExportedProgram.range_constraints"
_SPARSE = (onnx.AttributeProto.SPARSE_TENSOR, onnx.AttributeProto.SPARSE_TENSORS)
# Files are hashed in blocks, so that large weights are never in memory at once.
_HASHED_BYTES = 1 << 20


def read_artifact(path: str) -> Artifact:
    """Read a file's facts. Raises LibraryError where it is damaged, or its external data is."""
    file, proto = Path(path), load_without_data(path)
    if not proto.graph.output:
        raise LibraryError("the file holds no graph")
    data_files = data_files_of(proto, file.parent)
    weights = {tensor.name for tensor in proto.graph.initializer}
    inputs = {value.name: _declared(value) for value in proto.graph.input if value.name not in weights}
    outputs = [(value.name, _declared(value)) for value in proto.graph.output]

    sort_nodes(proto.graph)
    model = _to_ir(proto)
    inline_functions(model)
    graphs = list(model.graphs())
    nodes = [node for graph in graphs for node in graph]
    nodes += _nodes_not_inlined(model, nodes)
    constants = _constants(graphs, nodes)
    shapes = {value: tensor.shape.numpy() for value, tensor in constants.items()}
    sources = sources_in(model.graph, inputs)
    kinds = _narrow_kinds(model.graph, constants)
    bounds = re.findall(r"([^{:,]+): VR\[(\d+), (\d+)?", model.graph.metadata_props.get(_RANGES, ""))
    return Artifact(
        path=path,
        opset=model.opset_imports.get("", model.opset_imports.get("ai.onnx")),
        inputs=inputs,
        outputs=[name for name, _ in outputs],
        exporter="dynamo" if _RANGES in model.graph.metadata_props else "torchscript",
        bounds={name.strip(): (int(low), int(high) if high else None) for name, low, high in bounds},
        data_files=data_files,
        digest=_digest([file, *(file.parent / name for name in data_files)]),
        output_dims={name: output.dims for name, output in outputs},
        output_dtypes={name: output.dtype for name, output in outputs},
        narrow={
            name: kinds.get(value, frozenset()) for (name, _), value in zip(outputs, model.graph.outputs)
        },
        calibrated=_calibrated_ranges(model.graph, constants),
        is_sized_by_data=_is_sized_by_rounding(model.graph, constants, sources),
        operators=frozenset(node.op_type for node in nodes),
        random_nodes=[node.name or node.op_type for node in nodes if node.op_type in _RANDOM],
        weight_count=sum(tensor.size for tensor in constants.values()),
        weight_sizes=frozenset(size for shape in shapes.values() for size in shape),
        tables=_tables(model.graph.inputs, nodes, shapes),
        sources={value.name or "": sources.get(value, frozenset()) for value in model.graph.outputs},
        conditions=conditions_in(nodes, sources),
        compared=comparisons_in(model.graph, nodes, constants),
        switch=find_switch(model.graph, inputs, constants),
    )


def read_nodes(path: str) -> list[Node]:
    """The top-level nodes, in the file's order. A call of a local function stays one node."""
    return describe_nodes(load_without_data(path))


def describe_nodes(model: onnx.ModelProto) -> list[Node]:
    return [_describe_node(node) for node in _to_ir(model).graph]


def inline_functions(model: ir.Model) -> None:
    """Replace each call of a local function by its body. Calls that onnx-ir cannot inline stay."""
    if not model.functions or _has_recursion(model):
        return
    from onnx_ir.passes.common import InlinePass  # It imports every pass, and few files have functions.

    # ONNX lets a function name another opset than the model where its operators are the same in both.
    for function in model.functions.values():
        for domain in function.opset_imports.keys() & model.opset_imports.keys():
            function.opset_imports[domain] = model.opset_imports[domain]
    with contextlib.suppress(ir.passes.PassError, ir.passes.InvariantError, ValueError, RuntimeError):
        InlinePass()(model)


def _has_recursion(model: ir.Model) -> bool:
    """Whether local functions call each other in a circle, which onnx-ir 0.1.12 would inline without end."""
    calls = {
        key: {node.op_identifier() for node in each.all_nodes()} for key, each in model.functions.items()
    }
    try:
        graphlib.TopologicalSorter(calls).prepare()
    except graphlib.CycleError:
        return True
    return False


def _to_ir(proto: onnx.ModelProto) -> ir.Model:
    """Convert a model for reading. Weights are not copied, and `proto` is changed."""
    del proto.graph.value_info[:]  # No fact needs them, and they are slow to convert.
    try:
        return ir.serde.deserialize_model(proto)
    except Exception:
        _drop_what_onnx_ir_refuses(proto)
    with library_call():
        return ir.serde.deserialize_model(proto)


def _drop_what_onnx_ir_refuses(proto: onnx.ModelProto) -> None:
    """Drop types, which may be maps, sparse attributes and repeated names. The runtime judges such a graph."""
    for part in parts_of(proto):
        part.ClearField("value_info")
        if isinstance(part, onnx.GraphProto):
            for value in [*part.input, *part.output]:
                value.ClearField("type")
            taken = {value.name for value in part.input} | {tensor.name for tensor in part.initializer}
        else:
            taken = set(part.input)
        for node in part.node:
            for attribute in [each for each in node.attribute if each.type in _SPARSE]:
                node.attribute.remove(attribute)
            for index, name in enumerate(node.output):
                if name in taken:
                    node.output[index] = ""
                taken.add(name)


def _declared(value: onnx.ValueInfoProto) -> GraphInput:
    """The dtype and dims of an input or output. Anything but a tensor has the dtype "undefined"."""
    tensor = value.type.tensor_type
    dtype = onnx.TensorProto.DataType.Name(tensor.elem_type)
    # Some tools write -1 or "?" for a size that is not known. Two such sizes have nothing to do with each other.
    dims = [
        dim.dim_value
        if dim.HasField("dim_value") and dim.dim_value >= 0
        else dim.dim_param.strip("?") or None
        for dim in tensor.shape.dim
    ]
    return GraphInput(_DTYPES.get(dtype, dtype.lower()), dims if tensor.HasField("shape") else None)


def _nodes_not_inlined(model: ir.Model, nodes: Sequence[ir.Node]) -> list[ir.Node]:
    """The nodes of the local functions, if any of `nodes` still calls one."""
    if not model.functions or not any(node.op_identifier() in model.functions for node in nodes):
        return []
    return [node for function in model.functions.values() for node in function.all_nodes()]


def _constants(graphs: Iterable[ir.Graph], nodes: Iterable[ir.Node]) -> dict[ir.Value, ir.TensorProtocol]:
    """The initializers, and the values of Constant nodes."""
    found = {value: value.const_value for graph in graphs for value in graph.initializers.values()}
    for node in nodes:
        if node.op_type == "Constant" and node.outputs:
            found[node.outputs[0]] = _attribute(node, "value", ir.AttributeType.TENSOR)
    return {value: tensor for value, tensor in found.items() if tensor is not None}


def _attribute(node: ir.Node, name: str, kind: ir.AttributeType = ir.AttributeType.INT) -> Any:
    """An attribute's value, or None where the node has none of that name and kind."""
    attribute = node.attributes.get(name)
    return attribute.value if attribute is not None and attribute.type == kind else None


def _narrow_kinds(
    graph: ir.Graph, constants: Mapping[ir.Value, ir.TensorProtocol]
) -> dict[ir.Value | None, frozenset[str]]:
    """For each value, the kinds of number below float32 among the inputs, weights and nodes on the way to it."""
    types = {
        **{value: value.dtype for value in graph.inputs},
        **{v: each.dtype for v, each in constants.items()},
    }

    def own(node: ir.Node) -> set[str]:
        filling = _attribute(node, "value", ir.AttributeType.TENSOR)
        made = [_attribute(node, "to"), _attribute(node, "dtype"), filling is not None and filling.dtype]
        is_quantised = any(part in node.op_type for part in _QUANTISED)
        return {name for kind, name in _HALVES.items() if kind in made} | (
            {"int8"} if is_quantised else set()
        )

    return spread(graph, {value: [_HALVES[kind]] for value, kind in types.items() if kind in _HALVES}, own)


def _is_sized_by_rounding(
    graph: ir.Graph,
    constants: Mapping[ir.Value, ir.TensorProtocol],
    sources: Mapping[ir.Value | None, object],
) -> bool:
    """Whether a size is computed from floats that follow the inputs' values. One that follows sizes is exact."""
    floats = {value for value, tensor in constants.items() if tensor.dtype.name.startswith(_FLOAT_NAMES)}
    fed = [value for value in graph.inputs if value in sources and value.dtype]

    def own(node: ir.Node) -> list[str]:
        has_floats = not floats.isdisjoint(node.inputs) or any(part in node.op_type for part in _QUANTISED)
        return ["rounded"] if has_floats and any(value in sources for value in node.inputs) else []

    start = {value: ["rounded"] for value in fed if value.dtype and value.dtype.name.startswith(_FLOAT_NAMES)}
    rounded = spread(graph, start, own)
    return any(
        value in rounded
        for node in graph.all_nodes()
        for value in node.inputs[_SIZING_OPERANDS.get(node.op_type, slice(0))]
    )


def _calibrated_ranges(
    graph: ir.Graph, constants: Mapping[ir.Value, ir.TensorProtocol]
) -> dict[str, tuple[float, float]]:
    """For each input that goes straight into a quantiser with one fixed scale, the values that this can hold."""
    ranges = {}
    for value in graph.inputs:
        readers = [node for node, _ in value.uses() if node.op_type != "Shape"]
        if readers and all(node.op_type == "QuantizeLinear" for node in readers):
            given = [constants.get(each) if each else None for each in readers[0].inputs[1:]]
            inside = [
                each.numpy()
                for each in given
                if each is not None and each.size == 1 and not isinstance(each, ir.ExternalTensor)
            ]
            if len(inside) == 2 and inside[1].dtype.kind in "iu" and value.name:
                scale, zero, limits = inside[0].item(), inside[1].item(), np.iinfo(inside[1].dtype)
                ranges[value.name] = (limits.min - zero) * scale, (limits.max - zero) * scale
    return ranges


def _tables(
    inputs: Iterable[ir.Value], nodes: Iterable[ir.Node], constant_shapes: Mapping[ir.Value, Sequence[int]]
) -> dict[str, int]:
    """For each input that indexes a constant table, the rows of the smallest."""
    shapes: dict[ir.Value | None, Sequence[int]] = dict(constant_shapes.items())
    sources: dict[ir.Value | None, str] = {value: value.name or "" for value in inputs if value not in shapes}
    tables: dict[str, int] = {}
    for node in nodes:
        if not node.inputs or not node.outputs:
            continue
        first = node.inputs[0]
        if node.op_type in _KEEP_INDEX and first in sources:
            sources[node.outputs[0]] = sources[first]
        elif node.op_type in _KEEP_TABLE and first in shapes:
            shapes[node.outputs[0]] = shapes[first]
        for index, table, axis in _lookups(node):
            shape = shapes.get(table, ())
            if index in sources and -len(shape) <= axis < len(shape):
                tables[sources[index]] = min(shape[axis], tables.get(sources[index], shape[axis]))
    return tables


def _lookups(node: ir.Node) -> list[tuple[ir.Value | None, ir.Value | None, int]]:
    """The index, the table and the axis of each lookup that a node makes."""
    if node.op_type in ("Gather", "GatherBlockQuantized"):
        axis = _attribute(node, "axis") or _attribute(node, "gather_axis") or 0
        return [(index, node.inputs[0], axis) for index in node.inputs[1:2]]
    if node.op_type.endswith("EmbedLayerNormalization"):
        # Its inputs are the token ids and the segment ids, then the tables of words, positions and segments.
        return [(index, table, 0) for index, table in zip(node.inputs[:2], node.inputs[2::2])]
    return []


def _describe_node(node: ir.Node) -> Node:
    bodies = [each.as_graph() for each in node.attributes.values() if each.type == ir.AttributeType.GRAPH]
    nodes = [node, *(inner for body in bodies for inner in body.all_nodes())]
    reads = [value.name for each in nodes for value in each.inputs if value is not None and value.name]
    writes = [value.name for value in node.outputs if value.name]
    return Node([each.name or "" for each in nodes], list(dict.fromkeys(reads)), writes, _place(node))


def _place(node: ir.Node) -> Place:
    module = module_in(node.metadata_props.get("pkg.torch.onnx.name_scopes", ""))
    if module is None and node.name and node.name.startswith("/"):
        module = join_scopes(node.name.split("/")[:-1])
    trace = node.metadata_props.get("pkg.torch.onnx.stack_trace") or node.doc_string or ""
    return Place.at(line_in(trace), module, node.op_type)


def _digest(files: list[Path]) -> str:
    digest = hashlib.sha256()
    for path in files:
        with path.open("rb") as file:
            while block := file.read(_HASHED_BYTES):
                digest.update(block)
    return digest.hexdigest()
