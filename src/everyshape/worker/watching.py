"""Watch the module run: the value of each operation, and each size or value that Python takes out of a tensor.

Both run under the tracer, which makes sizes tensors, so that arithmetic and branches on sizes show too.
"""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any
from unittest import mock

import torch

from everyshape.internals.torch import base_of_view, has_function_modes, intercepting, run_under_tracer
from everyshape.protocol.errors import LibraryError
from everyshape.protocol.tensor import Tensors
from everyshape.protocol.watcher import Conversion, ConversionLog, Recording, Step
from everyshape.sources.base import ModelSpec
from everyshape.worker.branches import Branches, symbolic_sizes
from everyshape.worker.errors import calls_torch, library_call
from everyshape.worker.model import BuiltModel
from everyshape.worker.noise import FixedNoise, unused_draws
from everyshape.worker.operators import tensors_in
from everyshape.worker.places import here
from everyshape.worker.state import InitialState, StateLost
from everyshape.worker.trees import from_torch

# These take only sizes from a tensor, not its values.
_READS_SIZES = ("size", "shape", "numel")
_CONVERSIONS = ("__bool__", "__int__", "__index__", "__float__", "__len__", "__iter__", "item", "tolist")
_ITEM = torch.Tensor.item


class Service:
    """A copy of the model to watch."""

    def open(self, model: ModelSpec, threads: int) -> None:
        """Build the model."""
        torch.set_num_threads(threads)
        self._model = BuiltModel(model)
        self._state = InitialState(self._model.module)
        self._paths = {id(module): name for name, module in self._model.module.named_modules()}

    def operations(self, inputs: Tensors, traced: bool) -> Recording:
        """Record every operation. Under the tracer, arithmetic on sizes shows too."""
        recorder, module = Operations(self._paths), self._model.module
        outputs = self._run(inputs, traced, lambda leaves: recorder.recording(module, leaves))
        ends = [recorder.producer.get(id(output)) for output in outputs]
        steps = [step._replace(value=from_torch(step.value)) for step in recorder.steps]
        return Recording(steps, ends, [from_torch(output) for output in outputs])

    def conversions(self, inputs: Tensors, frozen: dict[str, object] | None = None) -> ConversionLog:
        """Record every conversion. Those whose key is in `frozen` get that value instead."""
        watcher = Conversions(self._paths, frozen or {})
        outputs = self._run(inputs, True, lambda leaves: watcher.watching())
        return ConversionLog(watcher.taken, [from_torch(output) for output in outputs])

    def branches(self, inputs: Tensors, axes: dict[str, int]) -> list[str]:
        """Spell out the tests on sizes that a call branches on, given the size of each dynamic axis."""
        watcher = Branches(axes)
        # The model may need plain numbers, so a second run goes without symbolic sizes. Tests from both count.
        for sizes in (symbolic_sizes(self._model.module), contextlib.nullcontext()):
            with contextlib.suppress(LibraryError), sizes:
                self._run(inputs, True, lambda leaves: watcher.watching())
                break
        return list(watcher.held)

    def _run(self, inputs: Tensors, traced: bool, watching: Callable[[Sequence[Any]], Any]) -> list[Any]:
        outputs: list[Any] = []

        def forward(*leaves: torch.Tensor) -> None:
            with drawing, watching(leaves):
                returned = self._model.call(leaves)
            outputs.extend(self._model.outputs(returned).values())

        def plain() -> dict[str, Any]:
            with self._model.inference(), library_call():
                return self._model.outputs(self._model.call(self._model.leaves(inputs)))

        leaves = self._model.leaves(inputs)
        drawing = (
            intercepting(FixedNoise(unused_draws(plain) or ()))
            if self._model.draws
            else contextlib.nullcontext()
        )
        with contextlib.suppress(StateLost):
            self._state.restore()
        with self._model.inference(), library_call():
            if traced:
                run_under_tracer(_Traced(self._model.module, forward), leaves)
            else:
                forward(*leaves)
        return outputs


class _Traced(torch.nn.Module):
    """Wraps the model, so that the tracer takes its weights as inputs, as it does in an export."""

    def __init__(self, model: torch.nn.Module, forward: Callable[..., None]) -> None:
        super().__init__()
        self.model, self._forward = model, forward

    def forward(self, *arguments: torch.Tensor) -> torch.Tensor:
        self._forward(*arguments)
        return arguments[0]


class Operations:
    """Records the operations in one call. `steps` hold torch tensors, and `producer` each tensor's step by id."""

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
        reads = [self.producer[id(tensor)] for tensor in tensors_in(given) if id(tensor) in self.producer]
        data = name not in _READS_SIZES and any(self.steps[index].data for index in reads)
        for tensor in tensors_in(returned):
            self._add(name, tensor, reads, data)

    def _add(self, name: str, tensor: torch.Tensor, reads: list[int], data: bool) -> None:
        self.producer[id(tensor)] = len(self.steps)
        self._alive.append(tensor)
        value: Any = calls_torch(tensor.detach().clone)
        self.steps.append(Step(name, here(self._paths), reads, data, value))


class Conversions:
    """Records each size or value that Python takes out of a tensor. `taken` has a key for each time.

    Those whose key is in `frozen` get that value instead.
    """

    def __init__(self, paths: Mapping[int, str], frozen: Mapping[str, Any]) -> None:
        self.taken: dict[str, Conversion] = {}
        self._paths, self._frozen = paths, frozen
        self._counts: collections.Counter[str] = collections.Counter()
        self._depth = 0

    def watching(self) -> Any:
        # A slice converts its bounds too, but the tracer follows those.
        methods = {name: self._watched(name) for name in (*_CONVERSIONS, "__getitem__", "__setitem__")}
        return mock.patch.multiple(torch.Tensor, **methods)  # type: ignore[call-overload]

    def _watched(self, name: str) -> Callable[..., Any]:
        plain = getattr(torch.Tensor, name)

        def method(*arguments: Any) -> Any:
            self._depth += 1
            try:
                value = calls_torch(plain, *arguments)
            finally:
                self._depth -= 1
            if self._depth or name not in _CONVERSIONS:
                return value
            if name == "__iter__":
                rows = list(value)
                return iter(
                    [calls_torch(rows.__getitem__, index) for index in range(self._take(name, len(rows)))]
                )
            return self._take(name, _ITEM(value) if isinstance(value, torch.Tensor) else value)

        return method

    def _take(self, name: str, value: Any) -> Any:
        where = here(self._paths)
        site = f"{where.module} {where.file}:{where.line} {name}"
        self._counts[site] += 1
        key = f"{site} {self._counts[site]}"
        self.taken[key] = Conversion(where, value)
        return self._frozen.get(key, value)
