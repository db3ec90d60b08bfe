"""The worker that follows sizes through a graph without running it.

ONNX's inference gives each node's shapes. By itself it cannot follow a size through a division or a comparison, so
whatever is made from sizes and constants alone is computed, by ONNX's reference evaluator.
"""

from __future__ import annotations

import contextlib
import math
import warnings
from collections import ChainMap
from collections.abc import MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.inliner
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from everyshape.protocol.dry_run import ELEMENT_WORK, MOST_KNOWN_ELEMENTS, Blank, DryInputs, DryRun
from everyshape.protocol.place import Place
from everyshape.worker.graph_files import load_without_data, sort_nodes
from everyshape.worker.graph_types import HALVES


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


# A shape, or the pads for one. Only values this small are worth keeping as a node's key, or can be a test on sizes.
_FEW_ELEMENTS = 32
_COMPARISONS = _names("Less LessOrEqual Greater GreaterOrEqual Equal")
# These cost nothing in a runtime.
_VIEWS = _names("Reshape Squeeze Unsqueeze Identity Flatten Shape Size")
# The evaluator computes these with whole arrays. Many others loop in Python, and get only a few elements.
_QUICK = (
    _COMPARISONS
    | _VIEWS
    | _names(
        """
    Add Sub Mul Div Mod Neg Abs Min Max Clip Floor Ceil Not And Or Where Cast Range Expand Concat Slice CumSum
    ConstantOfShape ReduceMax ReduceMin ReduceSum
    """
    )
)
_NARROW_TYPES = (*HALVES, onnx.TensorProto.INT8, onnx.TensorProto.UINT8)
# An end of a slice above this stands for "to the end".
_OPEN_END = 2**30


class _Value(NamedTuple):
    """What is known of a value. `shape` has None for a size that is not, and is None where the rank is not."""

    dtype: int = 0
    shape: tuple[int | None, ...] | None = None
    array: Any = None
    is_constant: bool = False

    @property
    def elements(self) -> int | None:
        return None if self.shape is None or None in self.shape else math.prod(self.shape)  # type: ignore[arg-type]

    @property
    def few(self) -> list[Any] | None:
        """Its values, where they are known and few."""
        is_few = self.array is not None and self.array.size <= _FEW_ELEMENTS
        return self.array.reshape(-1).tolist() if is_few else None


class _Invalid(Exception):
    """A node cannot take its operands."""


class Service:
    """One graph, without its weights."""

    def open(self, path: str) -> None:
        model = load_without_data(path)
        self._constants = {tensor.name: _constant(tensor) for tensor in model.graph.initializer}
        del model.graph.initializer[:], model.graph.value_info[:]
        sort_nodes(model.graph)
        with contextlib.suppress(Exception):  # A call that stays is a node of which nothing is known.
            model = onnx.inliner.inline_local_functions(model) if model.functions else model
        self._model = onnx.ModelProto.FromString(model.SerializeToString())  # This frees the weights.
        self._nodes = _Nodes(self._model)
        self._steps = self._nodes.steps_of(self._model.graph, self._constants)

    def dry_run(self, inputs: DryInputs) -> DryRun:
        """The `inputs` are under the graph's own names."""
        graph, walk = self._model.graph, _Walk(self._nodes)
        values = ChainMap({}, self._constants)
        for declared in (each for each in graph.input if each.name in inputs):
            given, dtype = inputs[declared.name], declared.type.tensor_type.elem_type
            if isinstance(given, Blank):
                values[declared.name] = _Value(dtype, given.shape)
            else:
                values[declared.name] = _Value(dtype, given.array.shape, given.array)
        try:
            walk.through(self._steps, values)
        except _Invalid as error:
            return DryRun(
                walk.path, {}, walk.work, walk.largest, error=str(error), ends_a_table=walk.ends_a_table
            )
        outputs = {output.name: values.get(output.name, _Value()) for output in graph.output}
        shapes: Any = {name: value.shape for name, value in outputs.items() if value.elements is not None}
        return DryRun(
            walk.path,
            shapes,
            walk.work,
            walk.largest,
            walk.is_whole,
            ends_a_table=walk.ends_a_table,
            windows=tuple(walk.windows),
            narrow_share=walk.narrow_products / walk.products if walk.products else None,
        )


class _Step(NamedTuple):
    """A node. Those of one `kind` have the same operator and attributes."""

    node: onnx.NodeProto
    operator: str
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    kind: int


