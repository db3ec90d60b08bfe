"""A graph's tests on its inputs' values: what they are compared with, and the If nodes that they decide."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np
import onnx
import onnx_ir as ir
from onnx import TensorProto, helper, numpy_helper

from everyshape.protocol.graph import OPTIMUMS_SWITCH, Compared, Side, Switch, force_name
from everyshape.worker.graph_files import set_nodes

_SIZES = ("Shape", "Size")
_ORDERS = ("Less", "LessOrEqual", "Greater", "GreaterOrEqual")
_SPECIAL = {"IsNaN": math.nan, "IsInf": math.inf}
# The result of each holds some of the values of its first operand.
_KEEP_VALUES = frozenset(
    "Reshape Cast Identity Squeeze Unsqueeze Flatten Transpose Slice Expand Gather ReduceMax ReduceMin".split()  # noqa: SIM905
)
# A larger constant is data, and no list of special values.
_MOST_BOUNDS = 8
_UNREACHED = -1


def sources_in(graph: ir.Graph, inputs: Collection[str]) -> dict[ir.Value | None, frozenset[str]]:
    """For each value, inside branches too, the inputs whose values, and not only whose shapes, it is made from."""
    return spread(
        graph, {value: [value.name] for value in graph.inputs if value.name and value.name in inputs}
    )


def spread(
    graph: ir.Graph,
    start: Mapping[ir.Value, Iterable[str]],
    own: Callable[[ir.Node], Iterable[str]] = lambda node: (),
) -> dict[ir.Value | None, frozenset[str]]:
    """Carry the marks of some values, and each node's `own`, to all that is computed from their values."""
    marks: dict[ir.Value | None, frozenset[str]] = {value: frozenset(each) for value, each in start.items()}

    def follow(nodes: ir.Graph) -> None:
        for node in (node for node in nodes if node.op_type not in _SIZES):
            read = list(node.inputs[:1] if node.op_type == "CastLike" else node.inputs)
            for body in _bodies(node):
                follow(body)
                read.extend(iter(body.outputs))
            if found := frozenset(own(node)).union(*(marks.get(value, ()) for value in read)):
                marks.update(dict.fromkeys(node.outputs, found))

    follow(graph)
    return marks


def conditions_in(
    nodes: Sequence[ir.Node], sources: Mapping[ir.Value | None, frozenset[str]]
) -> dict[str, frozenset[str]]:
    conditions = (node.inputs[0] for node in nodes if node.op_type == "If" and node.inputs)
    return {value.name: sources[value] for value in conditions if value and value.name and value in sources}


def comparisons_in(
    graph: ir.Graph, nodes: Sequence[ir.Node], constants: Mapping[ir.Value, ir.TensorProtocol]
) -> dict[str, list[Compared]]:
    fed: dict[ir.Value | None, str] = {v: v.name for v in graph.inputs if v.name and v not in constants}
    numbers: dict[ir.Value | None, ir.TensorProtocol] = {
        value: tensor
        for value, tensor in constants.items()
        if tensor.size <= _MOST_BOUNDS and tensor.dtype.name.startswith(("FLOAT", "DOUBLE", "INT", "UINT"))
        if not isinstance(tensor, ir.ExternalTensor)
    }
    found: dict[str, list[Compared]] = {}
    for node in (node for node in nodes if node.inputs and node.outputs):
        first = node.inputs[0]
        if node.op_type in _KEEP_VALUES and first in fed:
            fed[node.outputs[0]] = fed[first]
        elif node.op_type in ("Cast", "CastLike", "Identity") and first in numbers:
            numbers[node.outputs[0]] = numbers[first]
        elif node.op_type in _SPECIAL and first in fed:
            found.setdefault(fed[first], []).append(Compared(_SPECIAL[node.op_type], True))
        elif node.op_type in ("Equal", *_ORDERS):
            for value, other in itertools.permutations(node.inputs[:2], 2):
                if value in fed and other in numbers:
                    bounds = numbers[other].numpy().reshape(-1).tolist()
                    found.setdefault(fed[value], []).extend(
                        Compared(n, node.op_type == "Equal") for n in bounds
                    )
    return {name: list(dict.fromkeys(each)) for name, each in found.items()}


