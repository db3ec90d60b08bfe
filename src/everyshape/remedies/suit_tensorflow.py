"""Make regions and guards into something that onnx-tf converts."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper

from everyshape.remedies.base import Patch
from everyshape.remedies.conditions import ConditionNodes
from everyshape.remedies.layout import Input
from everyshape.worker.graph_files import graphs_in

_SIGNS = {"==": "is", "!=": "is not", "<=": "at most", ">=": "at least", "<": "below", ">": "above"}
_SIGNS.update({"%": "mod", "//": "div", "*": "times", "+": "plus", " - ": "minus", "(": "open", ")": "close"})


class SuitTensorFlow(Patch):
    """TensorFlow takes few characters in a name, and holds each side of an If to the sizes that it is traced with."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self._inputs = inputs

    def patch(self, graph: onnx.ModelProto) -> None:
        for node in (node for node in graph.graph.node if " " in node.name):
            node.name = _spelt(node.name)
        present = {value.name for value in graph.graph.input}
        made = ConditionNodes(self._inputs, present, "hidden")
        hidden = {each.name: _hiding_sizes(made, each) for each in self._inputs if each.name in present}
        sides = [side.g for node in graph.graph.node if node.op_type == "If" for side in node.attribute]
        for node in (node for side in sides for part in graphs_in(side) for node in part.node):
            node.input[:] = [hidden.get(name, name) for name in node.input]
        nodes = [*(made.nodes if sides else ()), *graph.graph.node]
        graph.graph.ClearField("node")
        graph.graph.node.extend(nodes)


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
