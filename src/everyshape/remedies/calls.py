"""Remedies that change the arguments of the export call, and the description of inputs that they need."""

from __future__ import annotations

import dataclasses
import operator
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import onnx
import torch

from everyshape.protocol.repair import Change
from everyshape.remedies.base import Call, Export, Remedy
from everyshape.remedies.patches import Rename
from everyshape.remedies.sites import tell
from everyshape.spec.expression import Expression
from everyshape.worker.calls import ExampleCall

_OF_BOTH = ("input_names", "output_names", "opset_version")


class Input:
    """An input: its `name` in the graph and its `shape`, such as "batch, 3, 2*h".

    `path` is its place in the arguments, such as "views[0]", where that is not its name. An input that neither finds
    is the tensor at its own position among the inputs.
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
    """The call with just these dynamic axes, less the dims that are `fixed`. Their ranges are left to torch."""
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
    """The example is cropped or tiled to these `sizes`, where it takes the branches that suit every shape."""

    def __init__(self, inputs: Sequence[Input], /, **sizes: int) -> None:
        self._inputs, self._sizes = inputs, sizes

    def export(self, call: Call, proceed: Export) -> onnx.ModelProto:
        return proceed(resized(call, self._inputs, self._sizes))


class UseExporter(Remedy):
    """The `exporter` is "dynamo" or "torchscript". It gets the call's names and opset, and these `options`.

    A call of that very exporter keeps all of its arguments.
    """

    def __init__(self, exporter: str, inputs: Sequence[Input], **options: Any) -> None:
        if exporter not in ("dynamo", "torchscript"):
            raise ValueError(f"the exporter must be 'dynamo' or 'torchscript', not {exporter!r}")
        self._is_dynamo, self._inputs, self._options = exporter == "dynamo", inputs, options

    def export(self, call: Call, proceed: Export) -> onnx.ModelProto:
        if call.is_dynamo == self._is_dynamo:
            return proceed(call.with_options(**self._options))
        kept = {name: value for name, value in call.options.items() if name in _OF_BOTH}
        options = {**kept, "dynamo": self._is_dynamo, **self._options}
        return proceed(
            declared(dataclasses.replace(call, options=options, is_dynamo=self._is_dynamo), self._inputs)
        )


class Unoptimized(Remedy):
    """The optimiser folds what it takes to be constant, and a stale shape can mislead it."""

    def export(self, call: Call, proceed: Export) -> onnx.ModelProto:
        return proceed(call.with_options(**{"optimize" if call.is_dynamo else "do_constant_folding": False}))


class Translate(Remedy):
    """`a // b` on sizes rounds down, as in Python. dynamo's own translation rounds toward zero."""

    def export(self, call: Call, proceed: Export) -> onnx.ModelProto:
        if not call.is_dynamo:
            return proceed(call)
        table = {operator.floordiv: _floor_divide, **(call.options.get("custom_translation_table") or {})}
        return proceed(call.with_options(custom_translation_table=table))


def _floor_divide(self: Any, other: Any) -> Any:
    from onnxscript import opset18 as op

    tell(Change("Translate", "floor_divide"))
    # ONNX's Mod has the sign of the divisor, so what is left divides exactly.
    return op.Div(op.Sub(self, op.Mod(self, other)), other)


class NameLast(Remedy):
    """dynamo names inner values after their operators, and lets an output such as `embedding` take the same name."""

    def export(self, call: Call, proceed: Export) -> onnx.ModelProto:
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
