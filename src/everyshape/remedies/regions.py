"""Remedies that make a graph test its input sizes, to raise an error or to choose among several exports."""

from __future__ import annotations

import ast
import functools
import hashlib
import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from everyshape.protocol.repair import REFUSAL
from everyshape.remedies.base import Call, Patch, Proceed, Remedy, nodes_in
from everyshape.remedies.calls import Input, declared, resized
from everyshape.remedies.patches import copy_of, replace_field
from everyshape.spec.expression import Expression, negated
from everyshape.worker.graph_files import names_in, rename

_ARITHMETIC = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Mod: "Mod"}
# The operators of opset 11, and whether the comparison is the opposite of that.
_COMPARISONS = {
    ast.Eq: ("Equal", False),
    ast.NotEq: ("Equal", True),
    ast.Lt: ("Less", False),
    ast.GtE: ("Less", True),
    ast.Gt: ("Greater", False),
    ast.LtE: ("Greater", True),
}

# Smaller constants are mostly shapes, which a runtime's shape inference finds only close by.
_FEWEST_SHARED = 64

# A word for each symbol in a guard's name. Longer symbols come first, so that `<=` is not read as `<`.
_SIGNS = {"==": "is", "!=": "is not", "<=": "at most", ">=": "at least", "<": "below", ">": "above"}
_SIGNS.update({"%": "mod", "//": "div", "*": "times", "+": "plus", " - ": "minus", "(": "open", ")": "close"})


class ConditionNodes:
    """Builds the `nodes` that compute a condition on sizes from the shapes of a graph's inputs.

    Their names start with `prefix`, and `read` has the inputs whose shapes they need.

    Only the inputs that are `present` in the graph are read. Each value is a vector of one element.
    """

    def __init__(self, inputs: Sequence[Input], present: Collection[str], prefix: str) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.read: dict[str, None] = {}
        self._prefix = prefix
        self._made: dict[str, str] = {}
        self._axes = [
            (axis, i.name, n) for i in inputs if i.name in present for n, axis in enumerate(i.shape)
        ]

    def node(self, operator: str, *inputs: str, **attributes: Any) -> str:
        """The output of such a node, which is made only once."""
        key = repr((operator, inputs, attributes))
        if key not in self._made:
            self._made[key] = name = f"{self._prefix}/{operator}_{len(self._made)}"
            self.nodes.append(onnx.helper.make_node(operator, inputs, [name], name, **attributes))
        return self._made[key]

    def constant(self, value: int) -> str:
        return self.node("Constant", value=onnx.numpy_helper.from_array(np.array([value], np.int64)))

    def holds(self, condition: str) -> str:
        """The name of the condition's value, a bool. Raises LookupError for a dim that no input's shape gives."""
        return self._truth(Expression(condition).tree)

    def _truth(self, tree: ast.expr) -> str:
        if isinstance(tree, ast.BoolOp):
            join = functools.partial(self.node, "And" if isinstance(tree.op, ast.And) else "Or")
            return functools.reduce(join, map(self._truth, tree.values))
        if isinstance(tree, ast.UnaryOp) and isinstance(tree.op, ast.Not):
            return self.node("Not", self._truth(tree.operand))
        if not isinstance(tree, ast.Compare):
            return self._truth(ast.Compare(tree, [ast.NotEq()], [ast.Constant(0)]))
        terms, links = [self._number(term) for term in [tree.left, *tree.comparators]], []
        for comparison, left, right in zip(tree.ops, terms, terms[1:]):
            operator, is_opposite = _COMPARISONS[type(comparison)]
            link = self.node(operator, left, right)
            links.append(self.node("Not", link) if is_opposite else link)
        return functools.reduce(functools.partial(self.node, "And"), links)

    def _number(self, tree: ast.expr) -> str:
        if isinstance(tree, ast.Constant):
            return self.constant(int(str(tree.value)))
        for axis, name, index in self._axes:
            if ast.dump(axis.tree) == ast.dump(tree):
                return self._size(name, index)
        if isinstance(tree, ast.Name):
            return self._solved(tree.id)
        if isinstance(tree, ast.UnaryOp) and isinstance(tree.op, ast.USub):
            return self.node("Sub", self.constant(0), self._number(tree.operand))
        if isinstance(tree, ast.BinOp):
            left, right = self._number(tree.left), self._number(tree.right)
            if isinstance(tree.op, ast.FloorDiv):
                return self.node("Div", self.node("Sub", left, self.node("Mod", left, right)), right)
            return self.node(_ARITHMETIC[type(tree.op)], left, right)
        if isinstance(tree, ast.Call):
            better = "Less" if ast.unparse(tree.func) == "min" else "Greater"
            numbers = map(self._number, tree.args)
            return functools.reduce(lambda a, b: self.node("Where", self.node(better, a, b), a, b), numbers)
        return self.node("Cast", self._truth(tree), to=onnx.TensorProto.INT64)

    def _size(self, name: str, index: int) -> str:
        self.read[name] = None
        return self.node("Gather", self.node("Shape", name), self.constant(index))

    def _solved(self, dim: str) -> str:
        for axis, name, index in self._axes:
            linear = axis.linear()
            if linear and linear[0] == dim:
                return self.node(
                    "Div",
                    self.node("Sub", self._size(name, index), self.constant(linear[2])),
                    self.constant(linear[1]),
                )
        raise LookupError(f"the size {dim} cannot be told from the shape of any input")


