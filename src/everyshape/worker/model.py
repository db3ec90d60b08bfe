"""Call a module with named inputs, and flatten what it returns into named tensors."""

from __future__ import annotations

import dataclasses
import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from everyshape.protocol import Tensor
from everyshape.spec.errors import InputError, hint
from everyshape.spec.outputs import is_within
from everyshape.spec.signature import Signature
from everyshape.worker.loading import Source

_NUMBERS = (bool, int, float)


def to_torch(tensor: Tensor) -> torch.Tensor:
    return torch.from_numpy(tensor.array.copy()).to(getattr(torch, tensor.dtype))


def from_torch(value: Any) -> Tensor:
    tensor = torch.as_tensor(value).detach().cpu()
    if tensor.is_sparse:
        tensor = tensor.to_dense()
    if tensor.is_complex():
        # ONNX has no complex arithmetic, so exporters give the real and imaginary parts a last axis.
        tensor = torch.stack([tensor.real, tensor.imag], -1)
    dtype = str(tensor.dtype).removeprefix("torch.")
    widen = tensor.is_floating_point() and dtype not in ("float16", "float32", "float64")
    return Tensor(dtype, (tensor.float() if widen else tensor).numpy().copy())


class Model:
    """One variant of a subject, built afresh from `Subject.model()`."""

    def __init__(
        self,
        origin: Mapping[str, Any],
        variant: str,
        signature: Mapping[str, Any],
        constants: Mapping[str, Any],
        ignore: Sequence[str],
    ) -> None:
        self.source = Source(origin)
        self.original = self.source.original()
        self.module = self.source.variant(variant, self.original)
        self.patch = self.source.patch(variant)
        self.signature = Signature(**signature)
        self.constants, self.ignore = dict(constants), ignore
        self.names = list(self.signature.inputs)
        self.positional = _fit_forward(self.module, self.names, self.constants)

    def arguments(self, inputs: Mapping[str, Tensor]) -> tuple[torch.Tensor, ...]:
        return tuple(to_torch(inputs[name]) for name in self.names)

    def call(self, arguments: Sequence[torch.Tensor], module: Any = None) -> Any:
        module = self.module if module is None else module
        if self.positional:
            return module(*arguments, **self.constants)
        return module(**dict(zip(self.names, arguments)), **self.constants)

    def flatten(self, returned: Any) -> dict[str, Any]:
        """The tensors and numbers in a return value, under the names that the user knows them by."""
        leaves = {}
        for name, leaf in _leaves(returned, ""):
            if isinstance(leaf, (torch.Tensor, *_NUMBERS)) or type(leaf).__name__.startswith("Sym"):
                leaves[name] = leaf
            elif not any(is_within(name, ignored) for ignored in self.ignore):
                raise InputError(
                    f"output {name} is a {type(leaf).__name__}, which cannot be exported: leave it out with "
                    f"--ignore {name} or ignore=[{name!r}], or wrap the model to return its tensors"
                )
        return leaves

    def check_ignored(self, returned: Any) -> None:
        names = [name for name, _ in _leaves(returned, "")]
        for ignored in self.ignore:
            if not any(is_within(name, ignored) for name in names):
                raise InputError(f"the model has no output {ignored!r} to ignore: {hint(ignored, names)}")

    def exportable(self, plain_outputs: bool) -> torch.nn.Module:
        """The module itself where an exporter can take it as it is, else an adapter around it."""
        return self.module if self.positional and plain_outputs and not self.constants else Adapter(self)


class Adapter(torch.nn.Module):
    """Positional tensors in, a flat tuple out."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model.module
        self._call, self._flatten = model.call, model.flatten
        self.training = False

    def forward(self, *inputs: torch.Tensor) -> tuple[Any, ...]:
        leaves = self._flatten(self._call(inputs, self.model)).values()
        return tuple(torch.tensor(leaf) if type(leaf) in _NUMBERS else leaf for leaf in leaves)


def is_plain(module: torch.nn.Module, count: int, returned: Any) -> bool:
    """Whether `forward` takes just `count` tensors, and gives a tensor or a flat tuple or list of them.

    The TorchScript exporter turns a default such as `scale=2.0` into an input of the graph.
    """
    if isinstance(module, torch.jit.ScriptModule):
        return True  # The exporter cannot trace through an adapter into one.
    items = returned if type(returned) in (tuple, list) else [returned]
    if not all(isinstance(item, torch.Tensor) for item in items):
        return False
    parameters = list(inspect.signature(module.forward).parameters.values())
    return (
        not hasattr(module.forward, "__wrapped__")
        and all(p.default is None for p in parameters[count:])
        and not any(p.kind == p.VAR_POSITIONAL for p in parameters)
    )


def _leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    fields: Any
    if isinstance(value, Mapping):
        fields = value.items()
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    elif isinstance(value, tuple) and hasattr(value, "_fields"):
        fields = zip(value._fields, value)
    elif isinstance(value, (tuple, list)):
        for index, item in enumerate(value):
            yield from _leaves(item, f"{name}[{index}]" if name else str(index))
        return
    else:
        if value is not None and not isinstance(value, str):
            yield name or "0", value
        return
    for key, item in fields:
        yield from _leaves(item, f"{name}.{key}" if name else str(key))


def _fit_forward(module: torch.nn.Module, names: list[str], constants: Mapping[str, Any]) -> bool:
    """Whether the inputs go to `forward` by position; else they go by keyword. Raises where neither fits."""
    try:
        accepted = inspect.signature(module.forward)
    except (TypeError, ValueError):
        return True  # A scripted module has no Python signature.
    parameters = list(accepted.parameters.values())
    in_order = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    # Nobody should need to know that torch's own layers call their argument `input`.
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
