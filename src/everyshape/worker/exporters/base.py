"""What every exporter shares. A worker exports once, because exports leak state into the next."""

from __future__ import annotations

import abc
import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from everyshape.protocol import Tensor
from everyshape.spec.errors import InputError
from everyshape.spec.expression import Expression
from everyshape.worker.errors import library_call, their_traceback
from everyshape.worker.identity import weights_digest
from everyshape.worker.model import Model, from_torch


class Exporter(abc.ABC):
    def open(
        self, model: dict[str, Any], inputs: dict[str, Tensor], plain: bool, opset: int, threads: int
    ) -> dict[str, Any]:
        torch.set_num_threads(threads)
        self.model = Model(**model)
        self.module = self.model.exportable(plain)
        self.example, self.opset = inputs, opset
        return {"weights": weights_digest(self.model.original), "arguments": self.describe_arguments()}

    def export(self, path: str, optimize: bool = True) -> dict[str, Any]:
        # Not under no_grad: a plain call is not, and there attention layers take a fused path that has no export.
        facts = self.write(path, optimize)
        if self.model.patch is not None:
            _apply_patch(self.model.patch, path)
        return facts

    def run_captured(self, inputs: dict[str, Tensor]) -> list[Tensor]:
        """Run the program that torch captured at the example, before any translation to ONNX."""
        arguments = self.model.arguments(inputs)
        program = self.capture()
        with library_call(), torch.no_grad(), torch.jit.optimized_execution(False):  # type: ignore[attr-defined]
            returned = program(*arguments)
        return [from_torch(leaf) for leaf in self.model.flatten(returned).values()]

    def check_capture(self) -> None:
        self.capture()

    def default_opset(self) -> int:
        constants = getattr(torch.onnx, "_constants", None)
        known = (getattr(constants, name, None) for name in ("ONNX_DEFAULT_OPSET", "onnx_default_opset"))
        return next(filter(None, known), 9)

    @abc.abstractmethod
    def write(self, path: str, optimize: bool) -> dict[str, Any]:
        """Export to `path`. The answer may have `ranges`: [input, axis, low, high] as the exporter assumes."""

    @abc.abstractmethod
    def capture(self) -> Callable[..., Any]:
        """The captured program."""

    @abc.abstractmethod
    def describe_arguments(self) -> str:
        """The keyword arguments that declare the dynamic axes, as Python source for a reproducer."""

    def is_dynamic(self, axis: Expression) -> bool:
        return not axis.names.isdisjoint(self.model.signature.domain.dynamic)

    def dynamic_axes(self) -> dict[str, dict[int, str]]:
        """Equal expressions share a name, and no others do."""
        names: dict[str, str] = {}

        def name_of(axis: Expression) -> str:
            text = "".join(axis.text.split())
            plain = re.sub(r"\W+", "_", text)
            return names.setdefault(text, text if text.isidentifier() else f"dim{len(names)}_{plain}")

        axes = {
            name: {index: name_of(axis) for index, axis in enumerate(tensor.shape) if self.is_dynamic(axis)}
            for name, tensor in self.model.signature.inputs.items()
        }
        return {name: named for name, named in axes.items() if named}


def export_once(**options: Any) -> None:
    """Pay for an exporter's lazy imports in the parent. One thread only, or a fork would hang."""
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        module, example = torch.nn.Linear(2, 2).eval(), (torch.zeros(3, 2),)
        torch.onnx.export(module, example, str(Path(folder, "warm.onnx")), **options)


def _apply_patch(patch: Callable[[Any], Any], path: str) -> None:
    import onnx

    graph = onnx.load(path)
    try:
        patched = patch(graph)
    except Exception as error:
        raise InputError(f"the graph patch raised an error:\n{their_traceback(error)}") from None
    onnx.save(graph if patched is None else patched, path)
