"""Remedies that change the arguments of the export call, and the description of inputs that they need."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import onnx
import torch

from everyshape.protocol.repair import Change
from everyshape.remedies.base import Call, Proceed, Remedy
from everyshape.remedies.patches import Rename
from everyshape.remedies.sites import log_change
from everyshape.spec.expression import Expression
from everyshape.worker.calls import ExampleCall

# The options that mean the same to both exporters.
_SHARED_OPTIONS = ("input_names", "output_names", "opset_version")


class Input:
    """An input: its `name` in the graph and its `shape`, such as "batch, 3, 2*h".

    `path` is its place in the arguments, such as "views[0]", where that is not its name. If no argument has that path,
    inputs are matched with the example's tensors by position.
    """

    def __init__(self, name: str, *shape: str | int, path: str | None = None) -> None:
        self.name, self.path = name, path or name
        self.shape = [Expression(str(axis)) for axis in shape]

    def dynamic_axes(self, fixed: Collection[str] = ()) -> dict[int, str]:
        return {index: axis.text for index, axis in enumerate(self.shape) if axis.names - set(fixed)}


def resized(call: Call, inputs: Sequence[Input], sizes: Mapping[str, int]) -> Call:
    """The call with its example cropped or tiled."""
    example = ExampleCall(call.model, call.args, call.kwargs)
    tensors = example.tensors()
    for path, each in _by_path(example, inputs).items():
        for index in each.dynamic_axes():
            tensor, size = tensors[path], each.shape[index](sizes)
            if tensor.shape[index]:
                tensors[path] = tensor.index_select(index, torch.arange(size) % tensor.shape[index])
            else:
                tensors[path] = tensor.new_zeros([*tensor.shape[:index], size, *tensor.shape[index + 1 :]])
    args, kwargs = example.filled(tensors, {})
    return dataclasses.replace(call, args=tuple(args), kwargs=kwargs)


def declared(call: Call, inputs: Sequence[Input], fixed: Collection[str] = ()) -> Call:
    """The call with just these dynamic axes, except the dims that are `fixed`. torch chooses their ranges."""
    if not call.is_dynamo:
        given = call.options.get("dynamic_axes") or {}
        axes = {**given, **{each.name: each.dynamic_axes(fixed) for each in inputs}}
        return call.with_options(
            dynamic_shapes=None, dynamic_axes={n: named for n, named in axes.items() if named}
        )
    example, shapes = ExampleCall(call.model, call.args, call.kwargs), torch.export.ShapesCollection()  # type: ignore[no-untyped-call]
    tensors = example.tensors()
    for path, each in _by_path(example, inputs).items():
        shapes[tensors[path]] = dict.fromkeys(each.dynamic_axes(fixed), torch.export.Dim.AUTO)
    tree = shapes.dynamic_shapes(call.model, call.args, dict(call.kwargs))  # type: ignore[no-untyped-call]
    return call.with_options(dynamic_axes=None, dynamic_shapes=tree)


def _by_path(example: ExampleCall, inputs: Sequence[Input]) -> dict[str, Input]:
    paths = list(example.tensors())
    if all(each.path in paths for each in inputs):
        return {each.path: each for each in inputs}
    if len(paths) != len(inputs):
        raise LookupError(f"the example has the tensors {paths}, not {[each.path for each in inputs]}")
    return dict(zip(paths, inputs))


class ExportAt(Remedy):
    """Crop or tile the example to these `sizes`, so that it takes the branches that suit every shape."""

    def __init__(self, inputs: Sequence[Input], /, **sizes: int) -> None:
        self._inputs, self._sizes = inputs, sizes

    def export(self, call: Call, proceed: Proceed) -> onnx.ModelProto:
        return proceed(resized(call, self._inputs, self._sizes))


class UseExporter(Remedy):
    """Export with "dynamo" or "torchscript", given the call's names and opset, and these `options`.

    A call that already uses that exporter keeps all of its arguments.
    """

    def __init__(self, exporter: str, inputs: Sequence[Input], **options: Any) -> None:
        if exporter not in ("dynamo", "torchscript"):
            raise ValueError(f"the exporter must be 'dynamo' or 'torchscript', not {exporter!r}")
        self._is_dynamo, self._inputs, self._options = exporter == "dynamo", inputs, options

    def export(self, call: Call, proceed: Proceed) -> onnx.ModelProto:
        if call.is_dynamo == self._is_dynamo:
            return proceed(call.with_options(**self._options))
        kept = {name: value for name, value in call.options.items() if name in _SHARED_OPTIONS}
        options = {**kept, "dynamo": self._is_dynamo, **self._options}
        return proceed(
            declared(dataclasses.replace(call, options=options, is_dynamo=self._is_dynamo), self._inputs)
        )


class DeclareShapes(Remedy):
    """Give dynamo `dynamic_shapes` for these inputs. It hands out `dynamic_axes` in their order, and not by name."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self._inputs = inputs

    def export(self, call: Call, proceed: Proceed) -> onnx.ModelProto:
        graph = proceed(declared(call, self._inputs))
        names = {each.name: each.dynamic_axes() for each in self._inputs}
        for value in graph.graph.input:
            for index, text in names.get(value.name, {}).items():
                dim = value.type.tensor_type.shape.dim[index]
                _rename_dim(graph, dim.dim_param, text)
        return graph


def _rename_dim(graph: onnx.ModelProto, old: str, new: str) -> None:
    for value in (*graph.graph.input, *graph.graph.output, *graph.graph.value_info) if old else ():
        for dim in (dim for dim in value.type.tensor_type.shape.dim if dim.dim_param == old):
            dim.dim_param = new


class Unoptimized(Remedy):
    """Export without the exporter's optimiser, which can fold a value into a constant because of a stale shape."""

    def export(self, call: Call, proceed: Proceed) -> onnx.ModelProto:
        option = "optimize" if call.is_dynamo else "do_constant_folding"
        return proceed(call.with_options(**{option: False}))


class Translate(Remedy):
    """Make `a // b` on sizes round down, as in Python. dynamo's own translation rounds toward zero."""

    def export(self, call: Call, proceed: Proceed) -> onnx.ModelProto:
        if not call.is_dynamo:
            return proceed(call)
        table = {operator.floordiv: _floor_divide, **(call.options.get("custom_translation_table") or {})}
        return proceed(call.with_options(custom_translation_table=table))


def _floor_divide(self: Any, other: Any) -> Any:
    from onnxscript import opset18 as op

    log_change(Change("Translate", "floor_divide"))
    # ONNX's Mod has the sign of the divisor, so what is left divides exactly.
    return op.Div(op.Sub(self, op.Mod(self, other)), other)


class NameLast(Remedy):
    """Name the inputs and outputs once the graph is finished.

    dynamo names inner values after their operators, and lets an output such as `embedding` take the same name.
    """

    def export(self, call: Call, proceed: Proceed) -> onnx.ModelProto:
        sides = {side: list(call.options.get(side) or ()) for side in ("input_names", "output_names")}
        stand_ins = {name: f"everyshape_{name}" for names in sides.values() for name in names}
        options: dict[str, object] = {
            side: [stand_ins[n] for n in names] or None for side, names in sides.items()
        }
        if axes := call.options.get("dynamic_axes"):
            options["dynamic_axes"] = {stand_ins.get(name, name): each for name, each in axes.items()}
        graph = proceed(call.with_options(**options))
        Rename({stand_in: name for name, stand_in in stand_ins.items()}).patch(graph)
        return graph
