"""How a model's inputs follow from named sizes, and a call of the exporter at other sizes."""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping, Sequence

import torch

from everyshape.remedies.base import Call
from everyshape.spec.expression import Expression
from everyshape.worker.calls import ExampleCall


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
