"""The model and the example that an exporter was given, copied before it touches them."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from everyshape.internals.torch import pytree_leaves
from everyshape.protocol.example import Dynamic, Example, ExportRecord, Slot
from everyshape.protocol.tensor import Tensors
from everyshape.sources.pickling import import_paths, libraries_of, pickle_to
from everyshape.worker.calls import ExampleCall, example_of
from everyshape.worker.capture.surroundings import Restore, surroundings
from everyshape.worker.code_that_ran import Ran, imported_by, noting_calls
from everyshape.worker.state import InitialState
from everyshape.worker.trees import flatten, from_torch


class GivenModel:
    """A model with its example call. Making one writes both to the file `copy`."""

    def __init__(
        self, model: Any, args: Sequence[Any], kwargs: Mapping[str, Any], dynamic_shapes: Any, copy: Path
    ) -> None:
        self.copy = copy
        self.module = model if isinstance(model, torch.nn.Module) else _as_module(model)
        self.call = ExampleCall(self.module, args, kwargs)
        if hasattr(
            dynamic_shapes, "dynamic_shapes"
        ):  # A collection that makes the tree, such as ShapesCollection.
            dynamic_shapes = dynamic_shapes.dynamic_shapes(model, args, kwargs)
        self.dynamic_shapes = dynamic_shapes
        self._example = example_of(self.call, dynamic_shapes or {})
        self._was_training = getattr(self.module, "training", False) and any(
            _acts_on_mode(part) for part in self.module.modules()
        )
        called, ran = (self.module, tuple(args), dict(kwargs)), Ran()
        self.outputs = outputs_of(self.module, self.call, ran)
        self._libraries = libraries_of(self.module, imported_by(ran))
        with_surroundings = (called, None, Restore(surroundings(self.module, ran)))
        self._trouble = pickle_to(copy, with_surroundings) and pickle_to(copy, (called, None))
        # The exporter may fill a cache in the example, so its leaves are listed now.
        self._slots = {is_dynamo: list(self._list_slots(is_dynamo, False)) for is_dynamo in (True, False)}
        self._by_signature = list(self._list_slots(True, True))

    def record(self, is_dynamo: bool, input_names: list[str], dynamic_axes: Any) -> ExportRecord:
        unnamed = self._by_signature if is_dynamo and dynamic_axes else self._slots[is_dynamo]
        slots = _named(unnamed, input_names)
        # Such names were written for the tracer, which makes an input of a Python number too.
        tensors = [slot for slot in unnamed if slot.path not in self.call.numbers]
        names_numbers = is_dynamo and len(tensors) < len(input_names) <= len(self._slots[False])
        meant = _named(self._slots[False], input_names) if names_numbers else slots
        return ExportRecord(
            type(self.module).__name__,
            "dynamo" if is_dynamo else "torchscript",
            _with_axes(self._example, meant, dynamic_axes or {}),
            slots,
            import_paths(),
            self.outputs,
            self._was_training and is_dynamo,
            self._trouble,
            libraries=self._libraries,
            names_numbers=names_numbers,
        )

    def _list_slots(self, is_dynamo: bool, by_signature: bool) -> Iterator[Slot]:
        """The tracer orders arguments as `forward` does, and makes tensors of numbers and of their defaults."""
        arguments = self.call.arguments
        if by_signature or not is_dynamo:
            with contextlib.suppress(TypeError, ValueError):
                parameters = inspect.signature(self.module.forward).parameters
                defaults = {name: p.default for name, p in parameters.items() if not is_dynamo}
                known = {**defaults, **arguments}
                order = [*self.call.positional, *(name for name in parameters if name in known), *arguments]
                arguments = {name: known[name] for name in order}
        paths: dict[int, list[str]] = {}
        for path, tensor in self.call.tensors().items():
            paths.setdefault(id(tensor), []).append(path)
        leaves = (
            [("", x) for x in pytree_leaves(list(arguments.values()))] if is_dynamo else flatten(arguments)
        )
        for place, leaf in leaves:
            path = (paths.get(id(leaf)) or [""]).pop(0)
            if path in self._example.tensors:
                yield Slot(None, path)
            elif isinstance(leaf, torch.Tensor):
                yield Slot(None, None, from_torch(leaf))
            elif isinstance(leaf, (bool, int, float)) and not is_dynamo:
                yield Slot(None, place if place in self.call.numbers else None, from_torch(np.array(leaf)))
        # dynamo makes an input only of an integer that was declared dynamic.
        for name, number in self.call.numbers.items() if is_dynamo else ():
            if type(number) is int:
                yield Slot(None, name, from_torch(np.array(number)))


def outputs_of(module: torch.nn.Module, call: ExampleCall, ran: Ran | None = None) -> Tensors | None:
    """The outputs of a call in eval mode, unless it raises. The model and the generators stay as they are.

    The code that runs is added to `ran`.
    """
    with contextlib.ExitStack() as undo, contextlib.suppress(Exception):
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        undo.callback(InitialState(module).restore)
        for part in (part for part in module.modules() if getattr(part, "training", False)):
            undo.callback(setattr, part, "training", True)
            part.training = False
        args, kwargs = call.filled({path: x.clone() for path, x in call.tensors().items()}, {})
        # With gradients on, as in an export, attention layers keep off their fused path.
        has_attention = any(isinstance(part, torch.nn.MultiheadAttention) for part in module.modules())
        with torch.set_grad_enabled(has_attention), noting_calls(Ran() if ran is None else ran):
            returned = module(*args, **kwargs)
        return {path: from_torch(x) for path, x in flatten(returned) if isinstance(x, torch.Tensor)}
    return None


def _as_module(function: Callable[..., Any]) -> torch.nn.Module:
    class Function(torch.nn.Module):
        """A function that was exported in place of a module."""

        def forward(self, *args: Any, **kwargs: Any) -> Any:
            return function(*args, **kwargs)

    return Function()


def _acts_on_mode(part: torch.nn.Module) -> bool:
    return "Dropout" in type(part).__name__ or "BatchNorm" in type(part).__name__


def _named(slots: Sequence[Slot], names: Sequence[str]) -> list[Slot]:
    return [*(slot._replace(name=name) for slot, name in zip(slots, names)), *slots[len(names) :]]


def _with_axes(example: Example, slots: Sequence[Slot], dynamic_axes: Mapping[str, Any]) -> Example:
    dynamic = dict(example.dynamic or {})
    for slot in slots:
        axes = dynamic_axes.get(slot.name or slot.path or "") or {}
        if slot.path in example.tensors and slot.path and axes and not dynamic.get(slot.path):
            rank = example.tensors[slot.path].array.ndim
            named = axes if isinstance(axes, Mapping) else dict.fromkeys(axes)
            dynamic[slot.path] = {
                axis % rank: Dynamic(name and str(name))
                for axis, name in named.items()
                if -rank <= axis < rank
            }
    return dataclasses.replace(example, dynamic=dynamic)
