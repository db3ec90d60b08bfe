"""Record the value of each torch operation, what it read, and where the model called it."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from everyshape.internals.torch import base_of_view, has_function_modes
from everyshape.protocol.watcher import Step
from everyshape.worker.errors import calls_torch
from everyshape.worker.places import here

# These take only sizes from a tensor, not its values.
_READS_SIZES = ("size", "shape", "numel")


class Operations:
    """A recorder of the operations in one call. `steps` hold torch tensors, and `producer` each tensor's step by id."""

    def __init__(self, paths: Mapping[int, str]) -> None:
        self.steps: list[Step] = []
        self.producer: dict[int, int] = {}
        self._paths = paths
        # Keeps ids from being used again.
        self._alive: list[torch.Tensor] = []

    @contextlib.contextmanager
    def recording(self, module: torch.nn.Module, arguments: Sequence[torch.Tensor]) -> Iterator[None]:
        for argument in arguments:
            self._add("input", argument, [], data=True)
        with contextlib.ExitStack() as stack:
            if has_function_modes():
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
            """Passes each call of a torch function to the recorder."""

            def __torch_function__(
                self, function: Any, types: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                returned = calls_torch(function, *args, **(kwargs or {}))
                name = getattr(function, "__name__", "")
                if name == "__get__":
                    name = getattr(function.__self__, "__name__", name)
                written = args[0] if name == "__setitem__" else returned
                changes = name == "__setitem__" or name.startswith("__i") or name.rstrip("_") + "_" == name
                base = base_of_view(written) if changes else None
                note(name, [args, kwargs, base], [written, base])
                return returned

        return Mode()

    def _note(self, name: str, given: Any, returned: Any) -> None:
        reads = [self.producer[id(tensor)] for tensor in _tensors(given) if id(tensor) in self.producer]
        data = name not in _READS_SIZES and any(self.steps[index].data for index in reads)
        for tensor in _tensors(returned):
            self._add(name, tensor, reads, data)

    def _add(self, name: str, tensor: torch.Tensor, reads: list[int], data: bool) -> None:
        self.producer[id(tensor)] = len(self.steps)
        self._alive.append(tensor)
        value: Any = calls_torch(tensor.detach().clone)
        self.steps.append(Step(name, here(self._paths), reads, data, value))


def _tensors(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, slice):
        yield from _tensors([value.start, value.stop, value.step])
    elif isinstance(value, (tuple, list, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)
