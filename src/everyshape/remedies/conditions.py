"""Nodes that compute a condition on sizes from the shapes of a graph's inputs."""

from __future__ import annotations

import ast
import functools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import onnx

from everyshape.remedies.layout import Input
from everyshape.spec.expression import Expression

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


class ConditionNodes:
    """The `nodes` so far, whose names start with `prefix`. `read` are the inputs whose shapes they need.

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
        """A bool. Raises LookupError where the condition has a dim that the shapes do not give."""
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
