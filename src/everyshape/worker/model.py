"""A built model, and how it is called with flat inputs."""

from __future__ import annotations

import contextlib
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from everyshape.protocol.tensor import Tensors
from everyshape.sources.base import ModelSpec
from everyshape.spec.errors import InputError, hint
from everyshape.spec.trees import is_within, unflatten
from everyshape.worker.building import build_variant, build_with_example, find_workaround, seed_everything
from everyshape.worker.calls import ExampleCall
from everyshape.worker.trees import flatten, is_exportable, to_torch


class BuiltModel:
    """One variant of a subject, built afresh. `module` is the variant, and `original` the module as written.

    `names` are the paths of its input tensors, in the order in which every flat sequence of them comes.
    """

    def __init__(self, spec: ModelSpec) -> None:
        seed_everything(0)
        self.code = code = spec.source.load()
        workaround = find_workaround(code, spec.variant)
        self.original, call, _ = build_with_example(code.model)
        self.module = build_variant(workaround, self.original)
        self.input_hook, self.patch = code.input_hook, workaround.patch if workaround else None
        self.signature, self.constants, self.ignore = spec.signature, spec.constants, spec.ignore
        self.draws = spec.draws
        self.names = list(self.signature.inputs)
        self._nested = self.names != self.signature.arguments
        self.given_call = call
        self.example_call = call if call and not _is_flat(call, self.names) else None
        self.positional = not self.example_call and (
            bool(call) or _fit_forward(self.module, self.signature.arguments, self.constants)
        )

    def leaves(self, inputs: Tensors) -> tuple[torch.Tensor, ...]:
        return tuple(to_torch(inputs[name]) for name in self.names)

    def call(self, leaves: Sequence[torch.Tensor], module: Any = None) -> Any:
        module = self.module if module is None else module
        arguments = dict(zip(self.names, leaves))
        if self.example_call:
            args, kwargs = self.example_call.filled(arguments, self.constants)
            return module(*args, **kwargs)
        if self._nested:
            arguments = unflatten(arguments)
        if self.positional:
            return module(*arguments.values(), **self.constants)
        return module(**arguments, **self.constants)

    @contextlib.contextmanager
    def inference(self) -> Iterator[None]:
        """A block without gradients, in which the model still takes the path that an export sees.

        Under no_grad alone, torch's attention layers take a fused path, which also zeroes padded positions.
        """
        switch = getattr(torch.backends, "mha", None)
        if switch is None:
            with torch.set_grad_enabled(
                any(isinstance(m, torch.nn.MultiheadAttention) for m in self.module.modules())
            ):
                yield
            return
        was = switch.get_fastpath_enabled()
        switch.set_fastpath_enabled(False)
        try:
            with torch.no_grad():
                yield
        finally:
            switch.set_fastpath_enabled(was)

    def outputs(self, returned: Any) -> dict[str, Any]:
        """The tensors and numbers in a return value, under the names that the user knows them by."""
        outputs = {}
        for name, leaf in flatten(returned, self.ignore):
            if is_exportable(leaf):
                outputs[name] = leaf
            elif not any(is_within(name, ignored) for ignored in self.ignore):
                raise InputError(
                    f"output {name} is a {type(leaf).__name__}, which cannot be exported: leave it out with "
                    f"--ignore {name} or ignore=[{name!r}], or wrap the model to return its tensors"
                )
        return outputs

    def check_ignored(self, returned: Any) -> None:
        names = [name for name, _ in flatten(returned, self.ignore)]
        for ignored in self.ignore:
            if not any(is_within(name, ignored) for name in names):
                raise InputError(f"the model has no output {ignored!r} to ignore: {hint(ignored, names)}")

    def is_plain(self, returned: Any) -> bool:
        """Whether `forward` takes just the input tensors, and gives a tensor or a flat tuple or list of them.

        The TorchScript exporter turns a default such as `scale=2.0` into an input of the graph.
        """
        if self._nested or self.constants or not self.positional:
            return False
        if isinstance(self.module, torch.jit.ScriptModule):
            return True  # The exporter cannot trace through an adapter into one.
        items = returned if type(returned) in (tuple, list) else [returned]
        if not all(isinstance(item, torch.Tensor) for item in items):
            return False
        parameters = list(inspect.signature(self.module.forward).parameters.values())
        return (
            not hasattr(self.module.forward, "__wrapped__")
            and all(p.default is None for p in parameters[len(self.names) :])
            and not any(p.kind == p.VAR_POSITIONAL for p in parameters)
        )

    def exportable(self, plain: bool) -> torch.nn.Module:
        """The module itself where the original is plain and this variant is called alike, else an adapter."""
        return self.module if plain and self.positional else Adapter(self)


class Adapter(torch.nn.Module):
    """A wrapper that any exporter can take: positional tensors in, a flat tuple out."""

    def __init__(self, model: BuiltModel) -> None:
        super().__init__()
        self.model = model.module
        self._call, self._outputs = model.call, model.outputs
        self.training = False

    def forward(self, *inputs: torch.Tensor) -> tuple[Any, ...]:
        leaves = self._outputs(self._call(inputs, self.model)).values()
        return tuple(torch.tensor(leaf) if type(leaf) in (bool, int, float) else leaf for leaf in leaves)


def _is_flat(call: ExampleCall, names: list[str]) -> bool:
    """Whether a call is just these inputs, by position. Raises InputError where it has no place for one."""
    paths = [*call.tensors(), *call.numbers]
    for name in names:
        if name not in paths:
            raise InputError(f"the model's example has no tensor {name!r}: {hint(name, paths)}")
    return names == call.positional == list(call.arguments) and call.numbers.keys().isdisjoint(names)


def _fit_forward(module: torch.nn.Module, names: list[str], constants: Mapping[str, Any]) -> bool:
    """Whether the inputs go to `forward` by position; else they go by keyword. Raises where neither fits."""
    try:
        accepted = inspect.signature(module.forward)
    except (TypeError, ValueError):
        return True  # A scripted module has no Python signature.
    parameters = list(accepted.parameters.values())
    in_order = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    # torch's own layers call their argument `input`, and any other name is accepted for it.
    nameless = not set(names) & set(accepted.parameters) and (
        getattr(module.forward, "__module__", "").startswith("torch.")
        or any(p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) for p in parameters)
    )
    positional = nameless or names == in_order[: len(names)]
    try:
        if positional:
            accepted.bind(*names, **constants)
        else:
            accepted.bind(**dict.fromkeys(names), **constants)
    except TypeError as error:
        takes = ", ".join(str(p.replace(annotation=p.empty)) for p in parameters)
        raise InputError(
            f"the inputs ({', '.join([*names, *constants])}) don't fit {type(module).__name__}.forward({takes}): "
            f"{error}; give one input for each argument, under its name"
        ) from None
    return positional