def find_switch(
    graph: ir.Graph, inputs: Collection[str], constants: Mapping[ir.Value, ir.TensorProtocol]
) -> Switch | None:
    """Where one If on an input gives all the outputs, and its sides differ in what they read or fill."""
    node = graph.outputs[0].producer()
    if node is None or node.op_type != "If" or not set(graph.outputs) <= set(node.outputs):
        return None
    condition, bodies = node.inputs[0], [node.attributes.get(f"{word}_branch") for word in ("else", "then")]
    if condition is None or condition.name not in inputs or not (bodies[0] and bodies[1]):
        return None

    def side(body: ir.Graph) -> Side:
        outputs = zip(node.outputs, body.outputs)
        empty = (made.name for made, own in outputs if own in constants and not constants[own].size)
        return Side(frozenset(_inputs_behind(body)) & set(inputs), frozenset(filter(None, empty)))

    otherwise, then = side(bodies[0].as_graph()), side(bodies[1].as_graph())
    is_merged = otherwise != then or condition.name == OPTIMUMS_SWITCH
    return Switch(str(condition.name), (otherwise, then)) if is_merged else None


def _inputs_behind(body: ir.Graph) -> Iterator[str]:
    waiting = [*body.outputs, *(value for node in body.all_nodes() for value in node.inputs if value)]
    seen: set[ir.Value] = set()
    while waiting:
        if (value := waiting.pop()) not in seen:
            seen.add(value)
            if producer := value.producer():
                waiting += filter(None, producer.inputs)
            elif value.name:
                yield value.name


def _bodies(node: ir.Node) -> list[ir.Graph]:
    return [each.as_graph() for each in node.attributes.values() if each.type == ir.AttributeType.GRAPH]


def take_side(graph: onnx.GraphProto, switch: Switch, value: bool, kept: Collection[str]) -> None:
    """Give the switch and the inputs that are not `kept` defaults, and drop the side's placeholders.

    A runtime does not fold an input that has a default, so the If runs as it does in the file.
    """
    defaults = {tensor.name for tensor in graph.initializer}
    for each in (each for each in graph.input if each.name not in kept and each.name not in defaults):
        declared = each.type.tensor_type
        shape = [max(dim.dim_value, 1) for dim in declared.shape.dim]
        filling = value and each.name == switch.name
        array = np.full(shape, filling, helper.tensor_dtype_to_np_dtype(declared.elem_type))
        graph.initializer.append(numpy_helper.from_array(array, each.name))
    for output in [each for each in graph.output if each.name in switch.sides[value].placeholders]:
        graph.output.remove(output)


def watch_conditions(graph: onnx.GraphProto, conditions: Sequence[str]) -> None:
    """Give each condition an input that turns it round, and a last output: 1, 0, or -1 where it was not reached."""
    counter = itertools.count()

    def add(nodes: list[onnx.NodeProto], operator: str, *inputs: str, **attributes: object) -> str:
        name = f"everyshape/watched/{next(counter)}"
        nodes.append(helper.make_node(operator, inputs, [name], **attributes))  # type: ignore[arg-type]
        return name

    def show(body: onnx.GraphProto, sides: Mapping[str, str], wanted: Sequence[str]) -> None:
        nodes: list[onnx.NodeProto] = []
        for condition in wanted:
            unreached = numpy_helper.from_array(np.array(_UNREACHED, np.int64))
            name = sides.get(condition) or add(nodes, "Constant", value=unreached)
            body.output.append(helper.make_tensor_value_info(name, TensorProto.INT64, None))
        body.node.extend(nodes)

    def visit(body: onnx.GraphProto) -> dict[str, str]:
        sides, nodes = dict[str, str](), list[onnx.NodeProto]()
        for node in list(body.node):
            if node.op_type == "If":
                inner = [visit(attribute.g) for attribute in node.attribute]
                wanted = sorted({condition for each in inner for condition in each})
                for attribute, own in zip(node.attribute, inner):
                    show(attribute.g, own, wanted)
                for condition in wanted:
                    node.output.append(f"everyshape/watched/{next(counter)}")
                    sides.setdefault(condition, node.output[-1])
                if (condition := node.input[0]) in conditions:
                    sides[condition] = add(
                        nodes, "Squeeze", add(nodes, "Cast", condition, to=TensorProto.INT64)
                    )
                    node.input[0] = add(nodes, "Xor", condition, force_name(condition))
            nodes.append(node)
        set_nodes(body, nodes)
        return sides

    show(graph, visit(graph), conditions)
    graph.input.extend(
        helper.make_tensor_value_info(force_name(each), TensorProto.BOOL, []) for each in conditions
    )
