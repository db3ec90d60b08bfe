"""One training step of the original module in eager torch: its outputs, and then gradients."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from everyshape.worker.errors import library_call
from everyshape.worker.references import eager


def training_step(
    forward: Callable[[], Iterable[Any]], leaves: Sequence[torch.Tensor], module: torch.nn.Module
) -> list[Any]:
    """The outputs, then the gradients of a fixed weighted sum of them: of the float inputs, and of the weights."""
    variables = [*(x.requires_grad_() for x in leaves if x.is_floating_point()), *module.parameters()]
    module.zero_grad(set_to_none=True)
    with library_call(), torch.enable_grad():
        outputs = list(forward())
        terms = [
            (y * torch.arange(y.numel(), dtype=torch.float32).cos().reshape(y.shape)).sum()
            for y in outputs
            if isinstance(y, torch.Tensor) and y.requires_grad
        ]
        if terms:
            torch.stack(terms).sum().backward()  # type: ignore[no-untyped-call]
    return [*outputs, *(torch.zeros_like(x) if x.grad is None else x.grad for x in variables)]


class Service(eager.Service):
    """The eager reference, in training mode and with gradients among its outputs."""

    checks_state = False  # The runtime trains the very module, and keeps its state.
    may_draw = False  # It keeps its graph too, so that cannot be given the same noise.

    def compute(self, leaves: Sequence[torch.Tensor], module: torch.nn.Module) -> dict[str, Any]:
        outputs: dict[str, Any] = {}

        def forward() -> Iterable[Any]:
            outputs.update(self.model.outputs(self.model.call(leaves, module)))
            return outputs.values()

        values = training_step(forward, leaves, module.train())
        floats = [name for name, x in zip(self.model.names, leaves) if x.is_floating_point()]
        variables = [*floats, *(name for name, _ in module.named_parameters())]
        return dict(zip([*outputs, *(f"gradient of {name}" for name in variables)], values))
