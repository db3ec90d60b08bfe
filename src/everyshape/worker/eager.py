"""The reference: the original module, run by eager torch."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from everyshape.protocol import Tensor
from everyshape.spec.errors import InputError
from everyshape.worker.constants import collect_constants
from everyshape.worker.errors import library_call, their_traceback
from everyshape.worker.identity import OpenedFiles, code_digest, weights_digest
from everyshape.worker.loading import seed_everything
from everyshape.worker.model import Model, from_torch, is_plain, to_torch


def outputs_and_gradients(model: Model, arguments: Sequence[torch.Tensor], module: Any) -> dict[str, Any]:
    """One training step: the outputs, then the gradients of a fixed weighted sum of them."""
    leaves = {name: x.requires_grad_() for name, x in zip(model.names, arguments) if x.is_floating_point()}
    names = [name for name, _ in model.module.named_parameters()]
    leaves.update(zip(names, module.parameters()))
    module.zero_grad(set_to_none=True)
    with torch.enable_grad():
        outputs = model.flatten(model.call(arguments, module))
        terms = [
            (y * torch.arange(y.numel(), dtype=torch.float32).cos().reshape(y.shape)).sum()
            for y in outputs.values()
            if isinstance(y, torch.Tensor) and y.requires_grad
        ]
        if terms:
            torch.stack(terms).sum().backward()  # type: ignore[no-untyped-call]
    gradients = {
        f"gradient of {n}": torch.zeros_like(x) if x.grad is None else x.grad for n, x in leaves.items()
    }
    return {**outputs, **gradients}


class Service:
    def open(self, model: dict[str, Any], threads: int, train: bool, identify: bool) -> dict[str, Any]:
        torch.set_num_threads(threads)
        opened = OpenedFiles() if identify else None
        self.model = Model(**model)
        self._train = train
        self._wide: torch.nn.Module | None = None
        if train:
            self.model.module.train()
        if opened:
            opened.listening = False
        return {
            "weights": weights_digest(self.model.module),
            "weight_bytes": sum(p.numel() * p.element_size() for p in self.model.module.parameters()),
            "code": code_digest(self.model.module, opened.paths) if opened else None,
            "has_hook": self.model.source.hook is not None,
            "dtypes": sorted({str(p.dtype).removeprefix("torch.") for p in self.model.module.parameters()}),
        }

    def apply_hook(self, inputs: dict[str, Tensor], sizes: dict[str, int], seed: int) -> dict[str, Tensor]:
        tensors = {name: to_torch(tensor) for name, tensor in inputs.items()}
        seed_everything(seed)
        try:
            replaced = self.model.source.hook(tensors, dict(sizes))
        except Exception as error:
            raise InputError(f"make_inputs raised an error at {sizes}:\n{their_traceback(error)}") from None
        if not isinstance(replaced, Mapping) or not set(replaced) <= set(inputs):
            raise InputError(f"make_inputs must return a dict with some of the inputs {', '.join(inputs)}")
        made = {name: from_torch(value) for name, value in {**tensors, **replaced}.items()}
        for name, tensor in made.items():
            given, declared = (
                (tensor.dtype, tensor.array.shape),
                (inputs[name].dtype, inputs[name].array.shape),
            )
            if given != declared:
                raise InputError(f"make_inputs gave {name} as {given}, but it is declared as {declared}")
        return made

    def survey(self, inputs: dict[str, Tensor]) -> dict[str, Any]:
        """What one call shows of the module."""
        constants: list[int] = []
        arguments = self.model.arguments(inputs)
        with library_call(), torch.no_grad(), collect_constants(self.model.module, constants):
            returned = self.model.call(arguments)
        self.model.check_ignored(returned)
        plain = is_plain(self.model.module, len(arguments), returned)
        return {"plain": plain, "positional": self.model.positional, "constants": constants}

    def run(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        return self._run(self.model.arguments(inputs), self.model.module)

    def run_in_float64(self, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        arguments = [x.double() if x.is_floating_point() else x for x in self.model.arguments(inputs)]
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            if self._wide is None:
                with library_call():
                    self._wide = copy.deepcopy(self.model.module).double()
            return self._run(arguments, self._wide)
        finally:
            torch.set_default_dtype(default)

    def _run(self, arguments: Sequence[torch.Tensor], module: torch.nn.Module) -> dict[str, Tensor]:
        with library_call(), torch.no_grad():
            if self._train:
                leaves = outputs_and_gradients(self.model, arguments, module)
            else:
                leaves = self.model.flatten(self.model.call(arguments, module))
        return {name: from_torch(leaf) for name, leaf in leaves.items()}