class Guard(Patch):
    """Make the graph raise where the `condition` does not hold.

    The inputs go through a Reshape to their own shape, which asks for one more on each axis there. No runtime lets that
    pass, and an optimiser cannot drop it as unused. The error quotes its name, which has the condition in it.
    """

    def __init__(self, inputs: Sequence[Input], condition: str) -> None:
        self._inputs, self._condition = inputs, condition

    def patch(self, graph: onnx.ModelProto) -> None:
        inputs = {value.name: value for value in graph.graph.input}
        made, guarded = ConditionNodes(self._inputs, inputs, "guard"), dict[str, str]()
        more = made.node("Cast", made.holds(negated(self._condition)), to=onnx.TensorProto.INT64)
        for name in made.read:
            guarded[name] = made.node("Reshape", name, made.node("Add", made.node("Shape", name), more))
            # Each node needs a name of its own.
            made.nodes[-1].name = f"{REFUSAL} {self._condition}{' ' * (len(guarded) - 1)}"
        _redirect_inputs(graph.graph, guarded)
        # A fixed axis would make the runtime refuse the input before the guard can say why.
        for each in self._inputs:
            if each.name in made.read:
                dims = inputs[each.name].type.tensor_type.shape.dim
                for index, text in each.dynamic_axes().items():
                    dims[index].dim_param = dims[index].dim_param or text
        replace_field(graph.graph, "node", [*made.nodes, *graph.graph.node])


def _redirect_inputs(graph: onnx.GraphProto, names: Mapping[str, str]) -> None:
    for node in nodes_in(graph):
        node.input[:] = [names.get(name, name) for name in node.input]


class Regions(Remedy):
    """Export once for each region of the sizes, and join the graphs under If nodes, with the weights shared.

    Each of the `regions` is a condition and the sizes to export at. The first that holds is taken, else the last.
    The dims in `fixed` have one size in each region, and are exported as constants.
    """

    def __init__(
        self, inputs: Sequence[Input], *regions: tuple[str, Mapping[str, int]], fixed: Sequence[str] = ()
    ) -> None:
        self._inputs, self._regions, self._fixed = inputs, regions, fixed

    def export(self, call: Call, proceed: Proceed) -> onnx.ModelProto:
        joined = _Joined()
        for _, sizes in self._regions:
            joined.add(proceed(declared(resized(call, self._inputs, sizes), self._inputs, self._fixed)))
        for each in self._inputs:
            if each.name in joined.inputs:
                for index, text in each.dynamic_axes().items():
                    joined.inputs[each.name].type.tensor_type.shape.dim[index].dim_param = text
        made = ConditionNodes(self._inputs, joined.inputs, "regions")
        return joined.model(made, [made.holds(condition) for condition, _ in self._regions[:-1]])


