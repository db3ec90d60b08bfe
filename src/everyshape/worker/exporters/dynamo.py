"""The dynamo exporter, with each dim declared as `Dim(name, min, max)`."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch

from everyshape.protocol import Tensor
from everyshape.spec.expression import Expression
from everyshape.worker.errors import Refused, library_call
from everyshape.worker.exporters.base import Exporter, export_once
from everyshape.worker.exporters.guards import assumed_ranges, broken_guards, guard_constants, spelled_guards

_FIRST_OPSET = 18


def warm_up() -> None:
    _share_operator_registry()
    shapes = ({0: torch.export.Dim("batch", min=1, max=8)},)
    export_once(dynamo=True, opset_version=_FIRST_OPSET, dynamic_shapes=shapes)


def _share_operator_registry() -> None:
    """Build the exporter's table of operators once for all children: it is about half of a small export."""
    with contextlib.suppress(ImportError, AttributeError):
        from torch.onnx._internal.exporter._registration import ONNXRegistry

        ONNXRegistry.from_torchlib = staticmethod(functools.cache(ONNXRegistry.from_torchlib))  # type: ignore[method-assign]


class Service(Exporter):
    _program: Any = None

    def write(self, path: str, optimize: bool) -> dict[str, Any]:
        arguments = self.model.arguments(self.example)
        options = {"input_names": self.model.names, "opset_version": self.opset, "dynamo": True}
        if not optimize and self._program is not None:
            with library_call():
                torch.onnx.export(self._program, arguments, path, optimize=False, **options)  # type: ignore[arg-type]
            return {}
        options.update(self.declare_dims(), **({} if optimize else {"optimize": False}))
        with library_call():
            exported = torch.onnx.export(self.module, arguments, path, **options)  # type: ignore[arg-type]
        self._program = getattr(exported, "exported_program", None)
        if self._program is None:
            return {}
        axes = [[axis.text for axis in tensor.shape] for tensor in self.model.signature.inputs.values()]
        return {
            "ranges": assumed_ranges(self._program, self.model.names),
            "constants": guard_constants(self._program),
            "guards": spelled_guards(self._program, axes),
        }

    def capture(self) -> Callable[..., Any]:
        if self._program is None:
            self._program = self._capture_loosely()
        with library_call():
            module: Callable[..., Any] = self._program.module()
        return module

    def broken_guards(self, inputs: dict[str, Tensor]) -> list[tuple[str, int]]:
        """The lines of the model behind the assumptions of the export that these inputs break."""
        shapes = [inputs[name].array.shape for name in self.model.names]
        lines = [] if self._program is None else list(broken_guards(self._program, shapes))
        if not lines:
            # Where a declared dim cannot be kept, the exporter starts again with it fixed, and the guard is lost.
            with contextlib.suppress(Refused):
                lines = list(broken_guards(self._capture_loosely(), shapes))
        return list(dict.fromkeys(lines))

    def default_opset(self) -> int:
        return max(_FIRST_OPSET, super().default_opset())

    def declare_dims(self) -> dict[str, Any]:
        return {"dynamic_shapes": self._dynamic_shapes()}

    def describe_arguments(self) -> str:
        def spell(axis: Expression) -> str:
            linear = self._linear(axis)
            if linear is None:
                return "torch.export.Dim.DYNAMIC"
            name, slope, offset = linear
            low, high = self.model.signature.domain.ranges[name]
            root = f"torch.export.Dim({name!r}, min={low}, max={high})"
            return (root if slope == 1 else f"{slope} * {root}") + (f" {offset:+}" if offset else "")

        each = ["{" + ", ".join(f"{i}: {spell(axis)}" for i, axis in axes) + "}" for axes in self._axes()]
        shapes = f"({', '.join(each)},)"
        return f"dynamic_shapes={f'({shapes},)' if self._takes_varargs() else shapes}, dynamo=True"

    def _capture_loosely(self) -> Any:
        arguments, shapes = self.model.arguments(self.example), self._dynamic_shapes(loose=True)
        with library_call():
            return torch.export.export(self.module, arguments, dynamic_shapes=shapes, strict=False)

    def _axes(self) -> Iterator[list[tuple[int, Expression]]]:
        for tensor in self.model.signature.inputs.values():
            yield [(index, axis) for index, axis in enumerate(tensor.shape) if self.is_dynamic(axis)]

    def _linear(self, axis: Expression) -> tuple[str, int, int] | None:
        """torch takes `a*k + b` as a derived dim only where it is never negative."""
        linear = axis.linear()
        return linear if linear and axis(self.model.signature.domain.lowest) >= 0 else None

    def _takes_varargs(self) -> bool:
        if isinstance(self.module, torch.jit.ScriptModule):
            return False
        first = next(iter(inspect.signature(self.module.forward).parameters.values()))
        return first.kind is first.VAR_POSITIONAL

    def _dynamic_shapes(self, loose: bool = False) -> tuple[Any, ...]:
        """With `loose`, dims are left to torch, as the exporter does when a declared range cannot be kept."""
        domain = self.model.signature.domain
        roots = {n: torch.export.Dim(n, min=domain.lowest[n], max=domain.highest[n]) for n in domain.dynamic}

        def declare(axis: Expression) -> Any:
            linear = self._linear(axis)
            if loose or linear is None:
                return torch.export.Dim.AUTO if loose else torch.export.Dim.DYNAMIC
            name, slope, offset = linear
            dim = roots[name] if slope == 1 else slope * roots[name]
            return dim + offset if offset > 0 else dim - -offset if offset < 0 else dim

        shapes = tuple({index: declare(axis) for index, axis in axes} for axes in self._axes())
        return (shapes,) if self._takes_varargs() else shapes
