"""Watch the module run: the value of each operation, and each size or value that Python takes out of a tensor.

Both run under the tracer, which makes sizes tensors, so that arithmetic and branches on sizes show too.
"""

from __future__ import annotations

import collections
import contextlib
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import torch

from everyshape.protocol import Tensor
from everyshape.worker.errors import library_call
from everyshape.worker.model import Model, from_torch
from everyshape.worker.sources import here

_CONVERSIONS = ("__bool__", "__int__", "__index__", "__float__", "__len__", "__iter__", "item", "tolist")
# An operation that follows one of these takes only sizes from the tensor, not its values.
_READS_SIZES = ("size", "shape", "numel")


class Service:
    def open(self, model: dict[str, Any], threads: int) -> None:
        torch.set_num_threads(threads)
        self._model = Model(**model)
        self._paths = {id(module): name for name, module in self._model.module.named_modules()}

    def operations(self, inputs: dict[str, Tensor], traced: bool) -> dict[str, Any]:
        """`steps` in order, each with its `value` and the steps that it `reads`; and the `outputs`."""
        recorder = _Recorder(self._paths)
        outputs = self._run(
            inputs, traced, lambda arguments: recorder.recording(self._model.module, arguments)
        )
        ends = [recorder.producer.get(id(output)) for output in outputs]
        steps = [{**step, "value": from_torch(step["value"])} for step in recorder.steps]
        return {"steps": steps, "ends": ends, "outputs": [from_torch(output) for output in outputs]}

    def conversions(self, inputs: dict[str, Tensor], frozen: Mapping[str, Any]) -> dict[str, Any]:
        """What Python took out of tensors, by a key for each occasion. Those in `frozen` get that value instead."""
        taken: dict[str, dict[str, Any]] = {}
        counts: collections.Counter[str] = collections.Counter()

        def watched(name: str) -> Callable[[torch.Tensor], Any]:
            plain, item = getattr(torch.Tensor, name), torch.Tensor.item

            def convert(tensor: torch.Tensor) -> Any:
                with warnings.catch_warnings(record=True) as caught:
                    warnings.simplefilter("always")
                    value = list(plain(tensor)) if name == "__iter__" else plain(tensor)
                    if isinstance(value, torch.Tensor):  # A traced length.
                        value = item(value)
                # The tracer follows an index that it does not warn of, as in a slice.
                if name == "__index__" and not caught:
                    return value
                where = here(self._paths)
                site = f"{where['module']} {where['file']}:{where['line']} {name}"
                counts[site] += 1
                key = f"{site} {counts[site]}"
                taken[key] = {"place": where, "value": len(value) if name == "__iter__" else value}
                if name == "__iter__":
                    return iter([value[index] for index in range(frozen.get(key, len(value)))])
                return frozen.get(key, value)

            return convert

        patched: dict[str, Any] = {name: watched(name) for name in _CONVERSIONS}
        outputs = self._run(inputs, True, lambda arguments: mock.patch.multiple(torch.Tensor, **patched))
        return {"taken": taken, "outputs": [from_torch(output) for output in outputs]}

    def _run(
        self, inputs: dict[str, Tensor], traced: bool, watching: Callable[[Sequence[Any]], Any]
    ) -> list[Any]:
        outputs: list[Any] = []

        def forward(*arguments: torch.Tensor) -> None:
            with watching(arguments):
                returned = self._model.call(arguments)
            outputs.extend(self._model.flatten(returned).values())

        arguments = self._model.arguments(inputs)
        with library_call(), torch.no_grad():
            if traced:
                _Traced(self._model.module, forward).run(arguments)
            else:
                forward(*arguments)
        return outputs


class _Traced(torch.nn.Module):
    """Holds the model, so that the tracer takes its weights as inputs, as it does in an export."""

    def __init__(self, model: torch.nn.Module, forward: Callable[..., None]) -> None:
        super().__init__()
        self.model, self._forward = model, forward

    def forward(self, *arguments: torch.Tensor) -> torch.Tensor:
        self._forward(*arguments)
        return arguments[0]

    def run(self, arguments: Sequence[torch.Tensor]) -> None:
        torch.jit._get_trace_graph(self, tuple(arguments), strict=False)  # type: ignore[no-untyped-call]


class _Recorder:
    def __init__(self, paths: Mapping[int, str]) -> None:
        self.steps: list[dict[str, Any]] = []
        self.producer: dict[int, int] = {}
        self._paths = paths
        # Keeps ids from being used again.
        self._alive: list[torch.Tensor] = []

    @contextlib.contextmanager
    def recording(self, module: torch.nn.Module, arguments: Sequence[torch.Tensor]) -> Iterator[None]:
        for argument in arguments:
            self._add("input", argument, [], data=True)
        with contextlib.ExitStack() as stack:
            if hasattr(torch.overrides, "_push_mode"):
                stack.enter_context(self._mode())
            else:
                # Before torch 1.13 only modules can be watched.
                for part in module.modules():
                    hook = part.register_forward_hook(
                        lambda _, given, returned: self._note("", given, returned)
                    )
                    stack.callback(hook.remove)
            yield

    def _mode(self) -> Any:
        note = self._note

        class Mode(torch.overrides.TorchFunctionMode):
            def __torch_function__(
                self, function: Any, types: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                returned = function(*args, **(kwargs or {}))
                name = getattr(function, "__name__", "")
                if name == "__get__":
                    name = getattr(function.__self__, "__name__", name)
                written = args[0] if name == "__setitem__" else returned
                changes = name == "__setitem__" or name.startswith("__i") or name.rstrip("_") + "_" == name
                base = getattr(written, "_base", None) if changes else None
                note(name, [args, kwargs, base], [written, base])
                return returned

        return Mode()

    def _note(self, name: str, given: Any, returned: Any) -> None:
        reads = [self.producer[id(tensor)] for tensor in _tensors(given) if id(tensor) in self.producer]
        data = name not in _READS_SIZES and any(self.steps[index]["data"] for index in reads)
        for tensor in _tensors(returned):
            self._add(name, tensor, reads, data)

    def _add(self, name: str, tensor: torch.Tensor, reads: list[int], data: bool) -> None:
        self.producer[id(tensor)] = len(self.steps)
        self._alive.append(tensor)
        value = tensor.detach().clone()
        self.steps.append(
            {"name": name, "place": here(self._paths), "reads": reads, "data": data, "value": value}
        )


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, slice):
        yield from _tensors([value.start, value.stop, value.step])
    elif isinstance(value, (tuple, list, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)
