"""One export for each region of the sizes, joined under If nodes, with the weights shared."""

from __future__ import annotations

import functools
import hashlib
import math
from collections.abc import Mapping, Sequence

import onnx
from onnx import helper

from everyshape.remedies.base import Call, Export, Remedy
from everyshape.remedies.conditions import ConditionNodes
from everyshape.remedies.layout import Input, declared, resized
from everyshape.remedies.rename import names_in, rename

# Smaller constants are mostly shapes, which a runtime's shape inference finds only close by.
_FEWEST_SHARED = 64


class Regions(Remedy):
    """Each of the `regions` is a condition and the sizes to export at. The first that holds is taken, else the last.

    The dims in `fixed` have one size in each region, and are exported as constants.
    """

    def __init__(
        self, inputs: Sequence[Input], *regions: tuple[str, Mapping[str, int]], fixed: Sequence[str] = ()
    ) -> None:
        self._inputs, self._regions, self._fixed = inputs, regions, fixed

    def export(self, call: Call, proceed: Export) -> onnx.ModelProto:
        joined = _Joined()
        for _, sizes in self._regions:
            joined.add(proceed(declared(resized(call, self._inputs, sizes), self._inputs, self._fixed)))
        for each in (each for each in self._inputs if each.name in joined.inputs):
            for index, text in each.dynamic_axes().items():
                joined.inputs[each.name].type.tensor_type.shape.dim[index].dim_param = text
        made = ConditionNodes(self._inputs, joined.inputs, "regions")
        return joined.model(made, [made.holds(condition) for condition, _ in self._regions[:-1]])


class _Joined:
    """The graphs so far, as bodies that have lost their inputs and their weights to the whole."""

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
        for value in (value for value in graph.input if value.name not in constants):
            self.inputs.setdefault(value.name, _copy(value))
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
        """Halves are nested, not single regions, since a protobuf may be only 100 deep."""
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
        domains, functions = (
            {o.domain for o in whole.opset_import},
            {(f.domain, f.name) for f in whole.functions},
        )
        whole.opset_import.extend(opset for opset in model.opset_import if opset.domain not in domains)
        whole.functions.extend(each for each in model.functions if (each.domain, each.name) not in functions)

    def _merge_outputs(self, outputs: Sequence[onnx.ValueInfoProto]) -> None:
        """Keep of each output's shape what all regions agree on."""
        self._outputs = self._outputs or [_copy(output) for output in outputs]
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


def _copy(value: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
    """A part of a graph would keep the whole graph in memory."""
    copy = onnx.ValueInfoProto()
    copy.CopyFrom(value)
    return copy