class _Joined:
    """The exports so far, as subgraphs whose inputs and weights have moved to the outer graph."""

    def __init__(self) -> None:
        self.inputs: dict[str, onnx.ValueInfoProto] = {}
        self._weights: dict[object, onnx.TensorProto] = {}
        self._bodies: list[onnx.GraphProto] = []
        self._outputs: list[onnx.ValueInfoProto] = []
        self._whole = onnx.ModelProto()

    def add(self, model: onnx.ModelProto) -> None:
        graph, prefix = model.graph, f"region{len(self._bodies)}"
        self._merge_header(model)
        self._merge_outputs(graph.output)
        constants = {tensor.name: tensor for tensor in graph.initializer}
        for value in graph.input:
            if value.name not in constants:
                self.inputs.setdefault(value.name, copy_of(value))
        constants.update({n.output[0]: n.attribute[0].t for n in graph.node if n.op_type == "Constant"})
        shared = {
            n: self._share(t) for n, t in constants.items() if t.dims and math.prod(t.dims) >= _FEWEST_SHARED
        }
        # A body must make each of its outputs with a node of its own.
        ends = [helper.make_node("Identity", [o.name], [f"out:{n}"]) for n, o in enumerate(graph.output)]
        body = helper.make_graph(
            [*(node for node in graph.node if shared.keys().isdisjoint(node.output)), *ends],
            prefix,
            [],
            self._unshaped("out:"),
            [tensor for tensor in graph.initializer if tensor.name not in shared],
        )
        rename(body, {**{name: f"{prefix}/{name}" for name in names_in(body)}, **shared})
        self._bodies.append(body)

    def model(self, made: ConditionNodes, tests: list[str]) -> onnx.ModelProto:
        choice = self._choice(made, tests, 0, len(self._bodies))
        ends = [
            helper.make_node("Identity", [a.name], [b.name]) for a, b in zip(choice.output, self._outputs)
        ]
        graph = self._whole.graph
        graph.name = "regions"
        graph.node.extend([*made.nodes, *choice.node, *ends])
        graph.input.extend(self.inputs.values())
        graph.output.extend(self._outputs)
        graph.initializer.extend([*self._weights.values(), *choice.initializer])
        return self._whole

    def _choice(self, made: ConditionNodes, tests: list[str], start: int, end: int) -> onnx.GraphProto:
        """A balanced tree of If nodes over these regions. A chain could pass protobuf's limit of 100 levels."""
        if end - start == 1:
            return self._bodies[start]
        middle, name = (start + end) // 2, f"regions{start}to{end - 1}"
        test = functools.reduce(functools.partial(made.node, "Or"), tests[start:middle])
        sides = {
            "then_branch": self._choice(made, tests, start, middle),
            "else_branch": self._choice(made, tests, middle, end),
        }
        outputs = self._unshaped(f"{name}/out:")
        node = helper.make_node("If", [test], [output.name for output in outputs], name, **sides)
        return helper.make_graph([node], name, [], outputs)

    def _share(self, tensor: onnx.TensorProto) -> str:
        array = onnx.numpy_helper.to_array(tensor)
        key = tensor.data_type, array.shape, hashlib.sha256(array.tobytes()).digest()
        if key not in self._weights:
            self._weights[key] = weight = onnx.TensorProto()
            weight.CopyFrom(tensor)
            weight.name = f"weight{len(self._weights)}/{tensor.name}"
        return self._weights[key].name

    def _merge_header(self, model: onnx.ModelProto) -> None:
        whole = self._whole
        whole.ir_version, whole.producer_name = max(whole.ir_version, model.ir_version), model.producer_name
        whole.producer_version = model.producer_version
        domains = {opset.domain for opset in whole.opset_import}
        functions = {(each.domain, each.name) for each in whole.functions}
        whole.opset_import.extend(opset for opset in model.opset_import if opset.domain not in domains)
        whole.functions.extend(each for each in model.functions if (each.domain, each.name) not in functions)

    def _merge_outputs(self, outputs: Sequence[onnx.ValueInfoProto]) -> None:
        """Keep of each output's shape what all regions agree on."""
        self._outputs = self._outputs or [copy_of(output) for output in outputs]
        if len(outputs) != len(self._outputs):
            raise ValueError(
                "the model gives another number of outputs in each region, which one graph cannot"
            )
        for ours, theirs in zip(self._outputs, outputs):
            mine, other = ours.type.tensor_type, theirs.type.tensor_type
            if len(mine.shape.dim) != len(other.shape.dim):
                mine.ClearField("shape")
            for dim, same in zip(mine.shape.dim, other.shape.dim):
                if dim != same or dim.HasField("dim_param"):
                    dim.Clear()

    def _unshaped(self, prefix: str) -> list[onnx.ValueInfoProto]:
        types = (output.type.tensor_type.elem_type for output in self._outputs)
        return [helper.make_tensor_value_info(f"{prefix}{n}", kind, None) for n, kind in enumerate(types)]


class SuitTensorFlow(Patch):
    """Make regions and guards convertible by onnx-tf.

    TensorFlow allows few characters in a name, and checks each side of an If at the sizes that it is traced with.
    """

    def __init__(self, inputs: Sequence[Input]) -> None:
        self._inputs = inputs

    def patch(self, graph: onnx.ModelProto) -> None:
        for node in graph.graph.node:
            if " " in node.name:
                node.name = _spelt(node.name)
        present = {value.name for value in graph.graph.input}
        made = ConditionNodes(self._inputs, present, "hidden")
        hidden = {each.name: _hiding_sizes(made, each) for each in self._inputs if each.name in present}
        sides = [side.g for node in graph.graph.node if node.op_type == "If" for side in node.attribute]
        for side in sides:
            _redirect_inputs(side, hidden)
        if sides:
            replace_field(graph.graph, "node", [*made.nodes, *graph.graph.node])


def _spelt(name: str) -> str:
    for sign, word in _SIGNS.items():
        name = name.replace(sign, f" {word} ")
    return re.sub(r"[^A-Za-z0-9_./-]+", "_", name)


def _hiding_sizes(made: ConditionNodes, tensor: Input) -> str:
    """The same tensor, gathered whole along each dynamic axis. A Reshape would hide its constant sizes too."""

    def scalar(value: object) -> str:
        return made.node("Constant", value=onnx.numpy_helper.from_array(np.array(value)))

    name = tensor.name
    for axis in tensor.dynamic_axes():
        size = made.node("Gather", made.node("Shape", tensor.name), scalar(np.int64(axis)))
        # TensorFlow folds arithmetic on sizes, but nothing that has been through an If.
        sides = {side: _passing(size, f"{size}/{side}") for side in ("then_branch", "else_branch")}
        unknown = made.node("If", scalar(True), **sides)
        every = made.node("Range", scalar(np.int64(0)), unknown, scalar(np.int64(1)))
        name = made.node("Gather", name, every, axis=axis)
    return name


def _passing(size: str, name: str) -> onnx.GraphProto:
    output = helper.make_tensor_value_info(name, onnx.TensorProto.INT64, [])
    return helper.make_graph([helper.make_node("Identity", [size], [name])], name, [], [output])