class _Nodes:
    """What single nodes give. Layers repeat, so the answers are kept."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self._imports = list(model.opset_import)
        self._opsets = {each.domain: each.version for each in self._imports}
        self._kinds: dict[bytes, int] = {}
        self._plain: list[onnx.NodeProto] = []
        self._evaluators: dict[int, ReferenceEvaluator] = {}
        self._known: dict[object, list[_Value]] = {}

    def steps_of(self, graph: onnx.GraphProto, constants: MutableMapping[str, _Value]) -> list[_Step]:
        """The nodes but those that hold a constant, which go into `constants`."""
        steps = []
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute and node.attribute[0].name == "value":
                constants[node.output[0]] = _constant(node.attribute[0].t)
                continue
            plain = helper.make_node(
                node.op_type,
                [name and f"i{index}" for index, name in enumerate(node.input)],
                [name and f"o{index}" for index, name in enumerate(node.output)],
                domain=node.domain,
            )
            plain.attribute.extend(each for each in node.attribute if not each.HasField("g"))
            kind = self._kinds.setdefault(plain.SerializeToString(), len(self._plain))
            self._plain[kind : kind + 1] = [plain]
            steps.append(_Step(node, node.op_type, tuple(node.input), tuple(node.output), kind))
        return steps

    def results(self, step: _Step, operands: Sequence[_Value]) -> list[_Value]:
        """Raises _Invalid."""
        if any(each.array is not None and each.array.size > _FEW_ELEMENTS for each in operands):
            return self._work_out(step, operands)
        key = step.kind, *((v.dtype, v.shape, v.array is None or v.array.tobytes()) for v in operands)
        if (results := self._known.get(key)) is None:
            results = self._work_out(step, operands)
            if all(each.array is None or each.array.size <= _FEW_ELEMENTS for each in results):
                self._known[key] = results
        return results

    def _work_out(self, step: _Step, operands: Sequence[_Value]) -> list[_Value]:
        plain = self._plain[step.kind]
        given = {name: value for name, value in zip(plain.input, operands) if name}
        if step.operator in ("Shape", "Size") and operands[0].shape is not None:
            return [_size_of(plain, operands[0])]
        results = self._inferred(plain, given)
        most = MOST_KNOWN_ELEMENTS if step.operator in _QUICK else _FEW_ELEMENTS
        is_known = all(value.array is not None for value in given.values()) and "Random" not in step.operator
        if is_known and all(each.elements is not None and each.elements <= most for each in results):
            with contextlib.suppress(Exception), warnings.catch_warnings(), np.errstate(all="ignore"):
                warnings.simplefilter("ignore")
                if step.kind not in self._evaluators:
                    self._evaluators[step.kind] = ReferenceEvaluator(plain, opsets=self._opsets)
                arrays: Any = self._evaluators[step.kind].run(None, {n: v.array for n, v in given.items()})
                return [
                    each._replace(array=np.reshape(array, each.shape)) for each, array in zip(results, arrays)
                ]
        return results

    def _inferred(self, node: onnx.NodeProto, given: dict[str, _Value]) -> list[_Value]:
        unknown = [_Value()] * len(node.output)
        has_schema = node.domain in self._opsets and onnx.defs.has(node.op_type, node.domain)
        if not has_schema or node.op_type in ("Loop", "Scan") or not all(v.dtype for v in given.values()):
            return unknown
        types = {name: helper.make_tensor_type_proto(v.dtype, v.shape) for name, v in given.items()}
        data = {name: numpy_helper.from_array(v.array) for name, v in given.items() if v.few is not None}
        try:
            schema = onnx.defs.get_schema(node.op_type, self._opsets[node.domain], node.domain)
            made = onnx.shape_inference.infer_node_outputs(
                schema, node, types, data, opset_imports=self._imports
            )
        except onnx.shape_inference.InferenceError as error:
            if all(value.elements is not None for value in given.values()):
                raise _Invalid(str(error)) from None
            return unknown
        except Exception:
            return unknown
        return [_of_type(made[name]) if name in made else _Value() for name in node.output]


class _Walk:
    """One dry run: the side that each test on a size took, and the work."""

    def __init__(self, nodes: _Nodes) -> None:
        self.path: dict[Place, int] = {}
        self.work, self.largest = 0.0, 0
        self.products = self.narrow_products = 0.0
        self._dequantised: set[str] = set()
        self.windows: list[tuple[int | None, ...]] = []
        self.is_whole, self.ends_a_table = True, False
        self._nodes = nodes

    def through(self, steps: Sequence[_Step], values: MutableMapping[str, _Value]) -> None:
        """Raises _Invalid."""
        for step in steps:
            operands = [values.get(name, _Value()) for name in step.inputs]
            is_constant = all(value.is_constant for name, value in zip(step.inputs, operands) if name)
            try:
                if not is_constant and (side := self._side(step, operands)) is not None:
                    self.path[Place(step.node.name or step.outputs[0])] = side
                if step.operator == "If":
                    results = self._through_branch(step, operands[0], values)
                else:
                    results = self._nodes.results(step, operands)
                    self._count(step, operands, results[0])
            except _Invalid as error:
                raise _Invalid(f"{step.operator} node {step.node.name or step.outputs[0]}: {error}") from None
            if not is_constant and step.operator in _COMPARISONS and results[0].few is not None:
                self.path[Place(step.node.name or step.outputs[0])] = hash(tuple(results[0].few))
            for name, result in zip(step.outputs, results):
                values[name] = result._replace(is_constant=True) if is_constant else result

    def _through_branch(self, step: _Step, test: _Value, outer: MutableMapping[str, _Value]) -> list[_Value]:
        if not test.few:
            self.is_whole = False
            return [_Value()] * len(step.outputs)
        body = helper.get_node_attr_value(step.node, "then_branch" if test.few[0] else "else_branch")
        values = ChainMap({tensor.name: _constant(tensor) for tensor in body.initializer}, outer)
        self.through(self._nodes.steps_of(body, values), values)
        return [values.get(output.name, _Value())._replace(is_constant=False) for output in body.output]

    def _side(self, step: _Step, operands: Sequence[_Value]) -> int | None:
        """Which way a node goes, where it holds a size to a limit."""
        if step.operator in ("Min", "Max", "Clip") and len(operands) > 1:
            first, *others = (value.few for value in operands)
            if first and len(first) == 1:
                return hash(tuple(first[0] > other[0] for other in others if other))
        if step.operator == "If" and operands[0].few:
            return int(operands[0].few[0])
        if step.operator == "Slice" and len(operands) > 2 and operands[0].shape:
            return self._side_of_slice(*operands[:4])
        if step.operator == "Gather" and operands[0].shape and operands[1].array is not None:
            axis = next((each.i for each in step.node.attribute if each.name == "axis"), 0)
            rows, index = operands[0].shape[axis], operands[1].array
            if rows is not None and index.size and not -rows <= index.min() <= index.max() < rows:
                self.ends_a_table |= operands[0].is_constant
                raise _Invalid(f"an index lies outside its {rows} rows")
        return None

    def _side_of_slice(
        self, data: _Value, starts: _Value, ends: _Value, axes: _Value | None = None
    ) -> int | None:
        """Whether each end lies within its axis."""
        if not (starts.few and ends.few and data.shape) or (axes and axes.dtype and not axes.few):
            return None
        sizes = [data.shape[axis] for axis in (axes and axes.few) or range(len(ends.few))]
        limits = [(abs(n), size) for pair in (starts, ends) for n, size in zip(pair.few or (), sizes) if size]
        limits = [(n, size) for n, size in limits if n < _OPEN_END]
        if data.is_constant:
            self.ends_a_table |= any(n > size for n, size in limits)
            return hash(tuple(n > size for n, size in limits))
        return hash(tuple(n < size for n, size in limits))

    def _count(self, step: _Step, operands: Sequence[_Value], result: _Value) -> None:
        elements, first = result.elements, operands[0].elements if operands else None
        if operands and (
            step.operator == "STFT" or "Conv" in step.operator or step.operator.endswith("Pool")
        ):
            self.windows.append((operands[0].shape or ())[1 if step.operator == "STFT" else 2 :])
        if step.operator == "DequantizeLinear":
            self._dequantised.update(step.outputs)
        if step.operator == "Reshape" and None not in (elements, first) and elements != first:
            raise _Invalid(f"{operands[0].shape} cannot become {result.shape}")
        if elements is None:
            self.is_whole = False
        elif step.operator not in _VIEWS:
            terms = _terms(step.operator, operands)
            self.work += elements * (ELEMENT_WORK + terms)
            self.products += elements * terms
            if terms and (operands[0].dtype in _NARROW_TYPES or step.inputs[1] in self._dequantised):
                self.narrow_products += elements * terms
            self.largest = max(self.largest, 4 * elements)


def _terms(operator: str, operands: Sequence[_Value]) -> int:
    """The multiplications for one element of a result."""
    if operator.startswith("QLinear"):
        operands = operands[::3]  # Each factor is followed by its scale and its zero point.
    if len(operands) < 2 or not (operands[0].elements and operands[1].elements):
        return 0
    data, weight = operands[0].shape or (1,), operands[1].shape or (1,)
    if "Conv" in operator or operator in ("LSTM", "GRU", "RNN"):
        return operands[1].elements // (weight[0] or 1)
    return (data[-1] or 0) if "MatMul" in operator or operator == "Gemm" else 0


def _constant(tensor: onnx.TensorProto) -> _Value:
    shape = tuple(tensor.dims)
    is_read = tensor.data_location != onnx.TensorProto.EXTERNAL and math.prod(shape) <= (
        MOST_KNOWN_ELEMENTS if tensor.data_type == onnx.TensorProto.INT64 else _FEW_ELEMENTS
    )
    return _Value(tensor.data_type, shape, numpy_helper.to_array(tensor) if is_read else None, True)


def _size_of(node: onnx.NodeProto, value: _Value) -> _Value:
    """The result of Shape or Size."""
    span = {each.name: each.i for each in node.attribute}
    sizes = (value.shape or ())[span.get("start") : span.get("end")]
    if node.op_type == "Size":
        return _Value(
            onnx.TensorProto.INT64, (), None if value.elements is None else np.array(value.elements)
        )
    return _Value(onnx.TensorProto.INT64, (len(sizes),), None if None in sizes else np.array(sizes, np.int64))


def _of_type(made: onnx.TypeProto) -> _Value:
    tensor = made.tensor_type
    sizes = tuple(dim.dim_value if dim.HasField("dim_value") else None for dim in tensor.shape.dim)
    return _Value(tensor.elem_type, sizes if tensor.HasField("shape") else None)
